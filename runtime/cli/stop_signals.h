// Ctrl-C and SIGTERM as a wish to stop.
#pragma once

#include <functional>

namespace gr::cli {

// From now on both signals only make the result true. A second Ctrl-C ends the process at once.
std::function<bool()> CatchStopSignals();

}  // namespace gr::cli
