// How a command becomes one worker of many.
#pragma once

namespace gr::cli {

struct WorkerFlags {};

}  // namespace gr::cli
