#include <vector>

#include "graphrun/ops/cuda/indexing.h"
#include "graphrun/ops/cuda/kernels.h"
#include "graphrun/ops/cuda/status.h"

namespace gr::cuda {
namespace {

GR_DEVICE double FloatAt(const void* data, DType dtype, int i) {
  if (dtype == kFloat32) return static_cast<const float*>(data)[i];
  return static_cast<const double*>(data)[i];
}

struct CheckElements {
  GR_DEVICE void operator()(int i) const {
    if (fault == Fault::kCondition) {
      if (!static_cast<const bool*>(x)[i]) reporter.Report(fault, i);
      return;
    }
    const double value = FloatAt(x, dtype, i);
    if (!std::isfinite(value) || (fault == Fault::kWeight && value < 0)) {
      reporter.Report(fault, i, 0, value);
    }
  }

  Reporter reporter;
  Fault fault;
  DType dtype;
  const void* x;
};

template <Fault kFault>
Kernel MakeCheck(const OpContext& context, Device& /*device*/) {
  const DType dtype = context.input(0).dtype;
  const bool can_fail = kFault == Fault::kCondition || IsFloat(dtype);
  const int64_t elements = can_fail ? context.input(0).shape.elements() : 0;
  return {[=, bytes = context.output().bytes()](const KernelArgs& args) {
    ForEach(args, elements, CheckElements{Reporter(args), kFault, dtype, args.inputs[0]});
    CopyBytes(args, args.outputs[0], args.inputs[0], bytes);
  }};
}

// Clears the result if it finds NaN or an infinity.
struct AllFiniteBody {
  static constexpr int kThreads = TensorList::kBlockElements / 4;

  GR_DEVICE void operator()() const {
    const auto [tensor, first, elements] = list.ShareOf(BlockX());
    bool finite = true;
    GR_UNROLL
    for (int j = 0; j < 4; ++j) {
      const int i = first + j * kThreads + ThreadId();
      if (i < elements) finite &= std::isfinite(FloatAt(data[tensor], dtypes[tensor], i));
    }
    if (!finite) *result = false;
  }

  bool* result;
  TensorList list;
  DType dtypes[TensorList::kMaxTensors];
  const void* data[TensorList::kMaxTensors];
};

Kernel MakeAllFinite(const OpContext& context, Device& /*device*/) {
  std::vector<AllFiniteBody> launches;
  for (int i = 0; i < context.input_count(); ++i) {
    if (i % TensorList::kMaxTensors == 0) launches.emplace_back();
    const TensorType& type = context.input(i);
    launches.back().dtypes[i % TensorList::kMaxTensors] = type.dtype;
    launches.back().list.Add(IsFloat(type.dtype) ? type.shape.elements() : 0);
  }
  return {[=](const KernelArgs& args) {
    FillBytes(args, args.outputs[0], 1, sizeof(bool));
    void* const* input = args.inputs;
    for (AllFiniteBody body : launches) {
      body.result = args.output<bool>();
      for (int i = 0; i < body.list.count; ++i) body.data[i] = *input++;
      if (body.list.blocks() > 0) Launch(args, {body.list.blocks()}, body);
    }
  }};
}

}  // namespace

Factories CheckFactories() {
  return {{"CheckNumerics", MakeCheck<Fault::kNumerics>},
          {"Check", MakeCheck<Fault::kCondition>},
          {"CheckWeights", MakeCheck<Fault::kWeight>},
          {"AllFinite", MakeAllFinite}};
}

}  // namespace gr::cuda
