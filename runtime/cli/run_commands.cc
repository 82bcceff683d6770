// The commands that open a session.
#include <sys/resource.h>

#include <algorithm>
#include <iostream>

#include "graphrun/graph/files.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/graph/messages.h"
#include "graphrun/runtime/cli/commands.h"
#include "graphrun/runtime/cli/json_lines.h"
#include "graphrun/runtime/cli/output.h"
#include "graphrun/runtime/cli/setup.h"
#include "graphrun/runtime/data/examples.h"
#include "graphrun/runtime/data/tensor_files.h"
#include "graphrun/runtime/train/progress.h"

namespace gr::cli {
namespace {

// Those of --eval-data, or else the test sets that come with --data.
std::vector<std::string> EvalSources(const Options& options) {
  if (!options.eval_data.empty()) return options.eval_data;
  std::vector<std::string> sources;
  std::copy_if(options.data.begin(), options.data.end(), std::back_inserter(sources), HasTestSet);
  return sources;
}

Graph LoadTrainable(const Options& options) {
  Graph graph = Load(options.file);
  if (graph.def().updates.empty()) {
    Fail("{}: the graph cannot be trained: it has no optimizer, nor any other update",
         options.file);
  }
  return graph;
}

void ExpectData(const Session& session, const std::vector<std::string>& sources) {
  if (!sources.empty() || session.inputs().empty()) return;
  std::vector<std::string> names;
  for (const auto& [name, type] : session.inputs()) names.push_back("'" + name + "'");
  Fail("expected --data for the graph's input{} {}", names.size() > 1 ? "s" : "", Join(names));
}

void WarnOfInitialWeights(const Options& options, const Graph& graph) {
  const auto starts_at_random = [](const Value& variable) {
    return InitializerOf(variable.node()).kind != "constant";
  };
  const std::vector<Value> variables = graph.Variables();
  if (options.weights.empty() &&
      std::any_of(variables.begin(), variables.end(), starts_at_random)) {
    Note("warning: without --weights, the variables have their random initial values");
  }
}

std::string FirstElements(const Tensor& array) {
  constexpr int64_t kMostShown = 10;
  std::vector<std::string> parts;
  for (int64_t index = 0; index < std::min(array.elements(), kMostShown); ++index) {
    parts.push_back(VisitDType(array.dtype(), [&](auto zero) {
      return fmt::format("{}", array.data<decltype(zero)>()[index]);
    }));
  }
  if (array.elements() > kMostShown) parts.emplace_back("...");
  return Join(parts, " ");
}

double PeakMemoryBytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024;
}

}  // namespace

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

void EvalCommand(const Options& options) {
  if (!options.data.empty() && !options.eval_data.empty()) {
    Fail("eval takes --data or --eval-data, not both");
  }
  const Graph graph = Load(options.file);
  if (graph.def().metrics.empty()) {
    Fail("{}: the graph has no metrics; 'graphrun run' computes its outputs", options.file);
  }
  Session session = OpenSession(graph, options);
  const bool test_set = options.data.empty();
  const std::vector<std::string>& sources = test_set ? options.eval_data : options.data;
  ExpectData(session, sources);
  const Dataset data = LoadData(sources, test_set ? DataSplit::kTest : DataSplit::kTrain);

  const int64_t batch = GlobalBatch(options, session.placed());
  Note("evaluating {}, batch {}", DescribeLayout(session), batch);
  WarnOfInitialWeights(options, graph);
  if (std::any_of(options.data.begin(), options.data.end(), HasTestSet)) {
    Note("note: --data takes a folder's training set, and --eval-data its test set");
  }
  const Metrics metrics = Evaluate(session, data, batch);
  PrintLine(options.json ? EvalLine(metrics) : ToString(metrics));
}

void RunCommand(const Options& options) {
  CheckOutput(options.out, {".safetensors", ".npy"});
  const Graph graph = Load(options.file);
  const size_t count =
      options.fetches.empty() ? graph.def().outputs.size() : options.fetches.size();
  if (count == 0) Fail("{}: the graph has no outputs; name a node with --fetch", options.file);
  const bool as_npy = Extension(options.out) == ".npy";
  if (as_npy && count > 1) {
    Fail("{}: a .npy file holds one array, not {}; pick one with --fetch", options.out, count);
  }
  Session session = OpenSession(graph, options);
  const Examples examples = MatchInputs(LoadData(options.feeds), session.inputs(), {});

  Note("running {}", DescribeLayout(session));
  WarnOfInitialWeights(options, graph);
  const TensorMap results = session.Run(examples.Slice(0, examples.rows), options.fetches);
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, array] : results) {
    rows.push_back({name, ToString(array.type()), options.out.empty() ? FirstElements(array) : ""});
  }
  PrintTable(rows);
  if (options.out.empty()) return;
  if (as_npy) {
    WriteNpy(results.begin()->second, options.out);
  } else {
    WriteSafetensors(results, options.out);
  }
  Note("saved {}", options.out);
}

void BenchCommand(const Options& options) {
  Session session = OpenSession(LoadTrainable(options), options);
  const Dataset data = LoadData(options.data);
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
    return;
  }
  Print("{:.4g} ms per step ({:.4g} to {:.4g}), {:.0f} rows/s, peak memory {}", result.ms_per_step,
        result.fastest_ms_per_step, result.slowest_ms_per_step, result.examples_per_second,
        HumanBytes(PeakMemoryBytes()));
}

}  // namespace gr::cli
