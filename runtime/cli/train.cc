// graphrun train
#include <algorithm>
#include <iostream>

#include "graphrun/runtime/cli/commands.h"
#include "graphrun/runtime/cli/common_flags.h"
#include "graphrun/runtime/cli/json_lines.h"
#include "graphrun/runtime/cli/output.h"
#include "graphrun/runtime/cli/setup.h"
#include "graphrun/runtime/data/tensor_files.h"
#include "graphrun/runtime/train/progress.h"

namespace gr::cli {

void DeclareTrain(Flags& flags, Options& options) {
  AddGraph(flags, options);
  AddData(flags, options, "What to train on");
  flags.List("--eval-data SRC", options.eval_data,
             "What to evaluate on [the test set of a FOLDER]");
  flags.Group("Training");
  flags.Number<int64_t>("--epochs N", options.epochs, 0, "Stop after N epochs [the graph's, or 1]");
  flags.Number<int64_t>("--steps N", options.steps, 0, "Stop after N steps");
  AddRecipe(flags, options);
  AddStart(flags, options);
  AddLayout(flags, options);
  AddJson(flags, options);
  flags.Number<int64_t>("--log-every STEPS", options.log_every, 1,
                        "Steps between lines [1 with --json]");
  flags.Text("--save FILE", options.save, "Write the trained variables (.safetensors)");
  AddPlacer(flags, options);
  AddEngine(flags, options);
}

void TrainCommand(const Options& options) {
  CheckOutput(options.save, {".safetensors"});
  Session session = OpenSession(LoadTrainable(options), options);
  ExpectData(session, options.data);
  const Dataset data = LoadData(options.data);
  const FitOptions fit = {
      .epochs = options.epochs,
      .steps = options.steps,
      .batch = GlobalBatch(options, session.placed()),
      .shuffle = !options.no_shuffle,
      .eval_data = LoadData(EvalSources(options), DataSplit::kTest),
      .callbacks = {options.json ? PrintJsonLines(std::max<int64_t>(options.log_every, 1))
                                 : ShowProgress(std::cout, {.log_every = options.log_every})}};
  Note("training {}, batch {}, seed {}", DescribeLayout(session), fit.batch, options.session.seed);
  Fit(session, data, fit);
  if (options.save.empty()) return;
  WriteSafetensors(session.Weights(), options.save);
  Note("saved {}", options.save);
}

}  // namespace gr::cli
