#include "graphrun/train/steps.h"

#include <set>
#include <utility>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/fit.h"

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
    if (node.is_input() && !IsReservedInput(node)) names.insert(PublicName(node));
  }
  return {names.begin(), names.end()};
}

Examples ExamplesFor(const Session& session, const Dataset& data, const std::vector<int>& roots) {
  Examples examples =
      MatchInputs(OnHost(session, data), session.inputs(), NeededInputs(session.placed(), roots));
  if (!examples.columns.empty() && examples.rows == 0) {
    Fail("{} has no rows; expected at least one", examples.columns[0].place);
  }
  return examples;
}

}  // namespace

Dataset OnHost(const Session& session, const Dataset& data) {
  Dataset readable;
  for (auto [name, array] : data.arrays()) {
    array.values = session.OnHost(array.values);
    readable.Add(name, std::move(array));
  }
  for (const auto& [fraction, seed, held_out] : data.parts()) {
    const auto [kept, held] = readable.HoldOut(fraction, seed);
    readable = held_out ? held : kept;
  }
  return readable;
}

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

std::function<std::vector<Range>(int64_t)> OwnParts(const Session& session) {
  return [&session](int64_t rows) { return session.ShareOf(rows); };
}

bool RunSteps(Session& session, Prefetcher& batches, bool overlap, int64_t count,
              const std::function<bool()>& should_stop,
              const std::function<void(const Metrics&)>& finished) {
  const bool alone = session.workers() == 1;
  bool stopped = false;
  int in_flight = 0;
  const auto start_another = [&] {
    if (stopped || count == 0) return false;
    const bool wanted = should_stop();
    stopped = wanted && alone;
    if (stopped) return false;
    // The others may have started this step already, so it must run, and carries the wish.
    session.set_stop_wanted(wanted);
    const Feeds& feeds = batches.Next();
    const int64_t rows = batches.global_rows();
    rows > 0 ? Session::Internal::StartTrainShare(session, feeds, rows) : session.StartTrain(feeds);
    session.set_stop_wanted(false);
    --count;
    return true;
  };
  Metrics metrics;
  const auto finish_oldest = [&] {
    // A step that fails takes the later one with it.
    const int later = std::exchange(in_flight, 0) - 1;
    Together(session.options().communicator.get(),
             [&] { Session::Internal::FinishTrainInto(session, metrics); });
    in_flight = later;
    stopped = stopped || session.stop_agreed();
  };
  try {
    while (true) {
      while (in_flight < (overlap ? 2 : 1) && start_another()) ++in_flight;
      if (in_flight == 0) return stopped;
      finish_oldest();
      finished(metrics);
    }
  } catch (...) {
    // The steps still read their batches. If one of them fails, its error is the one thrown.
    while (in_flight > 0) finish_oldest();
    throw;
  }
}

Metrics EvaluateAll(Session& session, const Examples& examples, int64_t batch) {
  Prefetcher batches(
      examples,
      {.batch = batch, .shuffle = false, .evaluation = true, .own_parts = OwnParts(session)},
      &session);
  Metrics total;
  for (int64_t left = examples.CountBatches(batch); left > 0; --left) {
    const Feeds& feeds = batches.Next();
    const int64_t rows = batches.global_rows();
    Accumulate(total, Together(session.options().communicator.get(), [&] {
                 return rows > 0 ? session.EvaluateShare(feeds, rows) : session.Evaluate(feeds);
               }));
  }
  return total;
}

void ExpectAlike(Communicator& workers, const NamedValues& values) {
  const std::string differences = Differences(workers, values);
  if (!differences.empty())
    Together(&workers, [&] { Fail("the workers differ: {}", differences); });
}

}  // namespace gr
