// The op behind Routing::kNccl. On GPUs the planner makes it one instruction over all the memories
// of its inputs. The kernel here serves CPU devices, and the search for the source of a NaN.

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/dtypes.h"
#include "graphrun/graph/kernel.h"

namespace gr {
namespace {

std::vector<TensorType> Infer(const OpContext& c) {
  std::vector<TensorType> types(c.input_count(), c.input(0));
  for (int i = 0; i < c.input_count(); ++i) {
    if (IsFloat(c.input(i).dtype) && !IsHalf(c.input(i).dtype) && c.input(i) == types[i]) continue;
    Fail("expected floats of one type, got {} and {}", ToString(types[i]), ToString(c.input(i)));
  }
  return types;
}

template <typename Float>
Kernel MakeSum(int terms, int64_t elements) {
  return {[=](const KernelArgs& args) {
    Float* sum = args.output<Float>();
    std::copy_n(args.input<Float>(0), elements, sum);
    for (int i = 1; i < terms; ++i) {
      std::transform(sum, sum + elements, args.input<Float>(i), sum, std::plus());
    }
    for (int i = 1; i < terms; ++i) std::copy_n(sum, elements, args.output<Float>(i));
  }};
}

Kernel MakeKernel(const OpContext& c) {
  return VisitFloat(c.output().dtype, [&]<typename T>(T) {
    return MakeSum<T>(c.input_count(), c.output().shape.elements());
  });
}

const OpFamily kOps({{.name = "NcclSum",
                      .summary = "(xs...) -> their sum, once beside each, in NCCL's own order",
                      .max_inputs = kAnyCount,
                      .infer = Infer,
                      .sharing = Sharing::kCrossToShared,
                      .impure = true,
                      .belongs_in = OpDef::BelongsIn::kPlans}});
const KernelFamily kKernels(CpuKernels(), {{"NcclSum", MakeKernel}});

}  // namespace
}  // namespace gr
