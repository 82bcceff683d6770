#include "graphrun/graph/size.h"

#include <gtest/gtest.h>

#include "graphrun/ops/ops.h"
#include "graphrun/runtime/session.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

class SymbolicSize : public ::testing::Test {
 protected:
  Graph g_;
  const Value x_ = g_.Input("x", kFloat32, {kBatch, kAnyDim, 6});
  const Size batch_ = SizeAlong(x_, 0);
  const Size time_ = SizeAlong(x_, 1);
};

TEST_F(SymbolicSize, ProductsCommuteAndDivideExactly) {
  EXPECT_EQ(batch_ * time_ * 6, 2 * time_ * 3 * batch_);
  EXPECT_EQ((batch_ * time_ * 6).DividedExactly(time_ * 2), batch_ * 3);
  EXPECT_EQ(batch_ + batch_, batch_ * 2);
  EXPECT_FALSE((batch_ * 3).DividedExactly(2));
  EXPECT_FALSE(batch_.DividedExactly(time_));
  EXPECT_NE(batch_, time_);
  EXPECT_TRUE((batch_ * 0).Is(0));
}

TEST_F(SymbolicSize, KnowsWhatDependsOnTheRows) {
  EXPECT_TRUE((batch_ * time_ / time_).is_batch());
  EXPECT_TRUE((batch_ * time_).is_per_row());
  EXPECT_FALSE((batch_ * time_).is_batch());
  EXPECT_FALSE((batch_ + 1).is_per_row());
  EXPECT_TRUE((batch_ + 1).has_batch());
  EXPECT_FALSE((time_ + 1).has_batch());
  EXPECT_EQ(ShapeOf({batch_, batch_ * 2, 6}), (Shape{kBatch, kAnyDim, 6}));
}

TEST_F(SymbolicSize, FollowsTheBatchThroughReshapes) {
  const Value merged = Tanh(ReshapeTo(x_, Sizes{batch_ * time_, 6}));
  EXPECT_EQ(SizeAlong(merged, 0), batch_ * time_);
  EXPECT_EQ(ReshapeTo(merged, Sizes{SizeAlong(merged, 0) / time_, time_, 6}).shape(), x_.shape());
}

TEST_F(SymbolicSize, TwoInputsHaveTheSameRowsOnceAnOpNeedsIt) {
  const Value y = g_.Input("y", kFloat32, {kBatch, 1, 1});
  EXPECT_NE(SizeAlong(y, 0), batch_);
  g_.Output("sum", x_ + y);
  EXPECT_EQ(SizeAlong(y, 0), SizeAlong(x_, 0));
}

TEST_F(SymbolicSize, HasTheValueThatTheFeedsGiveIt) {
  g_.Output("size", (Larger(batch_ * time_ - 20, 1) + (batch_ * time_ + 1) / 2).In(g_));
  for (const int towers : {1, 2}) {
    Session session(g_, {.towers = towers, .devices = "cpu:0"});
    EXPECT_EQ(session.Run({{"x", Tensor(kFloat32, {3, 4, 6})}}).at("size").At(0), 1 + 6);
    EXPECT_EQ(session.Run({{"x", Tensor(kFloat32, {5, 7, 6})}}).at("size").At(0), 15 + 18);
  }
  EXPECT_THROW(time_.number(), Error);
}

}  // namespace
}  // namespace gr::testing
