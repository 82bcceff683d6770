// The ops of norm.h.
#include <cmath>

#include "tests/ops/reference/array.h"

namespace gr::testing::reference {
namespace {

// Calls visit(place, row, channel) for each element.
void ForEachElement(const Array& x, const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  const int64_t channels = x.shape.back();
  for (int64_t i = 0; i < x.size(); ++i) visit(i, i / channels, i % channels);
}

// [rows..., 1]: the mean of term(place, row, channel) over each row.
Array RowMeans(const Array& x, const std::function<Number(int64_t, int64_t, int64_t)>& term) {
  Shape shape = x.shape;
  shape.back() = 1;
  Array means(x.dtype, shape);
  ForEachElement(x, [&](int64_t i, int64_t r, int64_t c) { means.values[r] += term(i, r, c); });
  for (Number& mean : means.values) mean /= x.shape.back();
  return means;
}

// [2, channels]: the sums over the rows of `x`, and of x times other(place, row, channel).
Arrays ChannelSums(DType dtype, const Array& x,
                   const std::function<Number(int64_t, int64_t, int64_t)>& other) {
  Array sums(dtype, {2, x.shape.back()});
  ForEachElement(x, [&](int64_t i, int64_t r, int64_t c) {
    sums.values[c] += x.values[i];
    sums.values[x.shape.back() + c] += x.values[i] * other(i, r, c);
  });
  return {sums};
}

Arrays LayerNorm(const Attrs& attrs, const Arrays& in) {
  const Array& x = in[0];
  const Array mean = RowMeans(x, [&](int64_t i, int64_t, int64_t) { return x.values[i]; });
  Array factor = RowMeans(
      x, [&](int64_t i, int64_t r, int64_t) { return std::pow(x.values[i] - mean.values[r], 2); });
  for (Number& value : factor.values) value = 1 / std::sqrt(value + attrs.GetFloat("epsilon"));
  Array y = x;
  ForEachElement(x, [&](int64_t i, int64_t r, int64_t c) {
    const Number normal = (x.values[i] - mean.values[r]) * factor.values[r];
    y.values[i] = normal * in[1].values[c] + in[2].values[c];
  });
  return {y, mean, factor};
}

// The chain rule, through x itself, the mean and the variance.
Arrays LayerNormGrad(const Attrs& /*attrs*/, const Arrays& in) {
  const auto slope = [&](int64_t i, int64_t r, int64_t c) {
    return in[0].values[i] * in[2].values[c] * in[4].values[r];
  };
  const auto centered = [&](int64_t i, int64_t r) { return in[1].values[i] - in[3].values[r]; };
  const Array by_mean = RowMeans(in[0], slope);
  const Array by_variance = RowMeans(in[0], [&](int64_t i, int64_t r, int64_t c) {
    return slope(i, r, c) * centered(i, r) * std::pow(in[4].values[r], 2);
  });
  Array dx = in[0];
  ForEachElement(dx, [&](int64_t i, int64_t r, int64_t c) {
    dx.values[i] = slope(i, r, c) - by_mean.values[r] - by_variance.values[r] * centered(i, r);
  });
  return {dx};
}

}  // namespace

void AddNorms(Formulas& formulas) {
  formulas["LayerNorm"] = LayerNorm;
  formulas["LayerNormGrad"] = LayerNormGrad;
  formulas["LayerNormGradScale"] = [](const Attrs&, const Arrays& in) {
    return ChannelSums(in[0].dtype, in[0], [&](int64_t i, int64_t r, int64_t) {
      return (in[1].values[i] - in[2].values[r]) * in[3].values[r];
    });
  };
  formulas["ChannelMoments"] = [](const Attrs&, const Arrays& in) {
    return ChannelSums(kFloat64, in[0],
                       [&](int64_t i, int64_t, int64_t) { return in[0].values[i]; });
  };
  formulas["Rescale"] = [](const Attrs&, const Arrays& in) {
    const Array scaled = Elementwise("Mul", {Elementwise("Sub", {in[0], in[1]}), in[2]});
    return Arrays{Elementwise("Add", {scaled, in[3]})};
  };
  formulas["RescaleGradScale"] = [](const Attrs&, const Arrays& in) {
    return ChannelSums(in[0].dtype, in[0], [&](int64_t i, int64_t, int64_t c) {
      return in[1].values[i] - in[2].values[c];
    });
  };
}

}  // namespace gr::testing::reference
