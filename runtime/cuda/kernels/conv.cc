// Chooses how each convolution is computed, by its sizes alone.
#include "graphrun/runtime/cuda/kernels/conv.h"

#include "graphrun/runtime/compiler/fusion/fused_products.h"
#include "graphrun/runtime/cuda/kernels/library_product.h"

namespace gr::cuda {
namespace {

constexpr ScalarOp kNoActivation = ScalarOp::kIdentity;

size_t ImageBytes(const WindowGeometry& conv) {
  return sizeof(float) * conv.batch * conv.height.in * conv.width.in * conv.in_channels;
}

size_t ResultBytes(const WindowGeometry& conv) {
  return sizeof(float) * ProductSizeOf(conv).m * conv.out_channels;
}

bool IsEmpty(const WindowGeometry& conv) { return ImageBytes(conv) == 0 || ResultBytes(conv) == 0; }

bool UsesDnn(const OpContext& context, ConvPass pass, const KernelOptions& options) {
  const WindowGeometry conv = ConvGeometryOf(context);
  const double flops = ProductSizeOf(conv).flops() / static_cast<double>(GroupsOf(context));
  if (GroupsOf(context) > 1) return UsesLibrary(options, flops > 2e7);
  const int64_t channels = std::min(conv.in_channels, conv.out_channels);
  // Between the strides, the tiled product multiplies zeros.
  const bool wasteful = pass == ConvPass::kGradInput && conv.height.stride * conv.width.stride > 1;
  if (PrecisionOf(context, options) != Precision::kFull || wasteful)
    return UsesLibrary(options, flops > (channels >= 16 ? 2e8 : 2e9));
  return UsesLibrary(options, channels >= 64 && flops > 2e9);
}

// `dnn` on copies in bfloat16 of its operands, and its result widened again.
Kernel InBfloat16(const Kernel& dnn, const DnnCall& call) {
  const int64_t first = (call.pass == ConvPass::kGradInput ? call.y : call.x).elements();
  const int64_t second = (call.pass == ConvPass::kGradKernel ? call.y : call.w).elements();
  const int64_t result = (call.pass == ConvPass::kForward     ? call.y
                          : call.pass == ConvPass::kGradInput ? call.x
                                                              : call.w)
                             .elements();
  ScratchLayout layout;
  layout.Add(dnn.scratch_bytes);
  const std::array at = {layout.Add(RoundedBytes(first)), layout.Add(RoundedBytes(second)),
                         layout.Add(RoundedBytes(result))};
  return {[=](const KernelArgs& args) {
            RoundToBfloat16(args, ScratchAt(args, at[0]), args.inputs[0], first);
            RoundToBfloat16(args, ScratchAt(args, at[1]), args.inputs[1], second);
            RunPart(dnn, args, {ScratchAt(args, at[0]), ScratchAt(args, at[1])},
                    {ScratchAt(args, at[2])});
            WidenBfloat16(args, args.outputs[0], ScratchAt(args, at[2]), result);
          },
          layout.bytes()};
}

// cuDNN keeps the output channels of a kernel outermost, and graphs keep them innermost.
Kernel MakeLibraryConv(const OpContext& context, ConvPass pass, Device& device) {
  const WindowGeometry conv = ConvGeometryOf(context);
  if (IsEmpty(conv) || !UsesDnn(context, pass, device.options)) return {};
  const DnnCall call =
      DnnCallOf(conv, GroupsOf(context), pass, PrecisionOf(context, device.options),
                context.attrs().GetBool("winograd"));
  Kernel dnn = MakeDnnConv(call, device);
  if (!dnn.run) return {};
  if (call.precision == Precision::kBfloat16) dnn = InBfloat16(dnn, call);
  const int64_t channels = conv.out_channels;
  const int64_t patch = call.w.elements() / channels;
  ScratchLayout layout;
  layout.Add(dnn.scratch_bytes);
  const size_t filter = layout.Add(sizeof(float) * call.w.elements());
  if (pass == ConvPass::kGradKernel) {
    const Kernel transpose = MakeTranspose({2, {patch, channels}, {1, patch}}, kFloat32);
    return {[=](const KernelArgs& args) {
              RunPart(dnn, args, {args.inputs[0], args.inputs[1]}, {ScratchAt(args, filter)});
              RunPart(transpose, args, {ScratchAt(args, filter)}, {args.outputs[0]});
            },
            layout.bytes()};
  }
  const Kernel transpose = MakeTranspose({2, {channels, patch}, {1, channels}}, kFloat32);
  return {[=](const KernelArgs& args) {
            RunPart(transpose, args, {args.inputs[1]}, {ScratchAt(args, filter)});
            RunPart(dnn, args, {args.inputs[0], ScratchAt(args, filter)}, {args.outputs[0]});
          },
          layout.bytes()};
}

// (x, kernel, bias).
Kernel MakeForward(const OpContext& context, ScalarOp activation, Device& device) {
  const WindowGeometry conv = ConvGeometryOf(context);
  Kernel plain = MakeLibraryConv(context, ConvPass::kForward, device);
  if (!plain.run && GroupsOf(context) > 1) plain = MakeGroupedConv(context, device);
  if (IsEmpty(conv)) plain = MakeZeros(ResultBytes(conv));
  if (plain.run) return ThenFinish(plain, ProductSizeOf(conv), {activation});
  return MakeTiledConv(conv, activation, false, device.options);
}

// (gradient, kernel) or (gradient, x).
Kernel MakeGradient(const OpContext& context, ConvPass pass, Device& device) {
  const WindowGeometry conv = ConvGeometryOf(context);
  const bool of_input = pass == ConvPass::kGradInput;
  if (IsEmpty(conv)) return MakeZeros(context.output().bytes());
  Kernel kernel = MakeLibraryConv(context, pass, device);
  if (!kernel.run && GroupsOf(context) > 1) return MakeGroupedConv(context, device);
  if (!kernel.run) {
    kernel = (of_input ? MakeTiledGradInput : MakeTiledGradKernel)(conv, device.options);
  }
  return {[=, first = of_input ? 0 : 1](const KernelArgs& args) {
            RunPart(kernel, args, {args.inputs[first], args.inputs[1 - first], nullptr},
                    {args.outputs[0]});
          },
          kernel.scratch_bytes};
}

bool Halves(const WindowGeometry& pool) {
  const auto halves = [](const WindowAxis& axis) {
    return axis.taps == 2 && axis.stride == 2 && axis.pad_before == 0 && axis.out == axis.in / 2;
  };
  return halves(pool.height) && halves(pool.width) && pool.height.out * pool.width.out > 0;
}

// Whether the kernels that keep a whole patch in registers can run it.
bool FitsRegisters(const WindowGeometry& conv, const WindowGeometry& pool,
                   const KernelOptions& options) {
  const auto plain = [](const WindowAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  const int64_t taps = conv.height.taps;
  return !IsEmpty(conv) && Halves(pool) && plain(conv.height) && plain(conv.width) &&
         (taps == 3 || taps == 5) && conv.width.taps == taps && options.tile < 0 &&
         options.libraries != KernelOptions::Libraries::kAlways &&
         std::max(conv.in_channels, conv.out_channels) < 1 << 16;
}

Kernel MakeConvNode(const OpContext& context, Device& device) {
  return WithOptionalBias(context, MakeForward(context, ActivationOf(context), device));
}

template <ConvPass kPass>
Kernel MakeGradientNode(const OpContext& context, Device& device) {
  return MakeGradient(context, kPass, device);
}

Kernel MakeConvPool(const OpContext& context, Device& device) {
  const WindowGeometry conv = ConvGeometryOf(context);
  const WindowGeometry pool = FusedPoolGeometryOf(context);
  const ScalarOp activation = ActivationOf(context);
  if (FitsRegisters(conv, pool, device.options) && conv.in_channels <= kThinChannels) {
    return MakeThinConvPool(conv, activation);
  }
  if (!IsEmpty(conv) && Halves(pool) && !UsesDnn(context, ConvPass::kForward, device.options)) {
    return MakeTiledConv(conv, activation, true, device.options);
  }
  const Kernel first = MakeForward(context, kNoActivation, device);
  const Kernel second = MakeMaxPool(pool, kFloat32, activation);
  ScratchLayout layout;
  layout.Add(first.scratch_bytes);
  const size_t whole = layout.Add(ResultBytes(conv));
  return {[=](const KernelArgs& args) {
            RunPart(first, args, {args.inputs[0], args.inputs[1], args.inputs[2]},
                    {ScratchAt(args, whole)});
            RunPart(second, args, {ScratchAt(args, whole)}, {args.outputs[0], args.outputs[1]});
          },
          layout.bytes()};
}

Kernel MakeConvPoolNode(const OpContext& context, Device& device) {
  return WithOptionalBias(context, MakeConvPool(context, device));
}

template <ConvPass kPass>
Kernel MakePooledGradientNode(const OpContext& context, Device& device) {
  const WindowGeometry conv = ConvGeometryOf(context);
  const WindowGeometry pool = FusedPoolGeometryOf(context);
  if (FitsRegisters(conv, pool, device.options)) {
    if (kPass == ConvPass::kGradInput) return MakeSparseGradInput(conv, false);
    if (conv.in_channels <= kThinChannels) return MakeThinGradKernel(conv, device.options);
    if (conv.out_channels % 4 == 0) return MakeSparseGradKernel(conv, device.options);
  }
  const Kernel first = MakeMaxPoolGrad(pool, kFloat32);
  const Kernel second = MakeGradient(context, kPass, device);
  ScratchLayout layout;
  layout.Add(second.scratch_bytes);
  const size_t whole = layout.Add(ResultBytes(conv));
  return {[=](const KernelArgs& args) {
            RunPart(first, args, {args.inputs[0], args.inputs[1]}, {ScratchAt(args, whole)});
            RunPart(second, args, {ScratchAt(args, whole), args.inputs[2]}, {args.outputs[0]});
          },
          layout.bytes()};
}

Kernel MakeReluGradientNode(const OpContext& context, Device& device) {
  const WindowGeometry conv = ConvGeometryOf(context);
  if (FitsRegisters(conv, FusedPoolGeometryOf(context), device.options)) {
    return MakeSparseGradInput(conv, true);
  }
  const Kernel first = MakePooledGradientNode<ConvPass::kGradInput>(context, device);
  const Kernel second = MakePartSum(
      {.elements = context.output().shape.elements(), .epilogue = {ScalarOp::kRelu, true}});
  return {[=](const KernelArgs& args) {
            first.run(args);
            RunPart(second, args, {args.outputs[0], args.inputs[3]}, {args.outputs[0]});
          },
          first.scratch_bytes};
}

}  // namespace

Factories ConvFactories() {
  return {{"Conv", MakeConvNode},
          {"FusedConv", MakeConvNode},
          {"ConvGradInput", MakeGradientNode<ConvPass::kGradInput>},
          {"ConvGradKernel", MakeGradientNode<ConvPass::kGradKernel>},
          {"ConvPool", MakeConvPoolNode},
          {"ConvPoolGradInput", MakePooledGradientNode<ConvPass::kGradInput>},
          {"ReluConvPoolGradInput", MakeReluGradientNode},
          {"ConvPoolGradKernel", MakePooledGradientNode<ConvPass::kGradKernel>}};
}

}  // namespace gr::cuda
