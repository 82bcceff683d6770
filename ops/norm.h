// The passes over the data that layer norm and batch norm make, for floats. The channels are the
// last axis, and the rows all the others.
//
//   LayerNorm{epsilon: float}(x, scale, bias) -> (y, mean, factor)
//       For each row, factor = 1 / sqrt(variance + epsilon), with the biased variance, and
//       y = (x - mean) * factor * scale + bias. scale and bias are [channels]. mean and factor are
//       [rows..., 1].
//   LayerNormGrad(gradient, x, scale, mean, factor)
//       LayerNorm's gradient for x.
//   LayerNormGradScale(gradient, x, mean, factor)
//       [2, channels]: LayerNorm's gradients for the bias and for the scale.
//
//   ChannelMoments(x)
//       float64[2, channels]: the sums over the rows of x and of x². They are precise enough for
//       the variance of float32 values to follow from them, however large the mean.
//   Rescale(x, center, scale, bias)
//       (x - center) * scale + bias, where all three are [channels].
//   RescaleGradScale(gradient, x, center)
//       [2, channels]: the sums over the rows of gradient and of gradient * (x - center).
#pragma once

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

// Over the last axis. An absent scale is 1, and an absent bias 0.
Value LayerNorm(const Value& x, const Value& scale, const Value& bias, double epsilon = 1e-5);

// x is [batch, ..., channels]. Normalises each row's groups of consecutive channels over all the
// axes between; with a group for each channel, that is instance norm. scale and bias are
// [channels], or absent.
Value GroupNorm(const Value& x, int64_t groups, const Value& scale, const Value& bias,
                double epsilon = 1e-5);

}  // namespace gr
#pragma GCC visibility pop
