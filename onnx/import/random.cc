// The operators that draw random numbers. Their `seed` is ignored: the run's decides.
#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

// Numbers in the shape of `like`, drawn in at least float32. Cut into its parts, `like` has the
// batch as an axis, so that the draws do not depend on the towers.
Array Draws(const Array& like, DType dtype, Value (*draw)(const Value&)) {
  const Frame frame({like});
  return frame.Result(
      draw(SizedZeros(like.graph(), frame.sizes({}), dtype == kFloat64 ? kFloat64 : kFloat32)));
}

Array ZerosOf(const Call& call, const Sizes& sizes) {
  return {SizedZeros(call.graph(), sizes), sizes};
}

Operator Source(std::string_view name, std::string_view attributes) {
  const bool is_like = name.ends_with("Like");
  const auto convert = [=](Call& call) -> Binding {
    const DType dtype = call.Type("dtype", is_like ? call.binding(0).declared_dtype() : kFloat32);
    const Array like =
        is_like ? call.input() : ZerosOf(call, KnownSizes(Shape(call.IntList("shape"))));
    const bool is_normal = name.starts_with("RandomNormal");
    const Array draws = Draws(like, dtype, is_normal ? RandomNormalLike : RandomUniformLike);
    const double start = call.Float(is_normal ? "mean" : "low", 0);
    const double scale = is_normal ? call.Float("scale", 1) : call.Float("high", 1) - start;
    return draws.With(Cast(draws.stored() * scale + start, dtype));
  };
  return {
      .name = name, .convert = convert, .min_inputs = is_like ? 1 : 0, .attributes = attributes};
}

Binding ConvertBernoulli(Call& call) {
  const Array& p = call.input();
  const Array holds = Combine({Draws(p, p.dtype(), RandomUniformLike), p},
                              [](const Values& v) { return v[0] < v[1]; });
  return CastTo(holds, call.Type("dtype", call.binding(0).declared_dtype()));
}

// The largest of the logits plus Gumbel noise.
Binding ConvertMultinomial(Call& call) {
  const Array& logits = call.input();
  if (logits.rank() != 2) Fail("expected [batch, classes], but got {}", ToString(logits.sizes()));
  const Sizes sizes = {logits.size(0), call.Int("sample_size", 1), logits.size(1)};
  const Array draws = Draws(ZerosOf(call, sizes), logits.dtype(), RandomUniformLike);
  const Array noisy = Unsqueezed(logits, 1) - draws.With(Log(-Log(draws.stored())));
  return Array(Cast(ArgMax(noisy.Plain()), call.Type("dtype", kInt32)), {sizes[0], sizes[1]});
}

}  // namespace

std::vector<Operator> RandomOperators() {
  std::vector<Operator> all = {
      Source("RandomNormal", "dtype mean scale seed shape"),
      Source("RandomNormalLike", "dtype mean scale seed"),
      Source("RandomUniform", "dtype high low seed shape"),
      Source("RandomUniformLike", "dtype high low seed"),
      {"Bernoulli", ConvertBernoulli, 1, 1, 1, "dtype seed"},
      {"Multinomial", ConvertMultinomial, 1, 1, 1, "dtype sample_size seed"},
  };
  for (Operator& op : all) op.is_random = true;
  return all;
}

}  // namespace gr::onnx_import
