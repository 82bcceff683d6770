// graphrun bench
#include <sys/resource.h>

#include "graphrun/cli/commands.h"
#include "graphrun/cli/json_lines.h"
#include "graphrun/cli/output.h"
#include "graphrun/cli/overwrite.h"
#include "graphrun/cli/setup.h"

namespace gr::cli {
namespace {

double PeakMemoryBytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024;
}

}  // namespace

void DeclareBench(Flags& flags, Options& options) {
  AddGraph(flags, options);
  AddData(flags, options, "What to train on [random values]");
  flags.Group("Training");
  flags.Number("--seconds X", options.seconds, 0.0, "How long to measure [4]");
  AddRecipe(flags, options);
  AddStart(flags, options);
  AddTraining(flags, options);
  AddLayout(flags, options);
  AddWorkerFlags(flags, options);
  AddJson(flags, options);
  AddObserveFlags(flags, options);
  AddPlacer(flags, options);
  AddEngine(flags, options);
}

void BenchCommand(const Options& options) {
  RefuseToOverwrite(options);
  const Graph graph = LoadTrainable(options).graph;
  Session session = OpenSession(graph, options);
  session.ForgetInitialValues(graph);
  const Dataset data = OpenToEvaluate(session, options.data, DataOptionsOf(options));
  const int64_t batch = GlobalBatch(options, session.placed());
  Note("timing {}, batch {}{}", DescribeLayout(session), batch,
       data.empty() ? ", random data" : "");
  const BenchResult result = Bench(
      session, data, {.batch = batch, .shuffle = !options.no_shuffle, .seconds = options.seconds});
  if (result.batch > 0 && result.batch < batch) {
    Note("warning: the data has only {}, so that was the batch", Count(result.batch, "row"));
  }
  if (options.json) {
    PrintLine(BenchLine(result));
  } else {
    Print("{:.4g} ms per step ({:.4g} to {:.4g}), {:.0f} rows/s, peak memory {}",
          result.ms_per_step, result.fastest_ms_per_step, result.slowest_ms_per_step,
          result.examples_per_second, HumanBytes(PeakMemoryBytes()));
  }
  if (options.workers.chief) ReportObservations(options);
}

}  // namespace gr::cli
