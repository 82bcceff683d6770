// Free sizes, the shape arithmetic of exporters, lazy layouts and the rows of several towers.
#include <algorithm>
#include <cmath>

#include "graphrun/graph/passes.h"
#include "tests/onnx/models.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

// On any number of towers, and on one with all sizes known.
void ExpectGives(const Model& model, const Tensor& x, const Tensor& expected) {
  const TensorMap feeds = {{"x", x}};
  EXPECT_TRUE(Close(RunModel(model.Import({.feeds = feeds}), feeds).at("y"), expected));
  for (const int towers : {1, 3}) EXPECT_TRUE(Close(model.Run(feeds, towers), expected)) << towers;
}

int64_t Count(const OnnxModel& model, std::string_view op) {
  GraphDef graph = model.graph().def();
  Prune(graph);
  return std::ranges::count_if(graph.nodes,
                               [&](const Node& node) { return node.Is(op) && node.per_tower; });
}

const Tensor kRows = Floats({2, 3}, {1, 2, 3, 4, 5, 6});

TEST(FreeSizes, SurviveAReshapeThatHidesTheBatch) {
  Model model;
  model.Input("x", "float32[batch,?,2]").Integers("flat", {-1, 2}).Integers("rest", {-1});
  model.Initializer("w", Floats({2, 1}, {1, 10})).Node("shape = Shape x", {{"end", 2}});
  model.Node("rows = Reshape x, flat").Node("product = Gemm rows, w");
  model.Node("back = Concat shape, rest", {{"axis", 0}})
      .Node("y = Reshape product, back")
      .Output("y");
  EXPECT_EQ(model.Import().output().shape(), (Shape{kBatch, kAnyDim, 1}));
  ExpectGives(model, Floats({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}),
              Floats({2, 2, 1}, {21, 43, 65, 87}));
}

TEST(FreeSizes, CutATableAndAMaskToTheLength) {
  Model model;
  model.Input("x", "float32[batch,?]")
      .Integers("zero", {0})
      .Node("length = Shape x", {{"start", 1}});
  model.Initializer("table", Floats({4}, {10, 20, 30, 40}))
      .Node("places = Slice table, zero, length");
  model.Node("square = Concat length, length", {{"axis", 0}});
  model.Node("ones = ConstantOfShape square", {{"value", Floats({1}, {1})}})
      .Node("mask = Trilu ones");
  model.Node("sum = Add x, places").Node("y = MatMul sum, mask").Output("y");
  ExpectGives(model, kRows, Floats({2, 3}, {11, 33, 66, 14, 39, 75}));
  ExpectGives(model, Floats({1, 2}, {1, 2}), Floats({1, 2}, {11, 33}));

  SessionOptions plain = OnCpu();
  plain.disabled_passes = PassNames();
  EXPECT_EQ(Session(model.Import().graph(), plain).Run({{"x", kRows}}).at("y").At(5), 75);
}

TEST(FreeSizes, PassThroughPyTorchsExpand) {
  Model model;
  model.Input("x", "float32[batch,3]").Initializer("token", Floats({1, 1}, {7}));
  model.Integers("same", {-1}).Integers("one", {1}).Node("rows = Shape x", {{"end", 1}});
  model.Node("asked = Concat rows, same", {{"axis", 0}}).Node("keeps = Equal asked, same");
  model.Node("shape = Where keeps, one, asked").Node("tokens = Expand token, shape");
  model.Node("y = Concat tokens, x", {{"axis", 1}}).Output("y");
  EXPECT_EQ(model.Import().Get("tokens").shape(), (Shape{kBatch, 1}));
  ExpectGives(model, kRows, Floats({2, 4}, {7, 1, 2, 3, 7, 4, 5, 6}));
}

// tf2onnx casts shapes to int32, and for old opsets to float32.
TEST(FreeSizes, PassThroughOtherTypes) {
  Model model(9);
  model.Input("x", "float32[batch,3]").Initializer("rest", Tensor::Of<int32_t>({2}, {1, -1}));
  model.Node("shape = Shape x").Node("floats = Cast shape", {{"to", 1}});
  model.Node("first = Slice floats", {{"starts", Ints{0}}, {"ends", Ints{1}}});
  model.Node("rows = Cast first", {{"to", 6}}).Node("narrow = Concat rows, rest", {{"axis", 0}});
  model.Node("wide = Cast narrow", {{"to", 7}}).Node("y = Reshape x, wide").Output("y");
  EXPECT_EQ(model.Import().output().shape(), (Shape{kBatch, 1, 3}));
  ExpectGives(model, kRows, kRows.Reshaped({2, 1, 3}));
}

TEST(FreeSizes, MayBeComputedInFloats) {
  Model model;
  model.Input("x", "float32[batch,?]").Integers("zero", {0}).Integers("one", {1});
  model.Node("length = Shape x", {{"start", 1}}).Node("real = Cast length", {{"to", 1}});
  model.Node("root = Sqrt real").Node("up = Ceil root").Node("end = Cast up", {{"to", 7}});
  model.Node("y = Slice x, zero, end, one").Output("y");
  ExpectGives(model, kRows, Floats({2, 2}, {1, 2, 4, 5}));
}

TEST(Towers, SumsAndCountsSpanTheGlobalBatch) {
  Model mean;
  mean.Input("x", "float32[batch,?]")
      .Integers("rows", {0})
      .Node("y = ReduceMean x, rows")
      .Output("y");
  ExpectGives(mean, kRows, Floats({1, 3}, {2.5, 3.5, 4.5}));

  Model by_hand;
  by_hand.Input("x", "float32[batch,3]").Node("sum = ReduceSum x", {{"keepdims", 0}});
  by_hand.Node("size = Size x")
      .Node("count = CastLike size, x")
      .Node("y = Div sum, count")
      .Output("y");
  ExpectGives(by_hand, kRows, Tensor::Scalar(3.5));

  Model gram;
  gram.Input("x", "float32[batch,1]").Node("y = Gemm x, x", {{"transA", 1}}).Output("y");
  ExpectGives(gram, Floats({2, 1}, {3, 4}), Floats({1, 1}, {25}));

  Model shape;
  shape.Input("x", "float32[batch,3]").Node("y = Shape x").Output("y");
  ExpectGives(shape, kRows, Tensor::Of<int64_t>({2}, {2, 3}));
}

// With `count`, the batch size, and `row`, the number of each row as [batch, 1].
Model WithRowNumbers() {
  Model model;
  model.Initializer("zero", Tensor::Scalar(0, kInt64))
      .Initializer("one", Tensor::Scalar(1, kInt64));
  model.Integers("last", {-1}).Node("shape = Shape x").Node("count = Gather shape, zero");
  return model.Node("range = Range zero, count, one").Node("row = Unsqueeze range, last");
}

// As the divisor of an unbiased variance.
TEST(Towers, ArithmeticOnTheBatchSizeSpansTheGlobalBatch) {
  Model model = WithRowNumbers().Input("x", "float32[batch,1]").Node("fewer = Sub count, one");
  model.Node("divisor = CastLike fewer, x").Node("y = Div x, divisor").Output("y");
  ExpectGives(model, Floats({3, 1}, {2, 4, 6}), Floats({3, 1}, {1, 2, 3}));
}

TEST(Towers, AShapeThatWentThroughFloatsIsTheTowersOwn) {
  Model model = WithRowNumbers().Input("x", "float32[batch,3]");
  model.Initializer("factors", Floats({2}, {1, 0.5})).Node("floats = Cast shape", {{"to", 1}});
  model.Node("scaled = Mul floats, factors").Node("sizes = Cast scaled", {{"to", 7}});
  model.Node("ones = ConstantOfShape sizes", {{"value", Floats({1}, {1})}});
  ExpectGives(model.Node("y = Add x, ones").Output("y"), kRows, Floats({2, 3}, {2, 3, 4, 5, 6, 7}));
}

// With `sizes`: the shape of x [batch, 4], but with half its columns, computed in floats.
Model WithHalvedShape() {
  Model model;
  model.Input("x", "float32[batch,4]").Initializer("factors", Floats({2}, {1, 0.5}));
  model.Integers("zero", {0}).Integers("one", {1}).Integers("two", {2}).Node("shape = Shape x");
  model.Node("floats = Cast shape", {{"to", 1}}).Node("scaled = Mul floats, factors");
  return model.Node("floored = Floor scaled").Node("sizes = Cast floored", {{"to", 7}});
}

TEST(Towers, OnlyTheBatchOfAShapeInFloatsIsTheBatch) {
  const Tensor x = Floats({2, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  Model columns = WithHalvedShape().Node("end = Slice sizes, one, two");
  columns.Node("half = Slice x, zero, end, one").Node("y = ReduceSum half, one").Output("y");
  ExpectGives(columns, x, Floats({2, 1}, {3, 11}));

  Model rows = WithHalvedShape().Node("deeper = Concat sizes, two", {{"axis", 0}});
  rows.Node("cubes = Reshape x, deeper").Output("y");
  ExpectGives(Model(rows).Node("y = Identity cubes"), x, x.Reshaped({2, 2, 2}));
  ExpectGives(rows.Node("y = ReduceMean cubes, zero"), x, Floats({1, 2, 2}, {3, 4, 5, 6}));
}

TEST(Towers, ASizeThatIsNotTheBatchIsNotTakenForRows) {
  Model model;
  model.Input("x", "float32[batch,?]").Integers("one", {1}).Node("n = Shape x", {{"start", 1}});
  model.Node("fewer = Sub n, one").Node("y = ConstantOfShape fewer").Output("y");
  ExpectGives(model, kRows, Floats({2}, {0, 0}));
}

TEST(Towers, AReshapedBatchAddsUpOverTheTowers) {
  Model model;
  model.Input("x", "float32[batch,?]").Integers("triples", {-1, 3});
  model.Node("t = Reshape x, triples").Node("shape = Shape t");
  model.Node("ones = ConstantOfShape shape", {{"value", Floats({1}, {1})}});
  ExpectGives(model.Node("y = ReduceSum ones").Output("y"), kRows, Floats({1, 1}, {6}));
}

// As both of PyTorch's exporters write x[arange(batch), place].
TEST(Towers, RowNumbersPickAmongATowersOwnRows) {
  Model model = WithRowNumbers().Input("x", "float32[batch,3]").Integers("three", {3});
  model.Node("place = ArgMax x", {{"axis", 1}}).Output("y");
  const Tensor x = Floats({2, 3}, {1, 7, 3, 9, 5, 6});
  Model pairs = model;
  pairs.Node("pairs = Concat row, place", {{"axis", 1}}).Node("y = GatherND x, pairs");
  ExpectGives(pairs, x, Floats({2}, {7, 9}));
  model.Node("start = Mul row, three").Node("at = Add start, place").Node("flat = Reshape x, last");
  ExpectGives(model.Node("y = Gather flat, at"), x, Floats({2, 1}, {7, 9}));
}

TEST(Towers, WhatMixesRowsGivesOneAnswer) {
  const auto expect = [](Model model, const Tensor& expected) {
    model.Input("x", "float32[batch,?]").Output("y");
    for (const int towers : {1, 2, 3}) {
      EXPECT_TRUE(Close(model.Run({{"x", kRows}}, towers), expected)) << towers;
    }
  };
  expect(Model().Integers("axis", {0}).Node("y = CumSum x, axis"),
         Floats({2, 3}, {1, 2, 3, 5, 7, 9}));
  expect(Model().Integers("first", {0}).Node("y = Gather x, first"), kRows.Rows(0, 1));
  expect(Model().Node("y = Gemm x, x", {{"transB", 1}}), Floats({2, 2}, {14, 32, 32, 77}));
  expect(Model().Node("t = Transpose x").Node("shape = Shape x").Node("y = Reshape t, shape"),
         Floats({2, 3}, {1, 4, 2, 5, 3, 6}));
  expect(Model().Node("t = Transpose x").Node("y = Flatten t", {{"axis", 0}}),
         Floats({1, 6}, {1, 4, 2, 5, 3, 6}));
  expect(Model().Node("pairs = Gemm x, x", {{"transB", 1}}).Node("y = MatMul pairs, x"),
         Floats({2, 3}, {142, 188, 234, 340, 449, 558}));

  // The towers' sizes would add up to more than the one tower's.
  const auto counting = [](Model model) {
    model.Node("ones = ConstantOfShape size", {{"value", Floats({1}, {1})}});
    return model.Node("y = ReduceSum ones");
  };
  const auto root = [] {
    Model model = WithRowNumbers().Node("real = Cast count", {{"to", 1}}).Node("root = Sqrt real");
    return model.Node("size = Cast root", {{"to", 7}});
  };
  expect(counting(root()), Floats({1}, {1}));
  expect(root().Node("y = ConstantOfShape size"), Floats({1}, {0}));
  expect(root().Node("zeros = ConstantOfShape size").Node("y = Size zeros"),
         Tensor::Scalar(1, kInt64));
  expect(counting(WithRowNumbers().Node("size = Add count, one")), Floats({1}, {3}));
  expect(counting(WithRowNumbers().Node("size = Mul count, count")), Floats({1}, {4}));

  const Tensor swapped = Floats({2, 3}, {4, 5, 6, 1, 2, 3});
  expect(WithRowNumbers().Node("before = Add range, last").Node("y = Gather x, before"), swapped);
  expect(WithRowNumbers()
             .Node("minus = Mul range, last")
             .Node("top = Sub count, one")
             .Node("flipped = Add minus, top")
             .Node("y = Gather x, flipped"),
         swapped);

  expect(WithRowNumbers().Node("y = Identity row"), Tensor::Of<int64_t>({2, 1}, {0, 1}));
  expect(WithRowNumbers().Node("real = CastLike row, x").Node("y = Mul x, real"),
         Floats({2, 3}, {0, 0, 0, 4, 5, 6}));
  expect(WithRowNumbers()
             .Node("many = Greater count, one")
             .Node("minus = Neg x")
             .Node("y = Where many, x, minus"),
         kRows);
  expect(WithRowNumbers()
             .Node("next = Add range, one")
             .Node("rolled = Mod next, count")
             .Node("y = Gather x, rolled"),
         swapped);
  expect(
      WithRowNumbers().Initializer("table", Floats({3}, {7, 8, 9})).Node("y = Gather table, range"),
      Floats({2}, {7, 8}));
  expect(Model()
             .Initializer("table", Floats({3}, {7, 8, 9}))
             .Integers("start", {0})
             .Node("end = Shape x", {{"end", 1}})
             .Node("y = Slice table, start, end"),
         Floats({2}, {7, 8}));
  expect(Model().Node("first = ArgMin x", {{"axis", 1}}).Node("y = GatherND x, first"),
         Floats({2, 3}, {1, 2, 3, 1, 2, 3}));
  expect(Model()
             .Initializer("at", Tensor::Of<int64_t>({1, 1}, {2}))
             .Node("y = GatherElements x, at", {{"axis", 1}}),
         Floats({1, 1}, {3}));
}

TEST(Feeds, DecideShapesAndSettings) {
  Model model;
  model.Input("x", "float32[2,3]")
      .Input("shape", "int64[2]")
      .Node("y = Reshape x, shape")
      .Output("y");
  EXPECT_TRUE(Refuses([&] { model.Import(); }, {"'shape' decides a shape"}));
  const TensorMap feeds = {{"x", kRows}, {"shape", Tensor::Of<int64_t>({2}, {3, -1})}};
  const OnnxModel imported = model.Import({.feeds = feeds});
  EXPECT_EQ(imported.inputs(), std::vector<std::string>{"x"});
  EXPECT_EQ(RunModel(imported, feeds).at("y"), kRows.Reshaped({3, 2}));
  EXPECT_TRUE(Refuses(
      [&] {
        model.Import({.feeds = {{"z", kRows}}});
      },
      {"no input 'z'", "x, shape"}));
}

TEST(FixedBatch, PointsToTheExportCall) {
  Model input;
  input.Input("x", "float32[1,3]").Node("y = Softmax x", {{"axis", 0}}).Output("y");
  EXPECT_TRUE(Refuses([&] { input.Import().ExpectFreeBatch(); },
                      {"[1,3]", "mixes the rows", "docs/onnx.md"}));
  EXPECT_TRUE(Refuses([&] { input.Import({.feeds = {{"x", kRows}}}); }, {"[2,3]", "docs/onnx.md"}));

  for (const Ints& shape : {Ints{1, 3}, Ints{1, -1}}) {
    Model inner;
    inner.Input("x", "float32[batch,3]").Integers("shape", shape).Node("y = Reshape x, shape");
    EXPECT_TRUE(Refuses([&] { inner.Output("y").Import().ExpectFreeBatch(); }, {"docs/onnx.md"}));
  }
}

TEST(FixedBatch, IsFreedWhereTheRowsStayApart) {
  Model model;
  model.Input("x", "float32[2,3]").Integers("flat", {6, 1}).Integers("back", {2, -1});
  model.Node("mask = Constant", {{"value", Floats({2, 3}, {1, 0, 2, 1, 0, 2})}});
  model.Node("a = Mul x, mask").Node("b = Reshape a, flat").Node("y = Reshape b, back").Output("y");
  EXPECT_EQ(model.Run({{"x", Floats({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9})}}, 2),
            Floats({3, 3}, {1, 0, 6, 4, 0, 12, 7, 0, 18}));
}

TEST(FixedBatch, StaysWhereARowDependsOnItsPlaceOrOnOthers) {
  for (const char* node :
       {"y = Mul x, by_row", "y = Reshape x, across", "y = Transpose x", "y = ReduceSum x, first",
        "y = CumSum x, first", "y = MatMul square, x", "y = Gather x, swapped"}) {
    Model model;
    model.Input("x", "float32[2,3]").Integers("across", {3, 2}).Integers("first", {0});
    model.Integers("swapped", {1, 0}).Initializer("square", Floats({2, 2}, {1, 1, 1, 1}));
    model.Node("by_row = Constant", {{"value", Floats({2, 1}, {1, 2})}}).Node(node).Output("y");
    EXPECT_EQ(model.Import().input().shape(), (Shape{2, 3})) << node;
  }
}

TEST(Layout, ImagesAreTransposedOnlyAtTheEnds) {
  Model model;
  model.Input("x", "float32[batch,4,6,6]").Initializer("w", Random({4, 4, 3, 3}, 1));
  model.Initializer("slope", Random({4, 1, 1}, 2)).Initializer("two", Floats({2}, {1, 2}));
  model.Initializer("scales", Floats({4}, {1, 1, 2, 2})).Integers("groups", {0, 2, -1});
  model.Integers("pads", {0, 0, 1, 1, 0, 0, 1, 1}).Integers("shuffled", {0, 8, 6, 6});
  model.Initializer("last", Random({8, 2, 2, 2}, 3));
  model.Node("a = Conv x, w")
      .Node("b = PRelu a, slope")
      .Node("c = Pad b, pads", {{"mode", "edge"}});
  model.Node("d = MaxPool c", {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}});
  model.Node("e = Resize d, -, scales").Node("f = Resize d, -, scales", {{"mode", "linear"}});
  model.Node("g = Concat e, f", {{"axis", 1}})
      .Node("gate = GlobalAveragePool g")
      .Node("h = Mul g, gate");
  // Group norm, as PyTorch exports it.
  model.Node("i = Reshape h, groups").Node("j = InstanceNormalization i, two, two");
  model.Node("k = Reshape j, shuffled").Node("l = Softmax k", {{"axis", 1}});
  model.Node("y = ConvTranspose l, last").Output("y");
  EXPECT_EQ(Count(model.Import(), "Transpose"), 2);
}

// As tf2onnx writes a Keras model.
TEST(Layout, ChannelsLastInputsAreNeverTransposed) {
  Model model;
  model.Input("x", "float32[batch,1,2,2]").Initializer("w", Floats({2, 2, 1, 1}, {1, 10, 0, 1}));
  model.Integers("flat", {-1, 4}).Node("a = Transpose x", {{"perm", Ints{0, 3, 1, 2}}});
  model.Node("b = Conv a, w").Node("c = Transpose b", {{"perm", Ints{0, 2, 3, 1}}});
  model.Node("y = Reshape c, flat").Output("y");
  EXPECT_EQ(Count(model.Import(), "Transpose"), 0);
  ExpectGives(model, Floats({1, 1, 2, 2}, {1, 2, 3, 4}), Floats({1, 4}, {21, 2, 43, 4}));
}

TEST(Layout, ASpelledOutLayerNormBecomesOneNode) {
  const auto spelled = [](int64_t axis) {
    Model model(11);
    model.Input("x", "float32[batch,2,2]").Initializer("two", Tensor::Scalar(2));
    model.Initializer("eps", Tensor::Scalar(9)).Initializer("scale", Floats({2}, {5, 10}));
    model.Initializer("bias", Floats({2}, {0, 1}))
        .Node("mean = ReduceMean x", {{"axes", Ints{axis}}});
    model.Node("d = Sub x, mean").Node("squares = Pow d, two");
    model.Node("variance = ReduceMean squares", {{"axes", Ints{axis}}});
    model.Node("shifted = Add variance, eps").Node("root = Sqrt shifted").Node("n = Div d, root");
    return model.Node("scaled = Mul n, scale").Node("y = Add scaled, bias").Output("y");
  };
  const Tensor x = Floats({1, 2, 2}, {0, 8, 8, 16});
  EXPECT_EQ(Count(spelled(-1).Import(), "LayerNorm"), 1);
  ExpectGives(spelled(-1), x, Floats({1, 2, 2}, {-4, 9, -4, 9}));
  EXPECT_EQ(Count(spelled(1).Import(), "LayerNorm"), 0);
  ExpectGives(spelled(1), x, Floats({1, 2, 2}, {-4, -7, 4, 9}));
}

}  // namespace
}  // namespace gr::testing
