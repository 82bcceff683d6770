#include "graphrun/runtime/compiler/fusion/fused_attention.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "graphrun/ops/random_source.h"
#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

using Part = AttentionGeometry::Part;

std::span<const int64_t> OrderOf(const OpContext& context, int part) {
  const size_t rank = context.input(0).shape.size();
  return std::span(context.attrs().GetInts("orders")).subspan(part * rank, rank);
}

// [..., places, width] of q, k or v.
Shape ShapeInOrder(const OpContext& context, int part) {
  Shape shape;
  for (const int64_t axis : OrderOf(context, part))
    shape.push_back(context.input(part).shape[axis]);
  return shape;
}

Shape StoredShape(const OpContext& context, int part) {
  Shape in_order = ShapeInOrder(context, part == Part::kY ? Part::kQ : part % Part::kDq);
  if (part == Part::kY) in_order.back() = context.input(Part::kV).shape.back();
  Shape stored = in_order;
  for (int axis = 0; axis < stored.rank(); ++axis)
    stored[OrderOf(context, part)[axis]] = in_order[axis];
  return stored;
}

Shape ScoresShape(const OpContext& context) {
  Shape scores = ShapeInOrder(context, Part::kQ);
  scores.back() = ShapeInOrder(context, Part::kK).end()[-2];
  return scores;
}

void ExpectOrders(const OpContext& context, int parts) {
  const int rank = context.input(0).shape.rank();
  if (rank < 2 || std::ssize(context.attrs().GetInts("orders")) != parts * rank) {
    Fail("it needs {} orders of at least 2 axes", parts);
  }
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  for (int part = 0; part < parts; ++part) {
    const auto order = OrderOf(context, part);
    if (!std::ranges::is_permutation(order, axes) || order.back() != rank - 1) {
      Fail("each order must name every axis, and leave the last where it is");
    }
  }
}

// Returns the number of the inputs before the gradient.
int ExpectAttention(const OpContext& context, int parts) {
  ExpectOrders(context, parts);
  for (const Part part : {Part::kQ, Part::kK, Part::kV}) {
    const auto& [dtype, shape] = context.input(part);
    if (dtype != kFloat32 || shape.rank() != context.input(0).shape.rank() ||
        std::ranges::min(shape) < 1) {
      Fail("q, k and v must be float32 of one rank, and not empty");
    }
  }
  const Shape scores = ScoresShape(context);
  scores.elements();  // Throws if too large, although it is no output of the node.
  for (const Part part : {Part::kK, Part::kV}) {
    Shape expected = scores;
    expected.end()[-2] = scores.back();
    expected.back() = context.input(part == Part::kK ? Part::kQ : part).shape.back();
    if (ShapeInOrder(context, part) != expected) Fail("the shapes of q, k and v do not fit");
  }

  int next = 3;
  const auto take = [&](int count) {
    if ((next += count) > context.input_count()) Fail("it has too few inputs");
    return next - count;
  };
  for (const int64_t kind : context.attrs().GetInts("steps")) {
    if (kind < 0 || kind > static_cast<int>(ScoreStep::kFillWhere))
      Fail("there is no step {}", kind);
    const auto step = static_cast<ScoreStep>(kind);
    const int first = take(OperandCount(step));
    for (int i = first; i < next; ++i) ExpectBroadcastsTo(context.input(i).shape, scores);
    const TensorType& number = context.input(next - 1);
    if (number.dtype != kFloat32 || (step != ScoreStep::kAdd && number.shape.elements() != 1) ||
        (first != next - 1 && context.input(first).dtype != kBool)) {
      Fail("the operands of the step {} have the wrong types", kind);
    }
  }
  const double rate = context.attrs().GetFloat("rate");
  const int64_t axis = context.attrs().GetInt("batch_axis");
  if (!(rate >= 0 && rate < 1) || axis < -1 || axis >= scores.rank() - 1) {
    Fail("the rate must be in [0, 1), and the batch axis not the keys'");
  }
  if (rate > 0) ExpectRandomSource(context, take(2), scores);
  return next;
}

Types InferAttention(const OpContext& context) {
  if (ExpectAttention(context, Part::kY + 1) != context.input_count())
    Fail("it has too many inputs");
  return {{kFloat32, StoredShape(context, Part::kY)}};
}

Types InferAttentionGrad(const OpContext& context) {
  const int last = ExpectAttention(context, Part::kDv + 1);
  if (last + 1 != context.input_count()) Fail("it needs one gradient after its operands");
  ExpectType(context.input(last), {kFloat32, StoredShape(context, Part::kY)}, "the gradient");
  Types types;
  for (const Part part : {Part::kDq, Part::kDk, Part::kDv}) {
    types.push_back({kFloat32, StoredShape(context, part)});
  }
  if (context.attrs().GetBool("gives_scores")) types.push_back({kFloat32, ScoresShape(context)});
  return types;
}

// `products` counts those of q's width together with those of v's.
OpDef AttentionOp(OpDef op, double products) {
  op.min_inputs = 3;
  op.max_inputs = kAnyCount;
  op.attrs = {{"orders", Ints{}, kRequired}, {"steps", Ints{}},          {"guarded", false},
              {"gives_scores", false},       {"bfloat16", false},        {"rate", 0.0},
              {"stream", int64_t{0}},        {"batch_axis", int64_t{-1}}};
  op.flops = [products](const OpContext& context) {
    const int64_t widths =
        context.input(Part::kQ).shape.back() + context.input(Part::kV).shape.back();
    return products * static_cast<double>(ScoresShape(context).elements()) *
           static_cast<double>(widths);
  };
  op.belongs_in = OpDef::BelongsIn::kPlans;
  op.gpu = OpDef::Gpu::kFloat32;
  return op;
}

const OpFamily kAttentionOps({
    AttentionOp({.name = "FusedAttention",
                 .summary = "(q, k, v, ...) -> Dropout(Softmax(q k', scaled and masked)) v",
                 .infer = InferAttention},
                2),
    AttentionOp({.name = "FusedAttentionGrad",
                 .summary = "(q, k, v, ..., gradient) -> FusedAttention's gradients",
                 .infer = InferAttentionGrad},
                4),
});

}  // namespace

AttentionGeometry AttentionGeometryOf(const OpContext& context) {
  AttentionGeometry geometry = {ScoresShape(context), context.input(Part::kQ).shape.back(),
                                context.input(Part::kV).shape.back()};
  const int rank = geometry.scores.rank();
  for (int part = 0; part * rank < std::ssize(context.attrs().GetInts("orders")); ++part) {
    const Shape stored = StoredShape(context, part);
    Ints strides(rank, 1);
    for (int axis = rank - 2; axis >= 0; --axis)
      strides[axis] = strides[axis + 1] * stored[axis + 1];
    Ints& in_order = geometry.strides.emplace_back();
    for (const int64_t axis : OrderOf(context, part).first(rank - 1))
      in_order.push_back(strides[axis]);
  }
  return geometry;
}

}  // namespace gr
