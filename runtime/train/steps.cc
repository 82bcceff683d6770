#include "graphrun/runtime/train/steps.h"

#include <set>
#include <utility>

#include "graphrun/graph/messages.h"
#include "graphrun/runtime/train/fit.h"

namespace gr {
namespace {

// The inputs behind the metrics and the nodes in `roots`.
std::vector<std::string> NeededInputs(const GraphDef& graph, const std::vector<int>& roots) {
  std::vector<bool> needed(graph.nodes.size());
  for (const int root : roots) needed[root] = true;
  for (const MetricDef& metric : graph.metrics) {
    needed[metric.sum.node] = true;
    if (metric.weight) needed[metric.weight->node] = true;
  }
  std::set<std::string> names;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    if (!needed[index]) continue;
    const Node& node = graph.nodes[index];
    for (const ValueId input : node.inputs) needed[input.node] = true;
    for (const int earlier : node.after) needed[earlier] = true;
    if (node.Is("Input") && !IsReservedInput(node)) names.insert(PublicName(node));
  }
  return {names.begin(), names.end()};
}

Examples ExamplesFor(const Session& session, const Dataset& data, const std::vector<int>& roots) {
  Examples examples = MatchInputs(data, session.inputs(), NeededInputs(session.placed(), roots));
  if (!examples.columns.empty() && examples.rows == 0) {
    const std::string& name = examples.columns[0].input;
    const std::string& file = data.arrays().at(name).file;
    Fail("{}{}the array '{}' has no rows; expected at least one", file, file.empty() ? "" : ": ",
         name);
  }
  return examples;
}

}  // namespace

int64_t ChooseBatch(const Session& session, int64_t wanted) {
  if (wanted < 0) Fail("the batch size is {}; expected at least 1", wanted);
  return wanted > 0 ? wanted : DefaultBatch(session.placed());
}

Examples TrainingExamples(const Session& session, const Dataset& data) {
  if (session.placed().updates.empty()) {
    Fail("the graph cannot be trained: it has no optimizer, nor any other update");
  }
  return ExamplesFor(session, data, session.placed().updates);
}

Examples EvaluationExamples(const Session& session, const Dataset& data) {
  return ExamplesFor(session, data, {});
}

void RunSteps(Session& session, Prefetcher& batches, bool overlap,
              const std::function<bool()>& start_another,
              const std::function<void(const Metrics&)>& finished) {
  int in_flight = 0;
  const auto finish_oldest = [&] {
    // A step that fails takes the later one with it.
    const int later = std::exchange(in_flight, 0) - 1;
    Metrics metrics = session.FinishTrain();
    in_flight = later;
    return metrics;
  };
  try {
    while (true) {
      for (; in_flight < (overlap ? 2 : 1) && start_another(); ++in_flight) {
        session.StartTrain(batches.Next());
      }
      if (in_flight == 0) return;
      finished(finish_oldest());
    }
  } catch (...) {
    // The steps still read their batches. If one of them fails, its error is the one thrown.
    while (in_flight > 0) finish_oldest();
    throw;
  }
}

}  // namespace gr
