// Stand-ins that read the arguments meant for cuBLAS and cuDNN as those libraries document them.
#include <cblas.h>

#include <stdexcept>
#include <vector>

#include "graphrun/runtime/cuda/kernels/libraries.h"
#include "graphrun/runtime/cuda/kernels/threads.h"

namespace gr::cuda {
namespace {

void ExpectAligned(const KernelArgs& args) {
  for (const void* operand : {args.inputs[0], args.inputs[1], args.outputs[0]}) {
    if (!IsAligned(operand, 16)) throw std::logic_error("a library got a misaligned operand");
  }
}

// A copy of the elements, as doubles.
Tensor Widened(const void* data, DType dtype, int64_t elements) {
  return Tensor::View({dtype, {elements}}, data).ConvertedTo(kFloat64).Clone();
}

void Store(const Tensor& values, DType dtype, void* to) {
  Tensor result = Tensor::View({dtype, {values.elements()}}, to);
  for (int64_t i = 0; i < values.elements(); ++i) result.Set(i, values.At(i));
}

// Calls visit(x, w, y) with the three offsets of every term of the cross-correlation.
template <typename Visit>
void ForEachTerm(const DnnCall& call, const Visit& visit) {
  const auto offset = [](const DnnCall::Layout& layout, const std::array<int64_t, 4>& at) {
    const auto& strides = layout.strides;
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
  };
  const auto [images, filters, rows, columns] = call.y.sizes;
  const auto [unused, channels, taps_down, taps_across] = call.w.sizes;
  const int64_t filters_per_group = filters / (call.x.sizes[1] / channels);
  for (int64_t pixel = 0; pixel < images * rows * columns; ++pixel) {
    const int64_t n = pixel / (rows * columns);
    const int64_t p = pixel / columns % rows;
    const int64_t q = pixel % columns;
    for (int64_t tap = 0; tap < taps_down * taps_across; ++tap) {
      const int64_t r = tap / taps_across;
      const int64_t s = tap % taps_across;
      const int64_t h = p * call.strides[0] - call.pads_before[0] + r * call.dilations[0];
      const int64_t w = q * call.strides[1] - call.pads_before[1] + s * call.dilations[1];
      if (h < 0 || h >= call.x.sizes[2] || w < 0 || w >= call.x.sizes[3]) continue;
      for (int64_t k = 0; k < filters; ++k) {
        for (int64_t c = 0; c < channels; ++c) {
          visit(offset(call.x, {n, k / filters_per_group * channels + c, h, w}),
                offset(call.w, {k, c, r, s}), offset(call.y, {n, k, p, q}));
        }
      }
    }
  }
}

}  // namespace

Kernel MakeBlasProduct(const GemmCall& call, Device& /*device*/) {
  return {[=](const KernelArgs& args) {
    ExpectAligned(args);
    const auto read = [&](const void* data, const GemmCall::Matrices& of) {
      return Widened(data, of.dtype, (call.count - 1) * of.stride + of.rows * of.columns);
    };
    const Tensor a = read(args.inputs[1], call.a);
    const Tensor b = read(args.inputs[0], call.b);
    const auto m = static_cast<int>(call.c.rows);
    const auto k = static_cast<int>(call.transpose_a ? call.a.rows : call.a.columns);
    if ((call.transpose_a ? call.a.columns : call.a.rows) != m ||
        (call.transpose_b ? call.b.columns : call.b.rows) != k ||
        (call.transpose_b ? call.b.rows : call.b.columns) != call.c.columns)
      throw std::logic_error("cuBLAS got matrices that do not fit");
    Tensor c(kFloat64, {call.count * call.c.stride});
    for (int64_t i = 0; call.adds_bias && i < c.elements(); ++i)
      c.Set(i, args.input<float>(2)[i % m]);
    for (int i = 0; i < call.count; ++i) {
      cblas_dgemm(CblasColMajor, call.transpose_a ? CblasTrans : CblasNoTrans,
                  call.transpose_b ? CblasTrans : CblasNoTrans, m, static_cast<int>(call.c.columns),
                  k, 1, a.data<double>() + i * call.a.stride, static_cast<int>(call.a.rows),
                  b.data<double>() + i * call.b.stride, static_cast<int>(call.b.rows), 1,
                  c.data<double>() + i * call.c.stride, m);
    }
    Store(c, call.c.dtype, args.outputs[0]);
  }};
}

Kernel MakeDnnConv(const DnnCall& call, Device& /*device*/) {
  return {[=](const KernelArgs& args) {
    ExpectAligned(args);
    const bool forward = call.pass == ConvPass::kForward;
    const bool of_input = call.pass == ConvPass::kGradInput;
    const DType dtype = call.precision == Precision::kBfloat16 ? kBFloat16 : kFloat32;
    const Tensor first = Widened(args.inputs[0], dtype, (of_input ? call.y : call.x).elements());
    const Tensor second =
        Widened(args.inputs[1], dtype, (forward || of_input ? call.w : call.y).elements());
    Tensor result(kFloat64, {(forward ? call.y : of_input ? call.x : call.w).elements()});
    const auto* a = first.data<double>();
    const auto* b = second.data<double>();
    auto* sums = result.data<double>();
    ForEachTerm(call, [&](int64_t x, int64_t w, int64_t y) {
      if (forward) {
        sums[y] += a[x] * b[w];
      } else if (of_input) {
        sums[x] += a[y] * b[w];
      } else {
        sums[w] += a[x] * b[y];
      }
    });
    Store(result, dtype, args.outputs[0]);
  }};
}

}  // namespace gr::cuda
