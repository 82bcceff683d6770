// The planner and the parallel executor against running each node in series, in its own memory.
#include <gmock/gmock.h>

#include <random>

#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/passes.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/compiler/backend.h"
#include "graphrun/runtime/compiler/specialize.h"
#include "graphrun/runtime/cpu/backend.h"
#include "graphrun/runtime/interpreter.h"

namespace gr {
namespace {

// Large enough for nodes to be handed to other threads.
constexpr int64_t kSide = 96;
const Shape kSquare = {kSide, kSide};

// Squares, with views, in-place candidates, writes and control dependencies among them.
GraphDef RandomGraph(std::mt19937& random) {
  Graph g;
  const std::vector<Value> variables = {g.Variable("u", kSquare), g.Variable("v", kSquare)};
  std::vector<Value> values = variables;
  values.push_back(g.Input("a", kFloat32, kSquare));
  values.push_back(g.Input("b", kFloat32, kSquare));
  const auto next = [&]() -> Value {
    Value x = values[values.size() - 1 - random() % 4];
    const Value y = values[random() % values.size()];
    const int64_t cut = 1 + static_cast<int64_t>(random() % (kSide - 1));
    switch (random() % 12) {
      case 0:
      case 1:
        return Tanh(MatMul(x, y));
      case 2:
        return x * Sigmoid(y);
      case 3:
        return Transpose(x);
      case 4:
        return Concat({Slice(x, 0, cut), Slice(y, 0, 0, cut)}, 0);
      case 5:
        return x - Slice(x, 0, cut, cut + 1);
      case 6:
        return Reshape(Reshape(x, {kSide * kSide}), kSquare);
      case 7:
        return y - ReduceMean(x, {1}, true);
      case 8:
        return LateNodes(g.def())[x.id().node] ? x : CheckNumerics(x, "x");
      case 9: {
        const ControlDependencies after(g, {x});
        return Relu(y);
      }
      case 10:
        if (random() % 3 == 0) return AssignAdd(variables[random() % 2], Tanh(x));
        return x;
      default:
        return Maximum(x, y);
    }
  };
  for (int i = 0; i < 60; ++i) values.push_back(next());
  for (size_t i = values.size() - 1; i > 4; i -= 1 + random() % 4) {
    g.Output("y" + std::to_string(i), values[i]);
  }
  return g.def();
}

TensorMap RandomSources(std::mt19937& random) {
  TensorMap sources;
  for (const char* name : {"u", "v", "a", "b"}) {
    Tensor& value = sources[name] = Tensor(kFloat32, kSquare);
    float* elements = value.data<float>();
    for (int64_t i = 0; i < kSide * kSide; ++i) elements[i] = (random() % 2001) / 5000.0F - 0.2F;
  }
  return sources;
}

TensorMap Cloned(TensorMap tensors) {
  for (auto& entry : tensors) entry.second = entry.second.Clone();
  return tensors;
}

// Spreads the nodes over memories and towers, so that values are copied and lanes differ.
void Scatter(GraphDef& graph, std::mt19937& random) {
  graph.placement = Placement{.towers = 3, .devices = {{"CPU:0", 0}, {"CPU:1", 0}, {"CPU:2", 1}}};
  for (Node& node : graph.nodes) {
    const bool pinned = node.Is("Variable") || node.op->writes;
    node.device = pinned ? 0 : static_cast<int>(random() % 3);
    node.tower = node.device;
  }
}

GraphDef Specialized(const GraphDef& graph) {
  return Specialize(graph,
                    {.bind = [](const Node& input) { return InputBinding{input.types[0]}; }});
}

std::vector<Tensor> Execute(const Plan& plan, Backend& backend, TensorMap& sources) {
  const auto addresses = [&](const std::vector<Plan::Slot>& slots) {
    std::vector<void*> found;
    found.reserve(slots.size());
    for (const Plan::Slot& slot : slots) {
      found.push_back(sources.at(plan.graph->nodes[slot.node].name).raw());
    }
    return found;
  };
  const std::unique_ptr<Runner> runner = backend.Prepare(plan, addresses(plan.variables));
  std::vector<Tensor> results;
  std::vector<void*> destinations;
  destinations.reserve(plan.fetches.size());
  for (const Plan::Fetch& fetch : plan.fetches) {
    destinations.push_back(results.emplace_back(fetch.type).raw());
  }
  runner->Start(addresses(plan.feeds));
  EXPECT_FALSE(runner->Finish(destinations));
  return results;
}

// Reorders the instructions at random, as far as their edges allow.
void Shuffle(Plan& plan, std::mt19937& random) {
  std::vector<Instruction>& instructions = plan.instructions;
  std::vector<Instruction> order;
  std::vector<bool> done(instructions.size());
  while (order.size() < instructions.size()) {
    const size_t i = random() % instructions.size();
    const std::vector<int>& after = instructions[i].after;
    if (done[i] || std::any_of(after.begin(), after.end(), [&](int j) { return !done[j]; }))
      continue;
    done[i] = true;
    order.push_back(instructions[i]);
    order.back().after.clear();
  }
  instructions = std::move(order);
}

TEST(Executor, RandomGraphsGiveTheSerialResult) {
  const std::unique_ptr<Backend> parallel = MakeCpuBackend(4);
  const std::unique_ptr<Backend> one_thread = MakeCpuBackend(1);
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    GraphDef graph = RandomGraph(random);
    if (seed % 2 == 1) Scatter(graph, random);
    graph = Specialized(graph);
    const TensorMap start = RandomSources(random);
    TensorMap serial_state = Cloned(start);
    const std::vector<Tensor> serial =
        Interpret(graph, [&](const Node& node) { return serial_state.at(node.name); });

    Plan plan = MakePlan(graph, *parallel);
    TensorMap state = Cloned(start);
    ASSERT_TRUE(Execute(plan, *parallel, state) == serial);
    ASSERT_TRUE(state == serial_state);

    // Threads try few of the orders that the edges allow; this tries others.
    Shuffle(plan, random);
    state = Cloned(start);
    ASSERT_TRUE(Execute(plan, *one_thread, state) == serial);
    ASSERT_TRUE(state == serial_state);
  }
}

TEST(Planner, AChainNeedsTwoBuffersHoweverLong) {
  Graph g;
  Value x = g.Input("x", kFloat32, kSquare);
  for (int i = 0; i < 50; ++i) x = Tanh(Transpose(x));
  g.Output("y", x);
  const Plan plan = MakePlan(Specialized(g.def()), *MakeCpuBackend(1));
  ASSERT_EQ(plan.arenas.size(), 1);
  EXPECT_EQ(plan.arenas[0].bytes, 2 * x.type().bytes());
}

TEST(Planner, ReuseNeverMakesOneTowerWaitForAnother) {
  Graph g;
  for (const std::string tower : {"0", "1"}) {
    const NameScope scope(g, tower);
    Value x = g.Input(tower, kFloat32, kSquare);
    for (int i = 0; i < 5; ++i) x = Transpose(x);
    g.Output(tower, ReduceSum(x));
  }
  GraphDef graph = g.def();
  for (Node& node : graph.nodes) node.tower = node.name[0] - '0';
  const Plan plan = MakePlan(Specialized(graph), *MakeCpuBackend(1));
  const auto tower = [&](const Instruction& i) { return plan.graph->nodes[i.node].tower; };
  ASSERT_EQ(plan.instructions.size(), 12);
  for (const Instruction& instruction : plan.instructions) {
    for (const int earlier : instruction.after) {
      EXPECT_EQ(tower(plan.instructions[earlier]), tower(instruction));
    }
  }
}

}  // namespace
}  // namespace gr
