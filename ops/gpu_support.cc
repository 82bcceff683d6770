#include "graphrun/ops/gpu_support.h"

#include <algorithm>

#include "graphrun/ops/elementwise_program.h"
#include "graphrun/ops/geometry.h"

namespace gr {
namespace {

// Kernels index with 32-bit integers. These limits leave room for their padding and their sums.
constexpr double kMaxGpuElements = (int64_t{1} << 31) - (1 << 24);
constexpr int64_t kMaxWindowSize = 1 << 14;

// An empty tensor's other sizes count too, as kernels multiply them.
bool IsSmallEnough(const TensorType& type) {
  double elements = 1;
  for (const int64_t size : type.shape) elements *= std::max<int64_t>(size, 1);
  return elements <= kMaxGpuElements;
}

bool HasSmallWindows(const OpContext& context) {
  const auto small = [](int64_t size) { return size <= kMaxWindowSize; };
  for (const auto& [name, attr] : context.attrs().entries()) {
    const Ints* sizes = std::get_if<Ints>(&attr);
    if (sizes != nullptr && !std::all_of(sizes->begin(), sizes->end(), small)) return false;
  }
  // Heights and widths, of images and of kernels, are among the first three sizes.
  for (int i = 0; i < context.input_count(); ++i) {
    const Shape& shape = context.input(i).shape;
    if (shape.rank() == 4 && !(small(shape[1]) && small(shape[2]))) return false;
  }
  return true;
}

// A convolution's whole result may be made even where the node holds only its pooled form.
bool HasSmallConv(const OpContext& context) {
  for (int i = 0; i < context.input_count(); ++i) {
    if (!context.input(i).shape.is_static()) return true;
  }
  const WindowGeometry conv = ConvGeometryOf(context);
  return conv.height.taps <= kMaxWindowSize &&
         IsSmallEnough(
             {kFloat32, {conv.batch, conv.height.out, conv.width.out, conv.out_channels}});
}

}  // namespace

const std::set<std::string>& GpuOps() {
  static const std::set<std::string> ops = [] {
    std::set<std::string> names = {
        // Checks and writers.
        "AllFinite", "CheckAllFinite", "Check", "CheckNumerics", "CheckWeights", "ApplyAdam",
        "ApplySgd", "Assign", "AssignAdd", "AssignSub", "ReadVariable",
        // Products and pools.
        "MatMul", "FusedMatMul", "MatMulActivationGrad", "ReluConvPoolGradInput", "Conv",
        "FusedConv", "ConvGradInput", "ConvGradKernel", "ConvPool", "ConvPoolGradInput",
        "ConvPoolGradKernel", "AveragePool", "AveragePoolGrad", "MaxPool", "MaxPoolGrad",
        // Shapes.
        "Concat", "ConcatGrad", "ExpandDims", "Reshape", "ReshapeLike", "Slice", "SliceGrad",
        "Squeeze", "StopGradient", "Transpose", "Zeros", "ZerosLike",
        // Reductions and random numbers.
        "ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "ReduceSum", "SumLike", "TreeReduce",
        "LogSoftmax", "Softmax", "SoftmaxCrossEntropy", "Dropout", "RandomNormal", "RandomUniform"};
    for (const std::string& op : ElementwiseOps()) names.insert(op);
    return names;
  }();
  return ops;
}

bool HasGpuKernel(const OpContext& context) {
  const std::string& op = context.node().op->name;
  if (!GpuOps().contains(op)) return false;
  for (int i = 0; i < context.input_count(); ++i) {
    if (!IsSmallEnough(context.input(i))) return false;
  }
  for (int i = 0; i < context.output_count(); ++i) {
    if (!IsSmallEnough(context.output(i))) return false;
  }
  const bool float32 = context.output().dtype == kFloat32;
  if (op.find("Conv") != std::string::npos) {
    return float32 && HasSmallWindows(context) && HasSmallConv(context);
  }
  if (op.starts_with("MaxPool") || op.starts_with("AveragePool")) return HasSmallWindows(context);
  return float32 || (op != "FusedMatMul" && op != "MatMulActivationGrad");
}

}  // namespace gr
