#include "graphrun/cli/observe.h"

#include "graphrun/cli/options.h"
#include "graphrun/cli/output.h"
#include "graphrun/train/observe/profile.h"
#include "graphrun/train/observe/trace.h"

namespace gr::cli {
namespace {

class Recorders final : public Observer {
 public:
  explicit Recorders(ObserveFlags flags) : flags_(std::move(flags)) {}

  void Record(const Activity& activity) override {
    if (flags_.profile) flags_.profile->Record(activity);
    if (flags_.trace) flags_.trace->Record(activity);
  }

 private:
  const ObserveFlags flags_;
};

}  // namespace

void AddObserveFlags(Flags& flags, Options& options) {
  flags.Group("Timing");
  flags.Action("--profile", "Print the time per op, and the slowest nodes", [&options] {
    options.observe.profile = std::make_shared<Profile>();
    options.session.observer = std::make_shared<Recorders>(options.observe);
  });
  flags.Value("--trace FILE", "Write a timeline for Perfetto (JSON)",
              [&options](const std::string& path) {
                options.observe.trace = std::make_shared<Trace>();
                options.observe.trace_file = path;
                options.session.observer = std::make_shared<Recorders>(options.observe);
              });
}

void ReportObservations(const Options& options) {
  const auto& [profile, trace, trace_file] = options.observe;
  if (profile) {
    // Standard output may be JSON lines.
    NoteLines("\n" + profile->Report());
  }
  if (trace) {
    trace->Save(trace_file);
    Note("saved {}{}", trace_file, trace->dropped() > 0 ? ", with the first steps only" : "");
  }
}

}  // namespace gr::cli
