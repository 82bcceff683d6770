#include "graphrun/ops/lbfgs.h"

#include "graphrun/ops/type_rules.h"

namespace gr {
namespace {

Types InferLbfgsStep(const OpContext& context) {
  const int64_t iterations = context.attrs().GetInt("iterations");
  if (iterations < 1 || iterations > 1'000'000)
    Fail("a step takes 1 to 1000000 iterations, not {}", iterations);
  ExpectRank(context.input(2), 1, "x");
  const int64_t size = context.input(2).shape[0];
  const TensorType scalar = {kFloat64, {}};
  const TensorType x = {kFloat64, {size}};
  const TensorType entry = {kFloat64, {2, size}};
  const Types taken = {
      scalar, scalar, x, x, {kFloat64, {kLbfgsNumbers}}, {kFloat64, {kLbfgsVectors, size}}};
  for (int i = 0; i < context.input_count(); ++i) {
    ExpectType(context.input(i), i < kLbfgsHistory ? taken[i] : entry, fmt::format("input {}", i));
  }
  return {x, taken[4], taken[5], entry, {kInt64, {}}, scalar};
}

const OpFamily kLbfgsOps({{
    .name = "LbfgsStep",
    .summary = "(rate, loss, x, gradient, state...) -> the next x to try, and the new state",
    .min_inputs = kLbfgsHistory + 1,
    .max_inputs = kAnyCount,
    .attrs = {{"iterations", int64_t{20}}, {"least_gradient", 1e-7}, {"least_change", 1e-9}},
    .infer = InferLbfgsStep,
    .flops =
        [](const OpContext& c) {
          return 8.0 * c.input_count() * static_cast<double>(c.input(2).shape.elements());
        },
}});

}  // namespace
}  // namespace gr
