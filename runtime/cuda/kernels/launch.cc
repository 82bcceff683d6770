#include "graphrun/runtime/cuda/kernels/launch.h"

#include "graphrun/base/messages.h"
#include "graphrun/ops/kernel_errors.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"
#include "graphrun/runtime/cuda/kernels/status.h"

namespace gr::cuda {

const Factories& AllFactories() {
  static const Factories factories = [] {
    Factories all;
    for (const auto family :
         {AnalogFactories, AttentionFactories, BatchMatMulFactories, CheckFactories, ConvFactories,
          ElementwiseFactories, GatherFactories, MatMulFactories, MoveFactories, NormFactories,
          PoolFactories, RandomFactories, ReduceFactories, ScatterFactories, SoftmaxFactories,
          SortFactories, TreeReduceFactories, UpdateFactories}) {
      all.merge(family());
    }
    return all;
  }();
  return factories;
}

KernelMaker::KernelMaker(const KernelOptions& options)
    : device_(std::make_shared<Device>(Device{options})) {}

Kernel KernelMaker::Make(const OpContext& context) const {
  if (!HasGpuKernel(context)) Fail("{} has no GPU kernel", Describe(context.node()));
  return AllFactories().at(context.node().op->name)(context, *device_);
}

std::exception_ptr ErrorOf(const Status& status, const OpContext& context) {
  try {
    switch (static_cast<Fault>(status.check)) {
      case Fault::kLabel:
        FailLabel(status.integer, context.input(0).shape.back());
      case Fault::kIndex:
        FailIndex(status.integer, GatherGeometryOf(context).source.size);
      case Fault::kWeight:
        FailWeight(status.real);
      case Fault::kNumerics:
        FailNumerics(context.attrs().GetString("message"));
      case Fault::kCondition:
        FailCheck(context.attrs().GetString("message"));
    }
    Fail<RunError>("the GPU reported an unknown failure, number {}", status.check);
  } catch (const Error&) {
    return std::current_exception();
  }
}

}  // namespace gr::cuda
