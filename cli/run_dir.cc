#include "graphrun/cli/run_dir.h"

#include "graphrun/cli/json_lines.h"
#include "graphrun/cli/output.h"
#include "graphrun/cli/setup.h"
#include "graphrun/cli/stop_signals.h"
#include "graphrun/train/follow.h"
#include "graphrun/train/model_files.h"
#include "graphrun/train/progress.h"

namespace gr::cli {

std::optional<RunFolder> OpenRunDir(Options& options) {
  const std::string path = FromChief(options, options.run_dir);
  options.checkpoint_every =
      std::stoll(FromChief(options, std::to_string(options.checkpoint_every)));
  if (path.empty() || (options.workers.ps_tasks > 0 && !options.workers.chief)) return std::nullopt;

  RunFolderOptions settings = RunFolderOptionsOf(options);
  settings.on_warning = Warn;
  RunFolder folder(path, settings);
  if (options.session.towers == 0) options.session.towers = folder.towers();
  return folder;
}

void SaveResult(const Options& options, Session& session, const std::optional<RunFolder>& folder,
                const std::optional<OnnxModel>& imported) {
  const std::optional<RunFolder::Best> best = folder ? folder->best() : std::nullopt;
  if (best) {
    Note("the best {} is {:.6g}, after step {}", folder->best_metric(), best->value, best->step);
  } else if (!options.keep_best.empty()) {
    Warn("no checkpoint has a value for --keep-best yet, so the last weights count");
  }
  const bool saves = options.workers.chief && !options.save.empty();
  if (FromChief(options, saves && !best ? "last" : "") == "last") {
    SaveModel(session, options.save, imported);
  } else if (saves) {
    SaveModelFrom(best->path, session, options.save, imported);
  }
  if (saves) Note("saved {}", options.save);
}

void FollowRunDir(const Options& options, const std::string& folder, Session& session,
                  const std::function<Dataset()>& open) {
  const auto print = [&](const Metrics& metrics) {
    PrintLine(options.json ? CheckpointEvalLine(session.step(), metrics)
                           : fmt::format("step {}  {}", session.step(), ToString(metrics)));
  };
  FollowOptions follow = {.batch = GlobalBatch(options, session.placed()),
                          .awaits_run = options.workers.evaluator,
                          .on_eval = print,
                          .on_warning = Warn,
                          .should_stop = CatchStopSignals()};
  if (options.workers.timeout_seconds > 0) follow.timeout_seconds = options.workers.timeout_seconds;
  Note("following {}", folder);
  FollowRun(session, folder, open, follow);
}

}  // namespace gr::cli
