// What the node cases leave out: old opsets, Resize and the operators that only exporters need.
// The expected values are worked out from the operators' specifications.
#include <cmath>

#include "tests/onnx/models.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

Tensor Longs(const Shape& shape, const Ints& values) { return Tensor::Of(shape, values); }

// One node on x. Each further input is the initialiser of its name.
Tensor Apply(int opset, const std::string& node, const std::vector<Attribute>& attributes,
             const Tensor& x, const TensorMap& others = {}) {
  Model model(opset);
  model.Input("x", ToString(x.type())).Node("y = " + node, attributes).Output("y");
  for (const auto& [name, value] : others) model.Initializer(name, value);
  return model.Run({{"x", x}});
}

const Tensor kTwoByThree = Floats({2, 3}, {1, 2, 3, 4, 5, 6});

TEST(OldOpsets, TakeSettingsAsAttributes) {
  EXPECT_TRUE(
      Close(Apply(9, "Slice x", {{"starts", Ints{1}}, {"ends", Ints{99}}, {"axes", Ints{1}}},
                  kTwoByThree),
            Floats({2, 2}, {2, 3, 5, 6})));
  EXPECT_TRUE(Close(Apply(10, "Pad x", {{"pads", Ints{0, 1, 0, -2}}, {"value", 9.0}}, kTwoByThree),
                    Floats({2, 2}, {9, 1, 9, 4})));
  EXPECT_TRUE(Close(Apply(9, "Clip x", {{"min", 2.0}, {"max", 4.5}}, kTwoByThree),
                    Floats({2, 3}, {2, 2, 3, 4, 4.5, 4.5})));
  EXPECT_TRUE(Close(Apply(11, "ReduceSum x", {{"axes", Ints{-1}}, {"keepdims", 0}}, kTwoByThree),
                    Floats({2}, {6, 15})));
  EXPECT_EQ(Apply(11, "Unsqueeze x", {{"axes", Ints{-1, 0}}}, kTwoByThree).shape(),
            (Shape{1, 2, 3, 1}));
  EXPECT_EQ(Apply(9, "Squeeze x", {}, kTwoByThree.Reshaped({1, 6, 1})).shape(), Shape{6});

  Model split(11);
  split.Input("x", "float32[2,3]").Node("a, b = Split x", {{"axis", 1}, {"split", Ints{2, 1}}});
  EXPECT_TRUE(Close(split.Output("b").Run({{"x", kTwoByThree}}), Floats({2, 1}, {3, 6})));
}

TEST(OldOpsets, SoftmaxSpansAllLaterAxesBeforeOpset13) {
  const Tensor x(kFloat32, {1, 2, 2});
  EXPECT_TRUE(Close(Apply(12, "Softmax x", {}, x), Floats({1, 2, 2}, {0.25, 0.25, 0.25, 0.25})));
  EXPECT_TRUE(Close(Apply(13, "Softmax x", {{"axis", 1}}, x), Floats({1, 2, 2}, {.5, .5, .5, .5})));
}

TEST(OldOpsets, OneHotCountsFromTheEndSinceOpset11) {
  const TensorMap others = {{"depth", Tensor::Scalar(2.9)}, {"values", Floats({2}, {-1, 5})}};
  const Tensor x = Longs({2}, {-1, 0});
  EXPECT_TRUE(
      Close(Apply(9, "OneHot x, depth, values", {}, x, others), Floats({2, 2}, {-1, -1, 5, -1})));
  EXPECT_TRUE(
      Close(Apply(11, "OneHot x, depth, values", {}, x, others), Floats({2, 2}, {-1, 5, 5, -1})));
}

TEST(OldOpsets, GroupNormScalesWholeGroupsInOpset18) {
  const TensorMap others = {{"scale", Floats({2}, {2, 3})}, {"bias", Floats({2}, {0, 10})}};
  const Tensor y = Apply(18, "GroupNormalization x, scale, bias", {{"num_groups", 2}},
                         Floats({1, 4, 1}, {0, 20, 50, 10}), others);
  EXPECT_TRUE(Close(y, Floats({1, 4, 1}, {-2, 2, 13, 7})));
}

TEST(OldOpsets, DropoutsMaskHasTheInputsTypeInOpset9) {
  for (const int opset : {9, 10}) {
    Model model(opset);
    model.Input("x", "float32[2,3]").Node("y, mask = Dropout x").Output("mask");
    const Tensor mask = model.Run({{"x", kTwoByThree}});
    EXPECT_EQ(mask.dtype(), opset == 9 ? kFloat32 : kBool);
    EXPECT_EQ(mask.ToDoubles(), std::vector<double>(6, 1));
  }
}

TEST(NewOpsets, GemmTakesLeadingAxesAndLeavesOutCAtBetaZero) {
  const TensorMap others = {{"b", Floats({3, 1}, {1, 1, 1})}, {"c", Floats({1}, {NAN})}};
  EXPECT_TRUE(
      Close(Apply(29, "Gemm x, b, c", {{"beta", 0.0}}, kTwoByThree.Reshaped({2, 1, 3}), others),
            Floats({2, 1, 1}, {6, 15})));
}

TEST(NewOpsets, AReductionOverNoAxesStillSquares) {
  EXPECT_TRUE(Close(Apply(18, "ReduceSumSquare x", {{"noop_with_empty_axes", 1}}, kTwoByThree),
                    Floats({2, 3}, {1, 4, 9, 16, 25, 36})));
}

TEST(Integers, StayExactBeyondFloat64) {
  constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
  EXPECT_EQ(Apply(21, "MatMul x, b", {}, Longs({1, 2}, {kLarge, 2}), {{"b", Longs({2}, {1, 3})}}),
            Longs({1}, {kLarge + 6}));
  EXPECT_EQ(Apply(21, "Pow x, b", {}, Longs({3}, {3, -1, 2}), {{"b", Longs({3}, {39, 101, -1})}}),
            Longs({3}, {4052555153018976267, -1, 0}));
}

TEST(Indexing, GatherNDPicksByTuples) {
  EXPECT_TRUE(
      Close(Apply(13, "GatherND x, i", {}, kTwoByThree, {{"i", Longs({2, 2}, {1, -1, 0, 1})}}),
            Floats({2}, {6, 2})));
  EXPECT_TRUE(Close(
      Apply(13, "GatherND x, i", {{"batch_dims", 1}}, kTwoByThree, {{"i", Longs({2, 1}, {2, 0})}}),
      Floats({2}, {3, 4})));
  // Counted through the flat tensor, this index would be in range.
  EXPECT_TRUE(Refuses(
      [] {
        Apply(13, "GatherND x, i", {}, kTwoByThree, {{"i", Longs({2}, {0, 4})}});
      },
      {"4"}));
}

TEST(Indexing, ASequenceHoldsThePartsOfASplit) {
  Model model;
  model.Input("x", "float32[batch,3]").Initializer("each", Longs({}, {2}));
  model.Initializer("last", Longs({}, {-1})).Node("parts = SplitToSequence x, each", {{"axis", 1}});
  model.Node("y = SequenceAt parts, last").Output("y");
  EXPECT_TRUE(Close(model.Run({{"x", kTwoByThree}}), Floats({2, 1}, {3, 6})));
}

TEST(ConvTranspose, SamePaddingGivesSizeTimesStrideEvenForASmallWindow) {
  const Tensor y =
      Apply(22, "ConvTranspose x, w", {{"auto_pad", "SAME_UPPER"}, {"strides", Ints{2}}},
            Floats({1, 1, 2}, {1, 2}), {{"w", Floats({1, 1, 1}, {3})}});
  EXPECT_TRUE(Close(y, Floats({1, 1, 4}, {3, 0, 6, 0})));
}

// The cells 0, 10, 20 and 30, so that a linear result is ten times its coordinate.
std::vector<double> Resized(const char* mode, const char* coordinates, int64_t size,
                            const char* rounding = "round_prefer_floor") {
  const std::vector<Attribute> attributes = {{"mode", mode},
                                             {"coordinate_transformation_mode", coordinates},
                                             {"nearest_mode", rounding},
                                             {"extrapolation_value", -1.0},
                                             {"axes", Ints{-1}}};
  const TensorMap others = {{"roi", Floats({2}, {0.5, 1.5})}, {"size", Longs({1}, {size})}};
  const Tensor x = Floats({1, 4}, {0, 10, 20, 30});
  const Tensor fixed = Apply(19, "Resize x, roi, -, size", attributes, x, others);

  Model free(19);
  free.Input("x", "float32[batch,?]").Node("y = Resize x, roi, -, size", attributes).Output("y");
  for (const auto& [name, value] : others) free.Initializer(name, value);
  EXPECT_EQ(free.Run({{"x", x}}), fixed);
  return fixed.ToDoubles();
}

using Doubles = std::vector<double>;

TEST(Resize, Linear) {
  EXPECT_EQ(Resized("linear", "half_pixel", 8), (Doubles{0, 2.5, 7.5, 12.5, 17.5, 22.5, 27.5, 30}));
  EXPECT_EQ(Resized("linear", "half_pixel", 1), Doubles{15});
  EXPECT_EQ(Resized("linear", "pytorch_half_pixel", 1), Doubles{0});
  EXPECT_EQ(Resized("linear", "asymmetric", 8), (Doubles{0, 5, 10, 15, 20, 25, 30, 30}));
  EXPECT_EQ(Resized("linear", "align_corners", 3), (Doubles{0, 15, 30}));
  EXPECT_EQ(Resized("linear", "tf_crop_and_resize", 3), (Doubles{15, 30, -1}));
}

TEST(Resize, Nearest) {
  EXPECT_EQ(Resized("nearest", "half_pixel", 8), (Doubles{0, 0, 10, 10, 20, 20, 30, 30}));
  EXPECT_EQ(Resized("nearest", "half_pixel", 2), (Doubles{0, 20}));
  EXPECT_EQ(Resized("nearest", "half_pixel", 2, "round_prefer_ceil"), (Doubles{10, 30}));
  EXPECT_EQ(Resized("nearest", "asymmetric", 3, "floor"), (Doubles{0, 10, 20}));
  EXPECT_EQ(Resized("nearest", "asymmetric", 3, "ceil"), (Doubles{0, 20, 30}));
  EXPECT_EQ(Resized("nearest", "tf_half_pixel_for_nn", 3, "floor"), (Doubles{0, 20, 30}));
}

TEST(Resize, ByScalesInOldOpsets) {
  EXPECT_TRUE(Close(Apply(9, "Upsample x, s", {}, kTwoByThree, {{"s", Floats({2}, {1, 1.4})}}),
                    Floats({2, 4}, {1, 1, 2, 3, 4, 4, 5, 6})));
  EXPECT_TRUE(Close(
      Apply(10, "Resize x, s", {{"mode", "linear"}}, kTwoByThree, {{"s", Floats({2}, {2, 0.5})}}),
      Floats({4, 1}, {1, 2.5, 4, 4})));
}

TEST(Resize, KeepsTheAspectRatio) {
  const auto shape = [](const char* policy) {
    return Apply(18, "Resize x, -, -, sizes", {{"keep_aspect_ratio_policy", policy}}, kTwoByThree,
                 {{"sizes", Longs({2}, {6, 6})}})
        .shape();
  };
  EXPECT_EQ(shape("not_larger"), (Shape{4, 6}));
  EXPECT_EQ(shape("not_smaller"), (Shape{6, 9}));
}

TEST(Functions, AreWrittenOutWithTheirAttributes) {
  Model model;
  onnx_proto::FunctionProto& function = *model.proto.add_functions();
  function.set_name("Leak");
  function.set_domain("own");
  function.add_input("x");
  function.add_output("y");
  *function.add_node() = MakeNode("t = Neg x");
  *function.add_node() = MakeNode("y = LeakyRelu t", {{"alpha", 0.0}});
  function.mutable_node(1)->mutable_attribute(0)->set_ref_attr_name("slope");
  // The default, in field 11, which is newer than the schema here.
  const std::string fallback = Attribute("slope", 0.25).proto.SerializeAsString();
  *function.mutable_unknown_fields() =
      std::string{11 << 3 | 2, static_cast<char>(fallback.size())} + fallback;

  model.Input("x", "float32[2]")
      .Node("t = Leak x", {{"slope", 0.5}})
      .Node("y = Leak t")
      .Output("y");
  for (auto& node : *model.proto.mutable_graph()->mutable_node()) node.set_domain("own");
  EXPECT_TRUE(Close(model.Run({{"x", Floats({2}, {8, -8})}}), Floats({2}, {4, -2})));
}

}  // namespace
}  // namespace gr::testing
