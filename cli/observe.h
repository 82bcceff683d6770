// The flags that record what a run does.
#pragma once

#include <memory>
#include <string>

#include "graphrun/train/options/flags.h"

namespace gr {
class Profile;
class Trace;
}  // namespace gr

namespace gr::cli {

struct Options;

// Null unless asked for.
struct ObserveFlags {
  std::shared_ptr<Profile> profile;
  std::shared_ptr<Trace> trace;
  std::string trace_file;
};

// --profile and --trace, which give the session's options their observer.
void AddObserveFlags(Flags& flags, Options& options);

// Prints the profile and writes the trace. Call it on the chief, after the last step.
void ReportObservations(const Options& options);

}  // namespace gr::cli
