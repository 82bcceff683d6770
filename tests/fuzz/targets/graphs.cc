#include "tests/fuzz/targets/graphs.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graphrun/base/error.h"
#include "graphrun/nn/nn.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/planned_memory.h"
#include "graphrun/runtime/session.h"
#include "tests/fuzz/targets/target.h"
#include "tests/ops/op_cases.h"

namespace gr::fuzz {
namespace {

constexpr int64_t kRowsFed = 3;
// A graph may ask for any amount of work, which is no fault.
constexpr size_t kMostBytesRun = 64 << 10;
constexpr int kMostPiecesPlanned = 64;

SessionOptions OptionsFor(uint64_t layout) {
  const auto take = [&](int choices) {
    return static_cast<int>(std::exchange(layout, layout / choices) % choices);
  };
  SessionOptions options = {.towers = 1 + take(3), .threads = 1};
  options.micro_batches = 1 + take(2);
  options.devices_per_split = 1 + take(2);
  options.devices = take(2) == 1 ? "cpu:0-3" : options.devices_per_split == 2 ? "cpu:0-1" : "cpu:0";
  options.placer.separate_cpu_memories = take(2) == 1;
  options.placer.recompute = take(2) == 1;
  options.placer.shard_optimizer = take(2) == 1;
  options.placer.routing = static_cast<Routing>(take(3));
  options.placer.variables = static_cast<VariableHome>(take(2));
  options.placer.shard_weights = take(2) == 1;
  return options;
}

Feeds FeedsFor(const Session& session) {
  Feeds feeds;
  for (auto [name, type] : session.inputs()) {
    std::replace(type.shape.begin(), type.shape.end(), kBatch, kRowsFed);
    std::replace(type.shape.begin(), type.shape.end(), kAnyDim, int64_t{1});
    // An input that nothing needs is not in the plan's count.
    if (type.bytes() > kMostBytesRun) continue;
    Tensor values(type);
    for (int64_t k = 0; k < values.elements(); k += 2) values.Set(k, 1);
    feeds.emplace_back(name, values);
  }
  return feeds;
}

bool IsSmall(const GraphDef& placed) {
  // The plan of a step leaves out what only the outputs need.
  GraphDef for_outputs = placed;
  for_outputs.metrics.clear();
  for_outputs.updates.clear();
  const auto bytes = [](const GraphDef& graph) {
    const std::vector<size_t> each = PlannedMemory(graph, kRowsFed);
    return std::accumulate(each.begin(), each.end(), 0.0);
  };
  return bytes(placed) <= kMostBytesRun && bytes(for_outputs) <= kMostBytesRun;
}

void RunOnce(const std::function<void()>& call) {
  try {
    Attempt(call);
  } catch (const RunError& error) {
    // Kernels refuse values so, but the library also turns foreign exceptions into this kind.
    const std::string_view message = error.what();
    for (const char* foreign : {"std::", "vector::", "map::", "basic_string"}) {
      if (message.find(foreign) != std::string_view::npos) throw;
    }
  }
}

}  // namespace

std::vector<Graph> GraphsOfOneOp() {
  constexpr int64_t kMostElements = 256;
  constexpr size_t kGraphsPerOp = 3;
  std::map<std::string, std::vector<const testing::OpCase*>> small;
  for (const testing::OpCase& one : testing::OpCases()) {
    const auto is_small = [](const testing::CaseInput& input) {
      return input.type.shape.elements() <= kMostElements;
    };
    if (!one.fails && std::ranges::all_of(one.inputs, is_small)) small[one.op].push_back(&one);
  }
  std::vector<Graph> graphs;
  for (const auto& [op, cases] : small) {
    const size_t count = std::min(cases.size(), kGraphsPerOp);
    for (size_t k = 0; k < count; ++k) {
      Graph& graph = graphs.emplace_back();
      graph.Output("y", cases[k * cases.size() / count]->AddTo(graph));
    }
  }
  return graphs;
}

Graph SmallNetwork() {
  Graph g;
  const Value images = g.Input("x", kFloat32, {kBatch, 4, 4, 1});
  const Value labels = g.Input("labels", kInt64, {kBatch});
  const Value features = nn::Flatten(nn::MaxPool(Relu(nn::Conv2D("conv", images, 2, 3))));
  const Value hidden = Dropout(nn::BatchNorm("norm", features), 0.25);
  const Value logits = g.Output("logits", nn::Dense("dense", hidden, 3));
  const WeightedMean loss = g.Metric("loss", nn::CrossEntropy(logits, labels));
  const Value seen =
      g.Variable("seen", {}, {}, {kInt64, VariableUse::kState, VariableSync::kSumOnRead});
  g.Update(AssignAdd(seen, g.Reserved(reserved::kRows)));
  nn::Adam({.rate = 0.05}).Minimize(loss, {.clip_norm = 1});
  return g;
}

void PlanAndRun(const Graph& graph, uint64_t layout) {
  const std::optional<Placement>& given = graph.def().placement;
  const SessionOptions options = given ? SessionOptions{.threads = 1} : OptionsFor(layout);
  const GraphDef placed = PlaceFor(graph, options);
  const Placement& placement = *placed.placement;
  if (placement.towers * placement.micro_batches > kMostPiecesPlanned) return;
  if (!IsSmall(placed) || std::ranges::any_of(placement.devices, &PlacedDevice::is_gpu)) return;

  Session session(graph, options);
  const Feeds feeds = FeedsFor(session);
  if (!graph.def().outputs.empty()) RunOnce([&] { session.Run(feeds); });
  if (!graph.def().updates.empty()) RunOnce([&] { session.Train(feeds); });
}

}  // namespace gr::fuzz
