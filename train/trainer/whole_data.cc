#include "graphrun/train/trainer/whole_data.h"

#include <algorithm>

#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/runtime/own_feeds.h"
#include "graphrun/runtime/session_options.h"
#include "graphrun/train/steps.h"

namespace gr {
namespace {

Tensor JoinedRows(const std::string& name, const std::vector<Tensor>& parts) {
  TensorType type = parts[0].type();
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    type.shape[0] = part.shape()[0];
    if (part.type() != type) {
      Fail("the workers give '{}' as both {} and {}", name, ToString(parts[0].type()),
           ToString(part.type()));
    }
    rows += part.shape()[0];
  }
  type.shape[0] = rows;
  Tensor joined(type);
  auto* to = static_cast<char*>(joined.raw());
  for (const Tensor& part : parts) to = std::ranges::copy(BytesOf(part), to).out;
  return joined;
}

Dataset RowsOfAll(const Session& session, Feeds own, const char* call) {
  Communicator* const workers = WorkersOf(session.options());
  if (workers != nullptr) {
    CheckOnAll(workers, call,
               [&] { own = FittedFeeds(session.inputs(), *session.placed().placement, own); });
  }
  std::map<std::string, std::vector<Tensor>> parts;
  std::vector<size_t> counts;
  for (const Feeds& feeds : AllGatherFeeds(workers, call, own)) {
    for (const auto& [name, value] : feeds) parts[name].push_back(value);
    if (!feeds.empty()) counts.push_back(feeds.size());
  }
  if (std::ranges::count(counts, parts.size()) != std::ssize(counts)) {
    Fail("{}",
         workers != nullptr ? "the workers give different inputs" : "an array is given twice");
  }
  TensorMap arrays;
  for (const auto& [name, values] : parts) {
    const bool joins = values.size() > 1 && HasRows(session.inputs().at(name).shape);
    arrays.emplace(name, joins ? JoinedRows(name, values) : values[0]);
  }
  return Dataset(arrays);
}

}  // namespace

void CheckOnAll(Communicator* workers, const std::string& call,
                const std::function<void()>& check) {
  std::exception_ptr refusal;
  try {
    check();
  } catch (const std::exception&) {
    refusal = std::current_exception();
  }
  AgreeOnCall(workers, call, refusal);
}

TrainingData DataToFit(const Session& session, const Feeds& own, const Feeds& own_eval,
                       const TrainingSettings& settings, const ModelDataOptions& reading) {
  TrainingData data = {RowsOfAll(session, own, "fit"), RowsOfAll(session, own_eval, "fit")};
  CheckOnAll(WorkersOf(session.options()), "fit", [&] {
    const bool has_eval_rows = !data.eval.empty();
    const int ways =
        int{has_eval_rows} + int{!settings.eval_data.empty()} + int{reading.eval_fraction > 0};
    if (ways > 1) Fail("give only one of arrays to evaluate on, eval-data and eval-fraction");
    if (!data.train.empty() && !settings.data.empty())
      Fail("give arrays or the option data, not both");
    if (!settings.data.empty()) {
      const TrainingData files = OpenToTrain(session, settings.data, settings.eval_data, reading);
      data = {files.train, has_eval_rows ? data.eval : files.eval};
    } else if (reading.eval_fraction > 0) {
      std::tie(data.train, data.eval) =
          data.train.HoldOut(reading.eval_fraction, session.options().seed);
    } else if (!settings.eval_data.empty()) {
      data.eval = OpenToEvaluate(session, settings.eval_data, reading, DataSplit::kTest);
    }
    // Such as an option for images, which arrays would ignore.
    if (settings.data.empty() && settings.eval_data.empty()) ReviewData(data.train, reading);
    if (session.workers() == 1) return;
    TrainingExamples(session, data.train);
    if (!data.eval.empty()) EvaluationExamples(session, data.eval);
  });
  return data;
}

Dataset DataToEvaluate(const Session& session, const Feeds& own, const TrainingSettings& settings,
                       const ModelDataOptions& reading) {
  Dataset data = RowsOfAll(session, own, "evaluate all");
  CheckOnAll(WorkersOf(session.options()), "evaluate all", [&] {
    if (data.empty() && !settings.eval_data.empty()) {
      data = OpenToEvaluate(session, settings.eval_data, reading, DataSplit::kTest);
    } else if (data.empty() && !settings.data.empty()) {
      data = OpenToEvaluate(session, settings.data, reading);
    }
    if (session.workers() > 1) EvaluationExamples(session, data);
  });
  return data;
}

}  // namespace gr
