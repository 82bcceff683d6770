#include "graphrun/runtime/cuda/gpu_support.h"

#include <algorithm>

#include "graphrun/ops/geometry.h"
#include "graphrun/runtime/compiler/fusion/fused_attention.h"

namespace gr {
namespace {

// Kernels index with 32-bit integers. These limits leave room for their padding and their sums.
constexpr double kMaxGpuElements = (int64_t{1} << 31) - (1 << 24);
constexpr int64_t kMaxSpan = 1 << 29;

bool IsNarrow(DType dtype) { return dtype == kInt8 || SizeOf(dtype) == 2; }

// An empty tensor's other sizes count too, as kernels multiply them.
bool IsSmallEnough(const TensorType& type) {
  double elements = 1;
  for (const int64_t size : type.shape) elements *= std::max<int64_t>(size, 1);
  return elements <= kMaxGpuElements;
}

// `geometry_of` is ConvGeometryOf or PoolGeometryOf.
bool HasSmallWindows(const OpContext& context, WindowGeometry (*geometry_of)(const OpContext&)) {
  for (int i = 0; i < context.input_count(); ++i) {
    if (!context.input(i).shape.is_static()) return true;
  }
  const auto small = [](const WindowAxis& axis) {
    return axis.pad_before + axis.in + axis.pad_after + axis.taps * axis.dilation <= kMaxSpan;
  };
  const auto [batch, in_channels, out_channels, height, width] = geometry_of(context);
  // A convolution's whole result may be made even where the node holds only its pooled form.
  return small(height) && small(width) &&
         IsSmallEnough({kFloat32, {batch, height.out, width.out, out_channels}});
}

bool FitsAttentionKernels(const OpContext& context) {
  const AttentionGeometry g = AttentionGeometryOf(context);
  // Threads that look at the masks take 16 scores each.
  const double rows = static_cast<double>(g.scores.elements(0, g.scores.rank() - 1));
  return context.attrs().GetBool("bfloat16") &&
         std::max(g.key_width, g.value_width) <= kWidestHeads &&
         context.attrs().GetInts("steps").size() <= kMostScoreSteps &&
         rows * (static_cast<double>(g.scores.back()) / 16 + 1) <= kMaxGpuElements;
}

}  // namespace

bool HasGpuKernel(const OpContext& context) {
  const OpDef& op = *context.node().op;
  if (op.gpu == OpDef::Gpu::kNo) return false;
  if (op.gpu == OpDef::Gpu::kFloat32 && context.output().dtype != kFloat32) return false;
  const auto fits = [&](const TensorType& type) {
    return (op.gpu == OpDef::Gpu::kNarrowToo || !IsNarrow(type.dtype)) && IsSmallEnough(type);
  };
  for (int i = 0; i < context.input_count(); ++i) {
    if (!fits(context.input(i))) return false;
  }
  if (!std::ranges::all_of(context.node().types, fits)) return false;
  // Its lines are filled up to a power of two.
  if (context.node().Is("ArgSort")) return context.input(0).shape.elements() <= kMaxSpan;
  if (op.name.starts_with("FusedAttention")) return FitsAttentionKernels(context);
  if (op.window == OpDef::Window::kNo) return true;
  return HasSmallWindows(context,
                         op.window == OpDef::Window::kPool ? PoolGeometryOf : ConvGeometryOf);
}

size_t GpuInputAlignment(const OpContext& context) {
  const OpDef& op = *context.node().op;
  const bool is_product = context.attrs().Find("transpose_a") != nullptr;
  const bool is_conv = op.window != OpDef::Window::kNo && op.window != OpDef::Window::kPool;
  return is_product || is_conv ? kLibraryAlignment : 1;
}

}  // namespace gr
