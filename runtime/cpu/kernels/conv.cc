// Picks the kernel for a convolution. The general one takes a few images to a piece: by oneDNN for
// float32, and in plain loops for float64.
#include "graphrun/runtime/cpu/kernels/conv.h"

#include <optional>

#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/cpu/kernels/depthwise.h"
#include "graphrun/runtime/cpu/kernels/gemm_conv.h"
#include "graphrun/runtime/cpu/kernels/onednn.h"
#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"
#include "graphrun/runtime/cpu/kernels/winograd.h"

namespace gr::cpu {
namespace {

// DnnlConv's interface, for float64.
class PlainConv {
 public:
  PlainConv(const WindowGeometry& geometry, ConvResult result, int64_t groups)
      : g_(geometry), result_(result), groups_(groups) {}

  size_t packed_bytes() const {
    return PatchElements(g_) / groups_ * g_.out_channels * sizeof(double);
  }
  void Repack(const double* from, double* to) const { std::memcpy(to, from, packed_bytes()); }
  size_t scratch_bytes() const { return 0; }

  void Run(double* input, double* kernel, double* output, void* /*scratch*/) const {
    if (result_ == ConvResult::kOutput) std::fill_n(output, g_.batch * OutputElements(g_), 0.0);
    if (result_ == ConvResult::kInput) std::fill_n(input, g_.batch * InputElements(g_), 0.0);
    if (result_ == ConvResult::kKernel) std::memset(kernel, 0, packed_bytes());
    for (int64_t n = 0; n < g_.batch; ++n, input += InputElements(g_)) {
      for (int64_t row = 0; row < g_.height.out; ++row) {
        for (int64_t column = 0; column < g_.width.out; ++column, output += g_.out_channels) {
          RunWindow(row, column, input, kernel, output);
        }
      }
    }
  }

 private:
  static int64_t Place(const WindowAxis& axis, int64_t window, int64_t tap) {
    return window * axis.stride - axis.pad_before + tap * axis.dilation;
  }

  void RunWindow(int64_t row, int64_t column, double* image, double* kernel, double* pixel) const {
    const int64_t ins = g_.in_channels / groups_;
    const int64_t outs = g_.out_channels / groups_;
    for (int64_t tap = 0; tap < g_.height.taps * g_.width.taps; ++tap) {
      const int64_t i = Place(g_.height, row, tap / g_.width.taps);
      const int64_t j = Place(g_.width, column, tap % g_.width.taps);
      if (i < 0 || i >= g_.height.in || j < 0 || j >= g_.width.in) continue;
      for (int64_t c = 0; c < g_.in_channels; ++c) {
        double& x = image[(i * g_.width.in + j) * g_.in_channels + c];
        double* w = kernel + (tap * ins + c % ins) * g_.out_channels + c / ins * outs;
        double* y = pixel + c / ins * outs;
        if (result_ == ConvResult::kOutput) {
          for (int64_t o = 0; o < outs; ++o) y[o] += x * w[o];
        } else if (result_ == ConvResult::kInput) {
          for (int64_t o = 0; o < outs; ++o) x += y[o] * w[o];
        } else {
          for (int64_t o = 0; o < outs; ++o) w[o] += x * y[o];
        }
      }
    }
  }

  WindowGeometry g_;
  ConvResult result_;
  int64_t groups_;
};

template <typename T>
using ConvOf = std::conditional_t<std::is_same_v<T, float>, DnnlConv, PlainConv>;

// The batch in pieces of `images`. A shorter last piece has a convolution of its own, for which
// oneDNN may choose another layout of the kernel.
template <typename T>
struct Pieces {
  struct Part {
    ConvOf<T> conv;
    size_t packed;  // An offset into the kernel's scratch.
  };

  Pieces(const WindowGeometry& geometry, int64_t per_piece, ConvResult result, int64_t groups)
      : g(geometry), images(std::min(per_piece, g.batch)) {
    for (const int64_t count : {images, g.batch % images}) {
      if (count == 0) continue;
      WindowGeometry part = g;
      part.batch = count;
      const ConvOf<T> conv(part, result, groups);
      parts.push_back({conv, scratch.Add(result == ConvResult::kKernel ? 0 : conv.packed_bytes())});
      packed_bytes = std::max(packed_bytes, conv.packed_bytes());
      conv_scratch_bytes = std::max(conv_scratch_bytes, conv.scratch_bytes());
    }
  }

  const Part& For(int64_t count) const { return count == images ? parts.front() : parts.back(); }

  void Pack(const KernelArgs& args, const T* kernel) const {
    for (const Part& part : parts) part.conv.Repack(kernel, At<T>(args.scratch, part.packed));
  }

  WindowGeometry g;
  int64_t images;
  std::vector<Part> parts;
  ScratchLayout scratch;
  size_t packed_bytes = 0;
  size_t conv_scratch_bytes = 0;
};

// Few enough that a piece's images stay in cache for what follows the convolution.
int64_t ImagesPerPiece(const WindowGeometry& g) {
  return CeilDiv(2 * kGrain, std::max(InputElements(g), OutputElements(g)));
}

template <typename T>
T* InputAt(const KernelArgs& args, int input, int64_t element) {
  return static_cast<T*>(args.inputs[input]) + element;
}

template <typename T>
Kernel MakeForward(const OpContext& context) {
  const WindowGeometry g = ConvGeometryOf(context);
  const Pieces<T> pieces(g, ImagesPerPiece(g), ConvResult::kOutput, GroupsOf(context));
  const bool biased = context.input_count() == 3;
  const ScalarOp activation = ActivationOf(context);
  // A pool's choice is a second output.
  std::optional<WindowGeometry> pool;
  if (context.output_count() == 2) pool = FusedPoolGeometryOf(context);
  ScratchLayout layout;
  layout.Add(pieces.conv_scratch_bytes);
  const size_t unpooled = layout.Add(pool ? pieces.images * OutputElements(g) * sizeof(T) : 0);

  const auto run = [=](const KernelArgs& args) {
    pieces.Pack(args, args.input<T>(1));
    const T* bias = biased ? args.input<T>(2) : nullptr;
    ForRanges(args, g.batch, pieces.images, [&](int64_t first, int64_t count, void* scratch) {
      const auto& [conv, packed] = pieces.For(count);
      T* y = pool ? At<T>(scratch, unpooled) : args.output<T>() + first * OutputElements(g);
      conv.Run(InputAt<T>(args, 0, first * InputElements(g)), At<T>(args.scratch, packed), y,
               scratch);
      FinishRows(bias, pool ? ScalarOp::kIdentity : activation, y,
                 count * g.height.out * g.width.out, g.out_channels, g.out_channels);
      if (!pool) return;
      const int64_t size = OutputElements(*pool);
      for (int64_t n = first; n < first + count; ++n, y += OutputElements(g)) {
        T* pooled = args.output<T>() + n * size;
        MaxPoolImage(*pool, y, pooled, args.output<int32_t>(1) + n * size);
        FinishRows<T>(nullptr, activation, pooled, 1, size, size);
      }
    });
  };
  return {run, pieces.scratch.bytes(), layout.bytes()};
}

template <typename T>
Kernel MakeGradInput(const OpContext& context) {
  const WindowGeometry g = ConvGeometryOf(context);
  const Pieces<T> pieces(g, ImagesPerPiece(g), ConvResult::kInput, GroupsOf(context));
  const auto run = [=](const KernelArgs& args) {
    pieces.Pack(args, args.input<T>(1));
    ForRanges(args, g.batch, pieces.images, [&](int64_t first, int64_t count, void* scratch) {
      const auto& [conv, packed] = pieces.For(count);
      conv.Run(args.output<T>() + first * InputElements(g), At<T>(args.scratch, packed),
               InputAt<T>(args, 0, first * OutputElements(g)), scratch);
    });
  };
  return {run, pieces.scratch.bytes(), pieces.conv_scratch_bytes};
}

// Each piece leaves the gradient for its own images, and those are then added in order.
template <typename T>
Kernel MakeGradKernel(const OpContext& context) {
  const WindowGeometry g = ConvGeometryOf(context);
  if (g.batch == 0) return ZerosKernel(context);
  const int64_t wanted =
      std::clamp<int64_t>(g.batch * g.height.out * g.width.out / 1024, 1, kMaxParts);
  const Pieces<T> pieces(g, CeilDiv(g.batch, wanted), ConvResult::kKernel, GroupsOf(context));
  const int64_t count = CeilDiv(g.batch, pieces.images);
  const int64_t size = context.output().shape.elements();
  ScratchLayout layout;
  layout.Add(pieces.conv_scratch_bytes);
  const size_t packed = layout.Add(pieces.packed_bytes);

  const auto run = [=](const KernelArgs& args) {
    T* total = args.output<T>();
    T* others = static_cast<T*>(args.scratch);
    ForRanges(args, g.batch, pieces.images, [&](int64_t first, int64_t images, void* scratch) {
      const ConvOf<T>& conv = pieces.For(images).conv;
      conv.Run(InputAt<T>(args, 1, first * InputElements(g)), At<T>(scratch, packed),
               InputAt<T>(args, 0, first * OutputElements(g)), scratch);
      conv.Repack(At<T>(scratch, packed),
                  first == 0 ? total : others + (first / pieces.images - 1) * size);
    });
    AddParts(args, others, count - 1, size, total);
  };
  return {run, (count - 1) * size * sizeof(T), layout.bytes()};
}

Kernel MakeInputGradientConv(const OpContext& context) {
  return VisitFloat(context.output().dtype,
                    [&]<typename T>(T) { return MakeGradInput<T>(context); });
}

Kernel MakeKernelGradientConv(const OpContext& context) {
  return VisitFloat(context.output().dtype,
                    [&]<typename T>(T) { return MakeGradKernel<T>(context); });
}

// With few channels the patches are slow to copy, or the product's vectors half empty.
bool IsBestAsProduct(const OpContext& context, ConvResult result) {
  const WindowGeometry g = ConvGeometryOf(context);
  if (GroupsOf(context) > 1 || g.batch * OutputElements(g) == 0 || InputElements(g) == 0 ||
      IsMostlyPadding(g)) {
    return false;
  }
  if (context.output().dtype == kFloat64) return true;
  return g.out_channels >= 32 &&
         (result == ConvResult::kInput ? g.in_channels : PatchElements(g)) >= 32;
}

// Takes a special kernel where one fits.
KernelFactory SpecialOr(ConvResult result, KernelFactory general) {
  return [result, general = std::move(general)](const OpContext& context) {
    std::optional<Kernel> special =
        GroupsOf(context) > 1 ? MakeDepthwise(context, result) : MakeWinogradConv(context);
    if (special) return std::move(*special);
    return IsBestAsProduct(context, result) ? MakeGemmConv(context) : general(context);
  };
}

const KernelFamily kConvKernels(
    CpuKernels(), {{"Conv", SpecialOr(ConvResult::kOutput, MakeForwardConv)},
                   {"FusedConv", SpecialOr(ConvResult::kOutput, MakeForwardConv)},
                   {"ConvGradInput", SpecialOr(ConvResult::kInput, MakeInputGradientConv)},
                   {"ConvGradKernel", SpecialOr(ConvResult::kKernel, MakeKernelGradientConv)}});

}  // namespace

Kernel MakeForwardConv(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) { return MakeForward<T>(context); });
}

}  // namespace gr::cpu
