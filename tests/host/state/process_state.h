// What a library could change in its host, behind the host's back.
#pragma once

#include <map>
#include <string>

namespace gr::testing {

// Of the process and the calling thread, by name. The program's calls of mallopt() are counted and
// have no effect, as there is no way to read those settings.
std::map<std::string, std::string> ProcessState();

// The calling thread's rounding, traps and treatment of denormals.
std::string FloatModeOfThread();

}  // namespace gr::testing
