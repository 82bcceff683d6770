// Each test spoils a placed graph in one way, as an edit by hand might.
#include "graphrun/placer/placed_ops.h"
#include "tests/placer/support.h"

namespace gr::testing {
namespace {

// Two sums, a and b, that update w, and an activation that changes device: 2 towers on 4 GPUs.
class EditedGraph : public ::testing::Test {
 protected:
  EditedGraph() {
    Graph g;
    const Value x = g.Input("x", kFloat32, {kBatch, 3});
    const Value w = g.Variable("w", {3});
    const Value h = g.Add("Mul", {x, w}, {}, "h");
    const Value own = ReduceSum(h, {0});
    const Value a = g.Add("AllReduce", {g.Add("Neg", {own}, {}, "to_a")}, {}, "a");
    const Value b = g.Add("AllReduce", {g.Add("Abs", {own}, {}, "to_b")}, {}, "b");
    g.Update(g.Add("Assign", {w, g.Add("Add", {a, b}, {}, "new_w")}, {}, "write"));
    const OnSplitDevice second(g, 1);
    g.Update(g.Add("Exp", {h}, {}, "far"));
    placed_ = PlacedAndVerified(g, OnGpus("gpu:0-3", 2));
  }

  ValueId Id(std::string_view name) const { return placed_.Find(name).value(); }
  Node& At(std::string_view name) { return placed_.nodes[Id(name).node]; }

  ::testing::AssertionResult IsRefused(std::initializer_list<const char*> parts) {
    Verify(placed_);
    return Refuses([&] { VerifyPlaced(placed_); }, parts);
  }

  GraphDef placed_;
};

TEST_F(EditedGraph, SendWithoutRecv) {
  At("tower_0_0/h/recv_on_1").op = &FindOp("ZerosLike");
  EXPECT_TRUE(IsRefused({"tower_0_0/h/send_to_1", "one Recv", "has 0"}));
}

TEST_F(EditedGraph, RecvWithoutSend) {
  At("tower_0_0/h/recv_on_1").inputs = {Id("tower_0_0/h")};
  EXPECT_TRUE(IsRefused({"recv_on_1", "'tower_0_0/h'"}));
}

TEST_F(EditedGraph, EdgeBetweenMemories) {
  At("tower_0_1/far").inputs = {Id("tower_0_1/h")};
  EXPECT_TRUE(IsRefused({"tower_0_1/far", "GPU:3", "GPU:2", "without a Send"}));
}

TEST_F(EditedGraph, MissingMember) {
  At("device_2/a").op = &FindOp("Identity");
  At("device_2/a").attrs = {};
  EXPECT_TRUE(IsRefused({"'a'", "no member for tower 1"}));
}

TEST_F(EditedGraph, MemberForATowerThatIsNotThere) {
  Node extra = At("device_2/a");
  extra.name = "extra";
  extra.attrs.Set("first_tower", int64_t{1} << 30);
  placed_.nodes.push_back(extra);
  EXPECT_TRUE(IsRefused({"'extra'", "has 0 left"}));
}

TEST_F(EditedGraph, TowerCountedTwice) {
  At("device_2/a").attrs.Set("first_tower", int64_t{0});
  EXPECT_TRUE(IsRefused({"device_2/a", "from 0"}));
}

TEST_F(EditedGraph, MembersOfDifferentShapes) {
  At("tower_0_1/to_a").op = &FindOp("ReduceSum");
  At("tower_0_1/to_a").attrs = {{"axes", Ints{0}}};
  EXPECT_TRUE(IsRefused({"'a'", "'device_2/a'", "float32[3] and float32[]"}));
}

TEST_F(EditedGraph, MembersWithDifferentReductions) {
  At("a").attrs.Set("reduction", std::string("max"));
  EXPECT_TRUE(IsRefused({"'a'", "'device_2/a'", "reduction"}));
}

TEST_F(EditedGraph, MembersInDifferentOrder) {
  const int64_t first = At("a").attrs.GetInt("instance");
  At("a").attrs.Set("instance", At("b").attrs.GetInt("instance"));
  At("b").attrs.Set("instance", first);
  EXPECT_TRUE(IsRefused({"deadlock", "different order", "'a'", "'b'"}));
}

TEST_F(EditedGraph, CycleAcrossDevices) {
  At("tower_0_0/to_b").inputs = {Id("a")};
  At("tower_0_1/to_a").inputs = {Id("device_2/b")};
  EXPECT_TRUE(IsRefused({"deadlock", "cycle", "'a'", "'b'"}));
}

TEST_F(EditedGraph, OneGroupKeyForTwoSetsOfDevices) {
  placed_.placement->devices[1].memory = 0;
  At("b").device = 1;
  EXPECT_TRUE(IsRefused({"group 1", "different devices"}));
}

TEST_F(EditedGraph, TowersValueWrittenToSharedVariable) {
  At("write").inputs[1] = Id("tower_0_0/to_a");
  EXPECT_TRUE(IsRefused({"'write'", "tower 0", "shared variable 'w'"}));
}

TEST_F(EditedGraph, CopiesUpdatedDifferently) {
  At("device_2/new_w").op = &FindOp("Sub");
  EXPECT_TRUE(IsRefused({"'w'", "GPU:0", "GPU:2", "drift"}));
}

TEST_F(EditedGraph, CopyNotUpdated) {
  std::erase(placed_.updates, Id("device_2/write").node);
  EXPECT_TRUE(IsRefused({"'w'", "drift"}));
}

TEST_F(EditedGraph, CopiesThatStartDifferently) {
  At("device_2/w").attrs.Set("init_a", 1.0);
  EXPECT_TRUE(IsRefused({"'w'", "'device_2/w'", "differ"}));
}

TEST_F(EditedGraph, RowsThatNoTowerTakes) {
  At("tower_0_1/x").tower = 0;
  EXPECT_TRUE(IsRefused({"'x'", "no copy for tower 1"}));
}

TEST_F(EditedGraph, OpThatWasNotPlaced) {
  At("tower_0_0/to_a").op = &FindOp("AllReduce");
  EXPECT_TRUE(IsRefused({"tower_0_0/to_a", "no meaning in a placed graph"}));
}

}  // namespace
}  // namespace gr::testing
