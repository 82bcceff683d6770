// What the placed graph looks like. Nothing here runs it.
#include <map>
#include <set>

#include "graphrun/graph/graph_file.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/report.h"
#include "graphrun/runtime/compiler/lower_collectives.h"
#include "graphrun/runtime/compiler/planner.h"
#include "tests/placer/support.h"

namespace gr::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

std::vector<std::string> NamesOf(const GraphDef& placed, std::string_view source) {
  std::vector<std::string> names;
  for (const Node& node : placed.nodes) {
    if (node.source == source) names.push_back(node.name);
  }
  return names;
}

// The first members of the collectives that sum gradients of kernels or biases.
std::vector<const Node*> GradientBuckets(const GraphDef& placed) {
  std::vector<const Node*> buckets = NodesOf(placed, "CollectiveReduce");
  std::erase_if(buckets, [](const Node* member) {
    return member->attrs.GetInt("first_tower") != 0 || member->types.back().shape.empty();
  });
  return buckets;
}

Layout OnCluster(JobSpec worker) {
  return {.options = {.cluster = ClusterSpec{.mode = ClusterMode::kSync,
                                             .job = "trainer_client",
                                             .worker = std::move(worker)}}};
}

TEST(Place, DealsTowersOutToWorkersAndThenToDevices) {
  Layout layout = OnCluster({.name = "/job:trainer", .replicas = 2, .gpus_per_replica = 2});
  layout.towers = 5;
  const GraphDef placed = PlacedAndVerified(Mlp(), layout);
  EXPECT_THAT(NamesOf(placed, "x"), ElementsAre("tower_0_0/x", "tower_0_1/x", "tower_0_2/x",
                                                "tower_1_0/x", "tower_1_1/x"));
  EXPECT_THAT(DevicesOf(placed, "x"), ElementsAre(0, 0, 1, 2, 3));
  EXPECT_EQ(placed.placement->devices[3].name, "/job:trainer/replica:0/task:1/device:GPU:1");

  layout.towers = 1;
  for (const Node& node : PlacedAndVerified(Mlp(), layout).nodes) EXPECT_EQ(node.device, 0);
}

TEST(Place, InAsyncModeCoversOneWorker) {
  const ClusterSpec spec{.task = 2, .worker = {.replicas = 3, .gpus_per_replica = 2}};
  const GraphDef placed = PlacedAndVerified(Mlp(), {.options = {.cluster = spec}});
  EXPECT_THAT(DevicesOf(placed, "x"), ElementsAre(0, 1));
  EXPECT_EQ(placed.placement->devices[1].name, "/job:localhost/replica:0/task:2/device:GPU:1");
}

TEST(Place, KeepsOneCopyOfAVariablePerMemory) {
  EXPECT_THAT(
      DevicesOf(PlacedAndVerified(Mlp(), {.devices = ParseDeviceList("cpu:0-3")}), "dense1/kernel"),
      ElementsAre(0));
  EXPECT_THAT(DevicesOf(PlacedAndVerified(Mlp(), OnGpus("gpu:0-2")), "dense1/kernel"),
              ElementsAre(0, 1, 2));
  EXPECT_THAT(DevicesOf(PlacedAndVerified(Mlp(), OnCluster({.replicas = 2, .cpus_per_replica = 3})),
                        "dense1/kernel"),
              ElementsAre(0, 3));
}

TEST(Place, ThePlacedGraphIsAnOrdinaryFile) {
  Layout layout = OnGpus("gpu:0-5", 2);
  layout.micro_batches = 2;
  const std::string text = ToText(PlacedAndVerified(Mlp(true), layout));
  const GraphDef read = FromText(text);
  VerifyPlaced(read);
  EXPECT_EQ(ToText(read), text);
}

TEST(Place, NamesStayUniqueWhateverTheAuthorChose) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch});
  g.Output("y", x + g.Variable("tower_0_0/x", {}));
  EXPECT_NO_THROW(PlacedAndVerified(g, {.towers = 2}));
}

TEST(Place, RefusesBadRequests) {
  const auto refuses = [](const Graph& graph, const Layout& layout,
                          std::initializer_list<const char*> parts) {
    return Refuses([&] { Place(graph.def(), layout); }, parts);
  };
  EXPECT_TRUE(refuses(Mlp(), OnGpus("gpu:0-3", 3), {"4 GPUs", "splits of 3"}));
  EXPECT_TRUE(refuses(Mlp(), {.towers = -1}, {"towers", "-1"}));
  EXPECT_TRUE(refuses(Mlp(), {.micro_batches = 0}, {"micro-batches", "0"}));
  EXPECT_TRUE(refuses(Mlp(), {.towers = 60000, .micro_batches = 60000}, {"60000 towers"}));
  EXPECT_TRUE(refuses(Mlp(), {.options = {.packs = -1}}, {"-1"}));
  EXPECT_TRUE(refuses(Graph(Place(Mlp().def(), {})), {}, {"already placed"}));

  Graph unreduced;
  const Value own = ReduceSum(unreduced.Input("x", kFloat32, {kBatch}));
  const Value w = unreduced.Variable("w", {});
  Graph per_micro_batch(unreduced.def());
  unreduced.Update(Assign(w, own));
  unreduced.Output("tower", TowerIndex(unreduced));
  EXPECT_TRUE(refuses(unreduced, {}, {"'Assign'", "shared variable 'w'", "'ReduceSum'"}));

  per_micro_batch.Update(
      AssignSub(per_micro_batch.Get("w"), AllReduce(per_micro_batch.Get("ReduceSum"))));
  EXPECT_TRUE(refuses(per_micro_batch, {.micro_batches = 3}, {"'w' 3 times", "SumOverBatch"}));

  Graph overwritten;
  const Value v = overwritten.Variable("v", {}, {}, {.sync = VariableSync::kPerTower});
  overwritten.Update(Assign(v, v + ReduceSum(overwritten.Input("x", kFloat32, {kBatch}))));
  EXPECT_NO_THROW(PlacedAndVerified(overwritten, {.towers = 2}));
  EXPECT_TRUE(refuses(overwritten, {.micro_batches = 2}, {"'v' 2 times", "AssignAdd"}));

  Graph far_root;
  far_root.Output("y", BroadcastFromTower(TowerIndex(far_root), 2));
  EXPECT_TRUE(refuses(far_root, {.towers = 2}, {"BroadcastFromTower", "no tower 2"}));

  Graph taken;
  taken.SumMetric("num_samples_in_batch", taken.Scalar(1));
  EXPECT_TRUE(refuses(taken, {}, {"num_samples_in_batch"}));
}

TEST(Splits, StateStaysWithItsLayerAndEachStageReducesAmongItsPeers) {
  const GraphDef placed = PlacedAndVerified(Mlp(true), OnGpus("gpu:0-5", 2));
  EXPECT_THAT(DevicesOf(placed, "dense2/kernel"), ElementsAre(0, 2, 4));
  EXPECT_THAT(DevicesOf(placed, "dense3/kernel"), ElementsAre(1, 3, 5));
  EXPECT_THAT(DevicesOf(placed, "adam/dense3/kernel/mean"), ElementsAre(1, 3, 5));
  EXPECT_THAT(DevicesOf(placed, "labels"), ElementsAre(1, 3, 5));

  std::map<int64_t, std::set<int>> groups;
  for (const Node* member : NodesOf(placed, "CollectiveReduce")) {
    groups[member->attrs.GetInt("group")].insert(member->device);
  }
  ASSERT_THAT(groups, SizeIs(2));
  EXPECT_THAT((std::set{groups[1], groups[2]}),
              ElementsAre(ElementsAre(0, 2, 4), ElementsAre(1, 3, 5)));
  EXPECT_EQ(Collectives(placed).begin()->first, 100);

  // Only the activation and its gradient travel; the rest are scalars.
  std::vector<const Node*> sent = NodesOf(placed, "Send");
  std::erase_if(sent, [](const Node* send) { return send->types[0].shape.empty(); });
  EXPECT_THAT(sent, SizeIs(2 * 3));
}

TEST(Splits, AValueIsSentOncePerDestination) {
  Graph g;
  const Value h = Tanh(g.Input("x", kFloat32, {kBatch}));
  for (int device = 1; device <= 2; ++device) {
    const OnSplitDevice there(g, device);
    g.Update(Exp(h) + Log(h));
  }
  EXPECT_THAT(NodesOf(PlacedAndVerified(g, OnGpus("gpu:0-2", 3)), "Recv"), SizeIs(2));
  EXPECT_THAT(NodesOf(PlacedAndVerified(g, OnGpus("gpu:0")), "Recv"), IsEmpty());
}

TEST(Splits, AnUnmarkedGraphIsCutByCost) {
  Graph g;
  Value x = g.Input("x", kFloat32, {kBatch, 256});
  // The first layer costs as much as the other four together.
  for (int i = 0; i < 5; ++i) x = Relu(nn::Dense("dense" + std::to_string(i), x, 64));
  nn::Sgd({.momentum = 0.9}).Minimize(g.Metric("loss", nn::MeanOverRows(x)));

  const GraphDef placed = PlacedAndVerified(g, OnGpus("gpu:0-1", 2));
  for (const Node& node : placed.nodes) {
    if (!node.Is("MatMul") && !node.Is("ApplySgd") && !node.Is("Variable")) continue;
    EXPECT_EQ(node.device, node.source.find("dense0") == std::string::npos ? 1 : 0) << node.name;
  }
  const GraphDef in_five = PlacedAndVerified(g, OnGpus("gpu:0-4", 5));
  for (int i = 0; i < 5; ++i) {
    EXPECT_THAT(DevicesOf(in_five, "dense" + std::to_string(i) + "/bias"), ElementsAre(i));
  }
}

TEST(Splits, TheCutNeverPartsAConvolutionFromItsPool) {
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 8, 8, 1});
  const Value left = Relu(nn::Conv2D("left", x, 4, 3));
  const Value right = Relu(nn::Conv2D("right", x, 4, 3));
  const Value pools[] = {MaxPool(left), MaxPool(right)};
  g.Update(Tanh(pools[0] * pools[1]));
  for (const auto& [gpus, stages] : {std::pair("gpu:0-1", 2), {"gpu:0-3", 4}}) {
    const GraphDef placed = PlacedAndVerified(g, OnGpus(gpus, stages));
    EXPECT_EQ(DevicesOf(placed, pools[0].name()), DevicesOf(placed, "left/Conv"));
    EXPECT_EQ(DevicesOf(placed, pools[1].name()), DevicesOf(placed, "right/Conv"));
    EXPECT_NE(DevicesOf(placed, "left/Conv"), DevicesOf(placed, "right/Conv"));
  }
}

TEST(Pipeline, EachStageAlternatesForwardAndBackward) {
  Layout layout = OnGpus("gpu:0-1", 2);
  layout.micro_batches = 4;
  std::string order[2];
  for (const Node& node : PlacedAndVerified(Mlp(true), layout).nodes) {
    const std::string pass =
        (node.role == Role::kForward ? "F" : "B") + std::to_string(node.micro_batch);
    if (node.Is("MatMul") && !order[node.device].ends_with(pass)) order[node.device] += pass;
  }
  EXPECT_EQ(order[0], "F0F1B0F2B1F3B2B3");
  EXPECT_EQ(order[1], "F0B0F1B1F2B2F3B3");
}

TEST(Buckets, CloseBySizeOrByNumberInBackwardOrder) {
  Layout layout = OnGpus("gpu:0-1");
  EXPECT_THAT(GradientBuckets(PlacedAndVerified(Mlp(), layout)), SizeIs(1));
  layout.options.bucket_bytes = 0;
  EXPECT_THAT(GradientBuckets(PlacedAndVerified(Mlp(), layout)), SizeIs(8));
  layout.options.packs = 3;
  EXPECT_THAT(GradientBuckets(PlacedAndVerified(Mlp(), layout)), SizeIs(3));

  // A layer has 288 bytes of gradients. Its bucket comes before the layer below is differentiated.
  layout.options = {.bucket_bytes = 288};
  const GraphDef placed = PlacedAndVerified(Mlp(), layout);
  const std::vector<const Node*> buckets = GradientBuckets(placed);
  ASSERT_THAT(buckets, SizeIs(4));
  for (int i = 0; i < 4; ++i) {
    const std::string layer = "dense" + std::to_string(4 - i);
    EXPECT_THAT(placed.producer(buckets[i]->inputs.back()).name, HasSubstr(layer));
    const Node* next = buckets[i];
    while (i < 3 && !(next->Is("MatMul") && next->origin.find(layer) == std::string::npos)) ++next;
    EXPECT_TRUE(i == 3 || next < buckets[i + 1]);
  }
}

TEST(DeviceAssignment, SpreadsWeightsOverEachWorkerInTheOrderOfTheirNames) {
  Layout layout = OnCluster({.replicas = 2, .gpus_per_replica = 3});
  layout.options.variables = VariableHome::kSpread;
  const GraphDef placed = PlacedAndVerified(Mlp(), layout);
  EXPECT_THAT(DevicesOf(placed, "dense1/bias"), ElementsAre(0, 3));
  EXPECT_THAT(DevicesOf(placed, "dense1/kernel"), ElementsAre(1, 4));
  EXPECT_THAT(DevicesOf(placed, "dense2/bias"), ElementsAre(2, 5));
  EXPECT_THAT(DevicesOf(placed, "dense2/kernel"), ElementsAre(0, 3));
  EXPECT_THAT(DevicesOf(placed, "adam/dense1/kernel/square"), ElementsAre(1, 4));
}

TEST(DeviceAssignment, UsesThePsAndInputJobs) {
  Layout layout = OnCluster({.name = "/job:trainer", .replicas = 2});
  layout.options.cluster->ps = {.name = "/job:ps", .replicas = 2};
  layout.options.cluster->input = {.name = "/job:input"};
  layout.options.variables = VariableHome::kPs;
  const GraphDef placed = PlacedAndVerified(Mlp(), layout);
  const auto names = [&](const char* source) {
    std::vector<std::string> devices;
    for (const int d : DevicesOf(placed, source))
      devices.push_back(placed.placement->devices[d].name);
    return devices;
  };
  const auto ps = [](int task) { return ElementsAre(DeviceName("/job:ps", task, false, 0)); };
  EXPECT_THAT(names("dense1/kernel"), ps(0));
  EXPECT_THAT(names("dense1/bias"), ps(1));
  EXPECT_THAT(names("dense2/kernel"), ps(1));
  EXPECT_THAT(names("dense2/bias"), ps(0));
  EXPECT_THAT(names("x"), AllOf(SizeIs(2), Each(DeviceName("/job:input", 0, false, 0))));
}

class NoKernels final : public KernelSource {
  bool HasKernel(const OpContext&) const override { return true; }
  Kernel MakeKernel(const OpContext&, int) override { return {}; }
  size_t ReuseThreshold() const override { return 0; }
};

// The bytes that leave each memory in the plan that sums 1,200 floats over the towers.
std::vector<size_t> BytesSent(int towers, const char* devices, Routing routing) {
  Graph g;
  g.Update(-AllReduce(Exp(g.Input("x", kFloat32, {1200}))));
  Layout layout = OnGpus(devices);
  layout.towers = towers;
  layout.options.routing = routing;
  GraphDef lowered = LowerCollectives(PlacedAndVerified(g, layout));
  lowered.metrics.clear();
  Prune(lowered);
  NoKernels kernels;
  std::vector<size_t> bytes(layout.devices.ids.size());
  for (const Instruction& step : MakePlan(lowered, kernels).instructions) {
    if (step.kind == Instruction::Kind::kCopy) bytes[step.inputs[0].memory] += step.inputs[0].bytes;
  }
  return bytes;
}

TEST(Routings, DifferInWhoSendsWhat) {
  constexpr size_t kWhole = 4800;
  EXPECT_THAT(BytesSent(4, "gpu:0-3", Routing::kSliced), Each(2 * kWhole * 3 / 4));
  EXPECT_THAT(BytesSent(3, "gpu:0-2", Routing::kSliced), Each(2 * kWhole * 2 / 3));
  // Towers that make a whole subtree are added before they travel.
  EXPECT_THAT(BytesSent(8, "gpu:0-1", Routing::kSliced), Each(kWhole));
  EXPECT_THAT(BytesSent(4, "gpu:0-3", Routing::kOneDevice),
              ElementsAre(3 * kWhole, kWhole, kWhole, kWhole));
  EXPECT_THAT(BytesSent(4, "gpu:0-3", Routing::kHierarchical),
              ElementsAre(2 * kWhole, kWhole, 2 * kWhole, kWhole));
}

TEST(Routings, OneTowerNeedsNoWork) {
  GraphDef lowered = LowerCollectives(PlacedAndVerified(Mlp(), {}));
  Prune(lowered);
  for (const char* op : {"TreeReduce", "Concat", "Piece", "Carve"}) {
    EXPECT_THAT(NodesOf(lowered, op), IsEmpty());
  }
}

TEST(Report, CountsFlopsAndBytes) {
  Graph g;
  const Value y = MatMul(g.Input("x", kFloat32, {kBatch, 100}), g.Variable("w", {100, 50}));
  g.Update(y);
  g.Update(AllReduce(Zeros(g, {512})));
  const GraphDef placed = PlacedAndVerified(g, OnGpus("gpu:0-1"));
  // 3 and 2 rows, of 2·100·50 operations each.
  EXPECT_THAT(PlacementReport(placed, 5, {1024, 3072}),
              AllOf(HasSubstr("2 towers on 2 devices, batch 5"), HasSubstr("device:GPU:1"),
                    HasSubstr("30.5 k"), HasSubstr("20.5 k"), HasSubstr("3.0 KiB"),
                    ::testing::ContainsRegex("AllReduce sum +0-1 +1 +2.0 KiB")));
}

TEST(Report, ThePictureGroupsByDeviceAndTower) {
  Layout layout = OnGpus("gpu:0-1");
  layout.towers = 4;
  EXPECT_THAT(ToDot(PlacedAndVerified(Mlp(), layout)),
              AllOf(HasSubstr("label=\"GPU:1\""), HasSubstr("cluster_1_3"), HasSubstr("dense4"),
                    HasSubstr("AllReduce"), Not(HasSubstr("cluster_0_2"))));
}

}  // namespace
}  // namespace gr::testing
