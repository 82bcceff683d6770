#include "graphrun/runtime/cuda/kernels/libraries.h"

namespace gr::cuda {
namespace {

DnnCall::Layout ChannelsLast(int64_t outer, int64_t channels, int64_t height, int64_t width) {
  return {{outer, channels, height, width},
          {height * width * channels, 1, width * channels, channels}};
}

}  // namespace

GemmCall GemmCallOf(const ProductBatch& batch, DType dtype, Precision precision, bool adds_bias) {
  const auto [m, k, n, transpose_a, transpose_b] = batch.each;
  const DType operands = precision == Precision::kBfloat16 ? kBFloat16 : dtype;
  return {.tf32 = precision == Precision::kTf32,
          .transpose_a = transpose_b,
          .transpose_b = transpose_a,
          .adds_bias = adds_bias,
          .count = static_cast<int>(batch.count),
          .a = {operands, transpose_b ? k : n, transpose_b ? n : k, batch.shares_b ? 0 : k * n},
          .b = {operands, transpose_a ? m : k, transpose_a ? k : m, batch.shares_a ? 0 : m * k},
          .c = {dtype, n, m, m * n}};
}

DnnCall DnnCallOf(const WindowGeometry& geometry, int64_t groups, ConvPass pass,
                  Precision precision, bool transforms) {
  const auto& [batch, in_channels, out_channels, height, width] = geometry;
  return {.pass = pass,
          .precision = precision,
          .transforms = transforms,
          .x = ChannelsLast(batch, in_channels, height.in, width.in),
          .w = ChannelsLast(out_channels, in_channels / groups, height.taps, width.taps),
          .y = ChannelsLast(batch, out_channels, height.out, width.out),
          .pads_before = {height.pad_before, width.pad_before},
          .pads_after = {height.pad_after, width.pad_after},
          .strides = {height.stride, width.stride},
          .dilations = {height.dilation, width.dilation}};
}

}  // namespace gr::cuda
