// Analog tiles. A rounding error next to a level's edge would move a result by a whole step. So the
// large cases either do not round, or have sums that are exact.
#include "tests/ops/cases/table.h"

namespace gr::testing {
namespace {

const Attrs kNoRounding = {{"inp_res", 0.0}, {"out_res", -1.0}};
const Attrs kExactLevels = {{"inp_res", 16.0},
                            {"out_res", 1.0 / 64},
                            {"out_bound", 4.0},
                            {"out_noise", 0.0},
                            {"max_bm_res", 0.5}};

Attrs Plus(Attrs attrs, const Attrs& more) {
  for (const auto& [name, value] : more.entries()) attrs.Set(name, value);
  return attrs;
}

Attrs Tiles(int64_t inputs, int64_t outputs) {
  return {{"max_input_size", inputs}, {"max_output_size", outputs}};
}

OpCase Product(const Attrs& settings, const CaseInput& x, const CaseInput& kernel,
               int64_t parts = 1, const Numbers& scales = {1}) {
  const Attrs source = {{"stream", int64_t{0xC00003}}, {"batch_axis", int64_t{0}}};
  return Rough({"AnalogMatMul",
                Plus(source, settings),
                {x, kernel, Listed(x.type.dtype, {parts, kernel.type.shape[1]}, scales),
                 Listed(kInt64, {2}, {-0x123456789ABCDEFL, 0xF0000007L}), One(kInt64, 41)},
                Tolerance::kOfTensor});
}

void AddSettings(Cases& cases, DType dtype) {
  const CaseInput x = With(Any(dtype, {4, 3}), {{3, 0}, {4, 0}, {5, 0}});
  const CaseInput large = Between(dtype, {3, 11}, -90, 90);
  const std::vector<Attrs> variants = {
      {},
      {{"is_perfect", true}, {"out_scale", 0.5}},
      {{"noise_management", false}},
      {{"nm_thres", 0.5}, {"out_scale", 3.0}},
      {{"inp_noise", 0.1}},
      {{"bound_management", false}},
      {{"max_bm_factor", int64_t{2}}},
      {{"noise_management", false}, {"inp_bound", 0.5}, {"inp_res", 30.0}},
      {{"noise_management", false}, {"inp_bound", 0.0}, {"out_bound", 0.0}}};
  for (const Attrs& settings : variants) {
    cases.push_back(Product(settings, x, Any(dtype, {3, 11})));
    cases.push_back(Product(settings, x, large));
  }
  // NaN spoils its own line, even among zeros, and no other.
  const CaseInput zeros = Listed(dtype, {4, 19}, {0});
  cases.push_back(Product(kExactLevels, With(zeros, {{2, kNan}, {37, kNan}, {40, kInf}, {60, 1}}),
                          Coarse(dtype, {19, 18})));
  cases.push_back(Product({}, Any(dtype, {0, 3}), large));
}

void AddSizes(Cases& cases, DType dtype) {
  const Numbers scales = {1, 0.5, 2};
  // Ties, and lines that need several attempts.
  cases.push_back(Product(Plus(kExactLevels, Tiles(40, 50)), Coarse(dtype, {7, 101}),
                          Coarse(dtype, {101, 99}), 3, scales));
  const Attrs noisy = Plus(kNoRounding, {{"inp_noise", 0.02}});
  cases.push_back(
      Product(Plus(noisy, Tiles(0, 0)), Any(dtype, {3, 261}), Any(dtype, {261, 135}), 1, scales));
  cases.push_back(Product(Plus(noisy, Tiles(1, 1)), Any(dtype, {2, 3}), Any(dtype, {3, 2}), 3));
  for (const int64_t axis : {-1, 0, 1}) {
    cases.push_back(Product(Plus(Plus(noisy, Tiles(4, 4)), {{"batch_axis", axis}}),
                            Any(dtype, {2, 3, 5}), Any(dtype, {5, 6}), 2, scales));
  }
}

}  // namespace

void AddAnalogCases(Cases& cases) {
  for (const DType dtype : kFloats) {
    AddSettings(cases, dtype);
    AddSizes(cases, dtype);
  }
  // More lines than one piece takes.
  cases.push_back(Product(Plus(kNoRounding, Tiles(20, 0)), Any(kFloat32, {131, 37}),
                          Between(kFloat32, {37, 17}, -5, 5), 2));
  // Without rounding, noise and saturation, the gradient that passes straight through is the true
  // one.
  for (const double bound : {0.0, 100.0}) {
    const Attrs smooth = Plus(kNoRounding, {{"out_noise", 0.0}, {"out_bound", bound}});
    for (const int64_t parts : {1, 2}) {
      cases.push_back(Product(Plus(smooth, Tiles(5 / parts + 1, 3)), Any(kFloat64, {2, 3, 5}),
                              Any(kFloat64, {5, 4}), parts, {0.5, 2}));
      cases.back().smooth = true;
    }
  }
}

}  // namespace gr::testing
