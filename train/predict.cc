#include "graphrun/train/predict.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/data/prediction_file.h"
#include "graphrun/data/prefetcher.h"
#include "graphrun/data/ragged.h"
#include "graphrun/data/table_row_checks.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/rows_apart.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/train/steps.h"

namespace gr {
namespace {

// An output or node; in a placed graph, the towers' copies that are joined along their rows.
std::vector<ValueId> CopiesOf(const GraphDef& graph, const std::string& name) {
  const auto output = std::ranges::find(graph.outputs, name, &OutputDef::name);
  if (output != graph.outputs.end()) {
    const Node& node = graph.producer(output->value);
    const bool joins = graph.placement && node.Is("Concat") && node.source.empty() &&
                       node.attrs.GetInt("axis") == 0;
    return joins ? node.inputs : std::vector{output->value};
  }
  std::vector<ValueId> copies;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (PublicName(node) == name && !node.types.empty()) copies.push_back({index});
  }
  return copies;
}

// Unless the graph has made them probabilities already.
bool AreLogits(const GraphDef& graph, const std::string& name) {
  return std::ranges::none_of(CopiesOf(graph, name), [&](ValueId value) {
    const Node* last = &graph.producer(value);
    while (last->op->rearranges || last->Is("Cast")) last = &graph.producer(last->inputs[0]);
    return last->Is("Softmax") || last->Is("Sigmoid");
  });
}

// The session's inputs. If the data has arrays of different lengths, those that may have rows of
// their own lose their batch axis here, and so are fed whole.
std::map<std::string, TensorType> InputsToCut(const Session& session, const Dataset& data) {
  std::map<std::string, TensorType> inputs = session.inputs();
  std::set<int64_t> lengths;
  for (const auto& [name, array] : data.arrays()) {
    const Shape shape = TypeOf(array).shape;
    const auto input = inputs.find(name);
    if (input == inputs.end() || shape.empty() || input->second.shape.empty()) continue;
    if (input->second.shape[0] == kBatch && !IsRagged(name, data, inputs)) lengths.insert(shape[0]);
  }
  if (lengths.size() < 2) return inputs;
  for (const std::vector<std::string>& group : session.placed().placement->separate_rows) {
    for (const std::string& name : group) {
      if (inputs.contains(name) && !inputs[name].shape.empty()) inputs[name].shape[0] = kAnyDim;
    }
  }
  return inputs;
}

class Predictor {
 public:
  Predictor(Session& session, const Dataset& data, const PredictOptions& options)
      : session_(session),
        data_(OnHost(session, data)),
        fetches_(options.fetches),
        inputs_(InputsToCut(session, data_)),
        examples_(MatchInputs(data_, inputs_, {})),
        batch_(ChooseBatch(session, options.batch)) {
    ExpectNoEmptyRows(examples_.used);
    if (fetches_.empty()) {
      for (const OutputDef& output : session.graph().outputs) fetches_.push_back(output.name);
    }
    // Results that have a ragged axis can be joined only if all batches are equally wide.
    const auto has_open_rows = [&](const std::string& name) {
      return std::ranges::any_of(CopiesOf(session.graph(), name), [&](ValueId value) {
        const Shape& shape = session.graph().type(value).shape;
        return !shape.empty() && RowElements(shape) < 0;
      });
    };
    if (std::ranges::any_of(fetches_, has_open_rows)) {
      for (Examples::Column& column : examples_.columns) column.width_follows_batch = false;
    }
    if (inputs_ != session.inputs() ||
        (options.batch == 0 && !KeepsRowsApart(session.graph(), fetches_))) {
      batch_ = std::max(batch_, examples_.rows);
    }
  }

  const std::vector<std::string>& fetches() const { return fetches_; }
  const Examples& examples() const { return examples_; }
  // Of the whole results, once Run() has handed over the first.
  const std::map<std::string, TensorType>& types() const { return types_; }
  int64_t batches() const { return std::max<int64_t>(examples_.CountBatches(batch_), 1); }

  // Hands over each batch's results, and the number of its first row.
  void Run(const std::function<void(const TensorMap&, int64_t)>& take) {
    if (batches() == 1) {
      const TensorMap results = RunOn(examples_.Slice(0, examples_.rows));
      for (const auto& [name, values] : results) types_[name] = values.type();
      return take(results, 0);
    }
    Prefetcher feeds(examples_, {.batch = batch_, .shuffle = false, .evaluation = true}, &session_);
    for (int64_t first = 0; first < examples_.rows; first += batch_) {
      const TensorMap results = RunOn(feeds.Next());
      for (const auto& [name, values] : results) CheckType(name, values, feeds.global_rows());
      take(results, first);
    }
  }

 private:
  // Only the plan knows which inputs the fetches need, and only the data what there is instead.
  TensorMap RunOn(const Feeds& feeds) {
    try {
      return session_.Run(feeds, fetches_);
    } catch (const InputError& error) {
      for (const auto& [name, type] : session_.inputs()) {
        const bool is_missed = std::strstr(error.what(), ("'" + name + "' is needed").c_str());
        if (is_missed && data_.arrays().size() > examples_.used.arrays().size()) {
          RefuseMissing(data_, name, type);
        }
      }
      throw;
    }
  }

  void CheckType(const std::string& name, const Tensor& values, int64_t rows) {
    if (!values.shape().empty() && values.shape()[0] == rows) {
      const TensorType whole = {values.dtype(), WithRows(values.shape(), examples_.rows)};
      if (types_.emplace(name, whole).first->second == whole) return;
    }
    Fail(
        "'{}' is {} for a batch of {} rows, so its batches cannot be joined; leave out the batch "
        "size, to run all rows at once",
        name, ToString(values.type()), rows);
  }

  Session& session_;
  const Dataset data_;
  std::vector<std::string> fetches_;
  const std::map<std::string, TensorType> inputs_;
  Examples examples_;
  int64_t batch_;
  std::map<std::string, TensorType> types_;
};

}  // namespace

bool KeepsRowsApart(const GraphDef& graph, const std::vector<std::string>& fetches) {
  std::vector<std::string> names = fetches;
  for (const OutputDef& output : graph.outputs) {
    if (fetches.empty()) names.push_back(output.name);
  }
  std::vector<ValueId> values;
  for (const std::string& name : names) {
    const std::vector<ValueId> copies = CopiesOf(graph, name);
    if (copies.empty()) return false;
    values.insert(values.end(), copies.begin(), copies.end());
  }
  const RowDependence rows = RowDependenceOf(graph, values);
  return rows.has_rows && !rows.mixed_by && !rows.is_random;
}

TensorMap Predict(Session& session, const Dataset& data, const PredictOptions& options) {
  Predictor predictor(session, data, options);
  TensorMap all;
  predictor.Run([&](const TensorMap& results, int64_t first) {
    if (predictor.batches() == 1) {
      all = results;
      return;
    }
    for (const auto& [name, values] : results) {
      if (first == 0) all[name] = Tensor(predictor.types().at(name));
      std::memcpy(all[name].Rows(first, 0).raw(), values.raw(), values.bytes());
    }
  });
  return all;
}

PredictionSummary PredictToFile(Session& session, const Dataset& data, const std::string& path,
                                const PredictOptions& options) {
  Predictor predictor(session, data, options);
  PredictionLabels labels = {predictor.fetches(), options.classes, &predictor.examples()};
  for (const std::string& name : labels.names) {
    if (AreLogits(session.graph(), name)) labels.logits.insert(name);
  }
  // The others would wait for a chief that cannot write.
  const auto on_chief = [&](const auto& write) {
    if (session.is_chief()) OrEndJob(session.options().communicator.get(), write);
  };
  std::unique_ptr<PredictionFile> file;
  on_chief([&] {
    for (const auto& [name, array] : data.arrays()) {
      if (!IsSameFile(path, array.file)) continue;
      Fail("{}: the predictions would replace the file that '{}' comes from", path, name);
    }
    file = CreatePredictionFile(path, labels);
  });
  predictor.Run([&](const TensorMap& results, int64_t first) {
    on_chief([&] {
      if (first == 0) file->Start(predictor.types());
      file->Add(results);
    });
  });
  on_chief([&] { file->Commit(); });
  return {predictor.types(), predictor.batches()};
}

}  // namespace gr
