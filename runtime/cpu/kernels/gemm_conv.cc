#include "graphrun/runtime/cpu/kernels/gemm_conv.h"

#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/cpu/kernels/conv.h"
#include "graphrun/runtime/cpu/kernels/gemm.h"

namespace gr::cpu {
namespace {

int64_t PixelsOf(const WindowGeometry& g) { return g.batch * g.height.out * g.width.out; }

// The images are then the matrix of patches.
bool IsPointwise(const WindowGeometry& g) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.out == axis.in;
  };
  return is_plain(g.height) && is_plain(g.width);
}

template <typename T>
class PatchMatrix final : public ImplicitMatrix<T> {
 public:
  PatchMatrix(const WindowGeometry& g, const T* images) : g_(g), images_(images) {}

  Operand<T> AsOperand(bool transposed) const {
    return {{images_, g_.in_channels}, transposed, IsPointwise(g_) ? nullptr : this};
  }

  // Tap by tap. Neighbouring taps of a row go together where they meet neighbouring pixels.
  void Copy(int64_t row, int64_t rows, int64_t column, int64_t columns,
            Matrix<T> to) const override {
    const int64_t span = g_.in_channels * (g_.width.dilation == 1 ? g_.width.taps : 1);
    for (int64_t done = 0; done < columns;) {
      const int64_t skipped = (column + done) % span;
      const int64_t count = std::min(span - skipped, columns - done);
      CopySpan(row, rows, (column + done - skipped) / g_.in_channels, skipped, count,
               to.From(0, done));
      done += count;
    }
  }

 private:
  void CopySpan(int64_t row, int64_t rows, int64_t tap, int64_t skipped, int64_t count,
                Matrix<T> to) const {
    const int64_t down = tap / g_.width.taps * g_.height.dilation - g_.height.pad_before;
    const int64_t across = tap % g_.width.taps * g_.width.dilation - g_.width.pad_before;
    const int64_t line = g_.width.in * g_.in_channels;
    int64_t x = row % g_.width.out;
    int64_t y = row / g_.width.out % g_.height.out;
    int64_t image = row / g_.width.out / g_.height.out;
    for (T* out = to.data; rows > 0; --rows, out += to.stride) {
      const int64_t i = y * g_.height.stride + down;
      const int64_t start = (x * g_.width.stride + across) * g_.in_channels + skipped;
      const int64_t first = std::max<int64_t>(-start, 0);
      const int64_t last = i >= 0 && i < g_.height.in ? std::min(line - start, count) : 0;
      if (first > 0 || last < count) std::fill_n(out, count, T{0});
      if (first < last) {
        std::copy_n(images_ + (image * g_.height.in + i) * line + start + first, last - first,
                    out + first);
      }
      if (++x < g_.width.out) continue;
      x = 0;
      if (++y < g_.height.out) continue;
      y = 0;
      ++image;
    }
  }

  const WindowGeometry& g_;
  const T* images_;
};

template <typename T>
Kernel MakeGemmForward(const OpContext& context, const WindowGeometry& g) {
  const Gemm<T> gemm({PixelsOf(g), PatchElements(g), g.out_channels}, InBfloat16(context));
  const auto run = [=, biased = context.input_count() == 3,
                    activation = ActivationOf(context)](const KernelArgs& args) {
    const PatchMatrix<T> patches(g, args.input<T>(0));
    gemm.Run(args, {patches.AsOperand(false),
                    {{args.input<T>(1), g.out_channels}},
                    args.output<T>(),
                    biased ? args.input<T>(2) : nullptr,
                    activation});
  };
  return {run, gemm.scratch_bytes(), gemm.piece_scratch_bytes()};
}

template <typename T>
Kernel MakeGemmKernelGradient(const OpContext& context, const WindowGeometry& g) {
  const Gemm<T> gemm({PatchElements(g), PixelsOf(g), g.out_channels}, InBfloat16(context));
  const auto run = [=](const KernelArgs& args) {
    const PatchMatrix<T> patches(g, args.input<T>(1));
    gemm.Run(args,
             {patches.AsOperand(true), {{args.input<T>(0), g.out_channels}}, args.output<T>()});
  };
  return {run, gemm.scratch_bytes(), gemm.piece_scratch_bytes()};
}

// Sets row `i` of an image to the sum of what its patches hold for it.
template <typename T>
void SumPatchesIntoRow(const WindowGeometry& g, const T* patches, int64_t i, T* row) {
  const int64_t channels = g.in_channels;
  std::fill_n(row, g.width.in * channels, T{0});
  for (int64_t down = 0; down < g.height.taps; ++down) {
    const int64_t top = i + g.height.pad_before - down * g.height.dilation;
    if (top < 0 || top % g.height.stride != 0 || top / g.height.stride >= g.height.out) continue;
    const T* patch = patches + top / g.height.stride * g.width.out * PatchElements(g) +
                     down * g.width.taps * channels;
    for (int64_t x = 0; x < g.width.out; ++x, patch += PatchElements(g)) {
      for (int64_t across = 0; across < g.width.taps; ++across) {
        const int64_t j = x * g.width.stride - g.width.pad_before + across * g.width.dilation;
        if (j < 0 || j >= g.width.in) continue;
        FinishRows(patch + across * channels, ScalarOp::kIdentity, row + j * channels, 1, channels,
                   channels);
      }
    }
  }
}

// The patches' gradients are computed for a few images at a time, and added where they belong.
template <typename T>
Kernel MakeGemmInputGradient(const OpContext& context, const WindowGeometry& g) {
  constexpr int64_t kPatchBytes = 8 << 20;
  const bool is_pointwise = IsPointwise(g);
  const int64_t pixels = g.height.out * g.width.out;
  const int64_t image_bytes = pixels * PatchElements(g) * static_cast<int64_t>(sizeof(T));
  const int64_t turns = is_pointwise ? 1 : CeilDiv(g.batch, CeilDiv(kPatchBytes, image_bytes));
  const int64_t images = CeilDiv(g.batch, turns);
  const auto product_of = [&](int64_t count) {
    return Gemm<T>({count * pixels, g.out_channels, PatchElements(g)}, InBfloat16(context));
  };
  const Gemm<T> full = product_of(images);
  const Gemm<T> last = product_of((g.batch - 1) % images + 1);
  ScratchLayout layout;
  layout.Add(std::max(full.scratch_bytes(), last.scratch_bytes()));
  const size_t patches_at = layout.Add(is_pointwise ? 0 : images * image_bytes);

  const auto run = [=](const KernelArgs& args) {
    for (int64_t first = 0; first < g.batch; first += images) {
      const int64_t count = std::min(images, g.batch - first);
      T* const result = args.output<T>() + first * InputElements(g);
      T* const patches = is_pointwise ? result : At<T>(args.scratch, patches_at);
      (count == images ? full : last)
          .Run(args, {{{args.input<T>(0) + first * OutputElements(g), g.out_channels}},
                      {{args.input<T>(1), g.out_channels}, true},
                      patches});
      if (is_pointwise) return;
      const int64_t line = g.width.in * g.in_channels;
      ForRanges(args, count * g.height.in, GrainOf(line), [&](int64_t row, int64_t rows, void*) {
        for (int64_t i = row; i < row + rows; ++i) {
          SumPatchesIntoRow(g, patches + i / g.height.in * pixels * PatchElements(g),
                            i % g.height.in, result + i * line);
        }
      });
    }
  };
  return {run, layout.bytes(), std::max(full.piece_scratch_bytes(), last.piece_scratch_bytes())};
}

}  // namespace

Kernel MakeGemmConv(const OpContext& context) {
  const WindowGeometry g = ConvGeometryOf(context);
  const OpDef::Window window = context.node().op->window;
  return VisitFloat(context.output().dtype, [&]<typename T>(T) {
    if (window == OpDef::Window::kConv) return MakeGemmForward<T>(context, g);
    return window == OpDef::Window::kConvGradKernel ? MakeGemmKernelGradient<T>(context, g)
                                                    : MakeGemmInputGradient<T>(context, g);
  });
}

}  // namespace gr::cpu
