#include "graphrun/graph/passes.h"

#include <gmock/gmock.h>

#include "graphrun/graph/autodiff.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/graph/kernel.h"
#include "graphrun/ops/ops.h"

namespace gr {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> Ops(const GraphDef& graph) {
  std::vector<std::string> ops;
  ops.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) ops.push_back(node.op->name);
  return ops;
}

GraphDef Folded(const Graph& g) {
  GraphDef graph = g.def();
  FoldConstants(graph, [](const OpContext& context, std::vector<Tensor>& inputs) {
    return RunKernel(CpuKernels(), context, inputs);
  });
  return graph;
}

TEST(Prune, KeepsInputsAndControlDependenciesOfResults) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {2});
  Sin(x);
  const ControlDependencies after(g, {Cos(x)});
  g.Output("y", Exp(x));
  GraphDef graph = g.def();
  Prune(graph);
  EXPECT_THAT(Ops(graph), ElementsAre("Input", "Cos", "Exp"));
  EXPECT_EQ(graph.NameOf(graph.outputs[0].value), "Exp");
}

TEST(FoldConstants, ComputesWhatIsKnownAndDropsWhatChangesNothing) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {4});
  const Value scale = Sqrt(g.Scalar(9)) * Cast(DimSize(x, 0), kFloat32);
  g.Output("y", Identity(x) * scale);
  const GraphDef graph = Folded(g);
  ASSERT_THAT(Ops(graph), ElementsAre("Input", "Constant", "Mul"));
  EXPECT_EQ(graph.constant({1, 0})->At(0), 12);
}

TEST(FoldConstants, DoesNotBlowASmallConstantUp) {
  Graph g;
  g.Output("y", g.Constant(Tensor(kFloat32, {1000, 1})) + g.Constant(Tensor(kFloat32, {1000})));
  EXPECT_THAT(Ops(Folded(g)), ElementsAre("Constant", "Constant", "Add"));
}

TEST(FoldConstants, KeepsControlDependencies) {
  Graph g;
  const Value check = CheckNumerics(g.Input("x", kFloat32, {}), "x");
  Value waiting;
  {
    const ControlDependencies after(g, {check});
    waiting = Exp(g.Scalar(0));
  }
  g.Output("y", waiting + 1);
  const GraphDef graph = Folded(g);
  EXPECT_THAT(Ops(graph), ElementsAre("Input", "CheckNumerics", "Constant"));
  EXPECT_EQ(graph.constant(graph.outputs[0].value)->At(0), 2);
}

TEST(MergeCommonSubexpressions, MergesEqualWorkOnly) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {2});
  const Value a = Exp(x * 0.0);
  const Value b = Exp(x * 0.0);
  const Value c = x * -0.0;
  g.Output("y", a + b + c);
  GraphDef graph = g.def();
  MergeCommonSubexpressions(graph);
  EXPECT_THAT(Ops(graph),
              ElementsAre("Input", "Constant", "Mul", "Exp", "Constant", "Mul", "Add", "Add"));
}

TEST(MergeCommonSubexpressions, LeavesWritesAndRandomDrawsApart) {
  Graph g;
  const Value v = g.Variable("v", {});
  const Value one = g.Scalar(1);
  g.Update(AssignAdd(v, one));
  g.Update(AssignAdd(v, one));
  const Value x = g.Input("x", kFloat32, {kBatch, 2});
  g.Output("y", Dropout(x, 0.5) + Dropout(x, 0.5));
  GraphDef graph = g.def();
  MergeCommonSubexpressions(graph);
  EXPECT_THAT(Ops(graph), ::testing::Contains("AssignAdd").Times(2));
  EXPECT_THAT(Ops(graph), ::testing::Contains("Dropout").Times(2));
}

TEST(Passes, ALongChainDoesNotOverflowTheStack) {
  constexpr int kLength = 100000;
  std::string text = "version: 1 output { name: 'y' value: 'n0' }\n";
  for (int i = 0; i < kLength; ++i) {
    text += "node { op: 'Neg' name: 'n" + std::to_string(i) + "' input: 'n" +
            std::to_string(i + 1) + "' }\n";
  }
  text += "node { op: 'Input' attr { name: 'type' type: 'float32' } name: 'n" +
          std::to_string(kLength) + "' }";
  Graph g(FromText(text));
  EXPECT_TRUE(g.def().nodes.front().Is("Input"));
  Gradients(g.Get("n0"), {Value(g, {0, 0})});
  GraphDef graph = g.def();
  MergeCommonSubexpressions(graph);
  EXPECT_EQ(graph.nodes.size(), kLength + 1);
}

}  // namespace
}  // namespace gr
