// graphrun run
#include <algorithm>

#include "graphrun/base/files.h"
#include "graphrun/cli/commands.h"
#include "graphrun/cli/output.h"
#include "graphrun/cli/overwrite.h"
#include "graphrun/cli/setup.h"
#include "graphrun/train/predict.h"

namespace gr::cli {
namespace {

std::string FirstElements(const Tensor& array) {
  constexpr int64_t kMostShown = 10;
  std::vector<std::string> parts;
  for (int64_t index = 0; index < std::min(array.elements(), kMostShown); ++index) {
    parts.push_back(VisitDType(array.dtype(), [&](auto zero) {
      using Shown = std::conditional_t<std::is_same_v<decltype(zero), bool>, bool, decltype(+zero)>;
      return fmt::format("{}", static_cast<Shown>(array.data<decltype(zero)>()[index]));
    }));
  }
  if (array.elements() > kMostShown) parts.emplace_back("...");
  return Join(parts, " ");
}

struct FedModel {
  LoadedModel model;
  // Only if the model was made for these. Some may have become its constants.
  std::optional<Dataset> data;
};

// Imports an ONNX model for the feeds alone: those that decide shapes become constants.
FedModel ImportForFeeds(const Options& options) {
  DataOptions reading = options.sources.reading;
  reading.most_bytes_in_memory = INT64_MAX;
  const Dataset all = OpenData(options.feeds, reading);
  TensorMap feeds;
  for (const auto& [name, array] : all.arrays()) {
    if (!array.source) feeds[name] = array.values;
  }
  return {LoadModel(options, feeds), all};
}

// ONNX's own tensors are one case for one model, with no rows to cut into batches.
FedModel LoadForFeeds(const Options& options) {
  if (Extension(options.file) != ".onnx" || options.feeds.empty()) return {LoadModel(options)};
  const auto is_onnx_tensor = [](const std::string& feed) { return Extension(feed) == ".pb"; };
  if (std::ranges::any_of(options.feeds, is_onnx_tensor)) return ImportForFeeds(options);
  try {
    return {LoadModel(options)};
  } catch (const InputError&) {
    return ImportForFeeds(options);
  }
}

Dataset OpenFeeds(const Options& options, const Session& session,
                  const std::optional<Dataset>& own) {
  const ModelDataOptions reading = DataOptionsOf(options);
  if (!own) return OpenToPredict(session, options.feeds, reading);
  // They were read before the model's recipe was known.
  const bool reopens = !session.input_recipe().empty();
  const Dataset all = reopens ? OpenToPredict(session, options.feeds, reading) : *own;
  Dataset inputs;
  for (const auto& [name, array] : all.arrays()) {
    if (session.inputs().contains(name)) inputs.Add(name, array);
  }
  if (!reopens) ReviewData(inputs, reading);
  return inputs;
}

// Says how to export the model again, where the plain error would only compare shapes.
void ExpectModelTakesRows(const LoadedModel& model, const Session& session, const Dataset& data) {
  for (const auto& [name, input] : session.inputs()) {
    if (!model.onnx || !data.arrays().contains(name) || input.shape.rank() < 2) continue;
    const Shape fed = TypeOf(data.arrays().at(name)).shape;
    const bool has_other_rows = fed.rank() > 1 && input.shape[0] > 0 && fed[0] != input.shape[0];
    const bool is_reshaped = fed.is_static() && fed.elements() == input.shape.elements();
    if (has_other_rows && !is_reshaped) model.onnx->ExpectFreeBatch();
  }
}

// Before the run, which may then need much memory.
void NoteOneLargeBatch(const Options& options, const Session& session, const Dataset& data) {
  constexpr int64_t kManyRows = 1000;
  const bool has_many_rows = std::ranges::any_of(data.arrays(), [](const auto& entry) {
    const Shape shape = TypeOf(entry.second).shape;
    return !shape.empty() && shape[0] > kManyRows;
  });
  if (has_many_rows && options.batch == 0 && !KeepsRowsApart(session.graph(), options.fetches)) {
    Note("note: all rows run at once, as batches might change the results; --batch N overrides");
  }
}

void PrintResults(const TensorMap& results) {
  TextTable rows;
  for (const auto& [name, array] : results) {
    rows.push_back({name, ToString(array.type()), FirstElements(array)});
  }
  PrintTable(rows);
}

void PrintSummary(const PredictionSummary& summary) {
  TextTable rows;
  for (const auto& [name, type] : summary.types) rows.push_back({name, ToString(type)});
  PrintTable(rows);
}

}  // namespace

void DeclareRun(Flags& flags, Options& options) {
  AddGraph(flags, options);
  flags.Group("Data");
  flags.List("--feed,--data SRC...", options.feeds, "The inputs, as NAME=FILE or any other SRC")
      .TakesMany();
  flags.List("--fetch NAME...", options.fetches, "Outputs or nodes to compute [all outputs]")
      .TakesMany();
  flags.Text("--out FILE", options.out, ".safetensors, .csv, .tsv, or .npy for one array [print]");
  flags.Number<int64_t>("--batch N", options.batch, 1,
                        "Rows at a time [the graph's, or 128; all, if the\ngraph may mix rows]");
  AddReading(flags, options);
  flags.Group("Model");
  AddStart(flags, options);
  AddLayout(flags, options);
  AddWorkerFlags(flags, options);
  AddObserveFlags(flags, options);
  AddEngine(flags, options);
}

void RunCommand(const Options& options) {
  RefuseToOverwrite(options);
  const bool chief = options.workers.chief;
  if (chief) CheckOutput(options.out, {".safetensors", ".npy", ".csv", ".tsv"});
  const auto [model, own_data] = LoadForFeeds(options);
  if (options.fetches.empty() && model.graph.def().outputs.empty()) {
    Fail("{}: the graph has no outputs; name a node with --fetch", options.file);
  }
  Session session = OpenSession(model.graph, options);
  const Dataset data = OpenFeeds(options, session, own_data);
  ExpectModelTakesRows(model, session, data);
  const PredictOptions predict = {options.fetches, options.batch,
                                  ClassesToPredict(session, DataOptionsOf(options))};

  Note("running {}", DescribeLayout(session));
  WarnOfInitialWeights(options, model.graph);
  if (!own_data) NoteOneLargeBatch(options, session, data);
  if (options.out.empty()) {
    PrintResults(Predict(session, data, predict));
  } else {
    PrintSummary(PredictToFile(session, data, options.out, predict));
    Note("saved {}", options.out);
  }
  if (chief) ReportObservations(options);
}

}  // namespace gr::cli
