#include "graphrun/runtime/cuda/gpu_support.h"

#include <algorithm>

#include "graphrun/ops/geometry.h"

namespace gr {
namespace {

// Kernels index with 32-bit integers. These limits leave room for their padding and their sums.
constexpr double kMaxGpuElements = (int64_t{1} << 31) - (1 << 24);
constexpr int64_t kMaxSpan = 1 << 29;

// Some kernels tell these apart on the device, where they cannot refuse another.
bool KernelsKnow(DType dtype) {
  switch (dtype) {
    case kFloat32:
    case kFloat64:
    case kInt32:
    case kInt64:
    case kUInt8:
    case kBool:
      return true;
    case kInt8:
    case kInt16:
    case kFloat16:
    case kBFloat16:
      break;
  }
  return false;
}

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

}  // namespace

bool HasGpuKernel(const OpContext& context) {
  const OpDef& op = *context.node().op;
  if (op.gpu == OpDef::Gpu::kNo) return false;
  if (op.gpu == OpDef::Gpu::kFloat32 && context.output().dtype != kFloat32) return false;
  for (int i = 0; i < context.input_count(); ++i) {
    if (!KernelsKnow(context.input(i).dtype) || !IsSmallEnough(context.input(i))) return false;
  }
  for (int i = 0; i < context.output_count(); ++i) {
    if (!KernelsKnow(context.output(i).dtype) || !IsSmallEnough(context.output(i))) return false;
  }
  if (op.window == OpDef::Window::kNo) return true;
  return HasSmallWindows(context,
                         op.window == OpDef::Window::kPool ? PoolGeometryOf : ConvGeometryOf);
}

}  // namespace gr
