#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

Kernel MakeAssign(const OpContext& context) {
  return {[gated = context.input_count() == 3,
           bytes = context.output().bytes()](const KernelArgs& args) {
    if (!gated || *args.input<bool>(2)) CopyBytes(args, args.outputs[0], args.inputs[1], bytes);
  }};
}

template <ScalarOp kOp>
Kernel MakeAccumulate(const OpContext& context) {
  const TensorType& type = context.output();
  const bool gated = context.input_count() == 3;
  return {[gated, loop = LoopFor(kOp, type.dtype), elements = type.shape.elements(),
           size = SizeOf(type.dtype)](const KernelArgs& args) {
    if (gated && !*args.input<bool>(2)) return;
    ForRanges(args, elements, kGrain, [&](int64_t first, int64_t count, void*) {
      void* variable = At(args.outputs[0], first * size);
      const void* operands[] = {variable, At(args.inputs[1], first * size), variable};
      loop(operands, variable, count);
    });
  }};
}

// The elements of all of an Apply node's groups.
class Groups {
 public:
  explicit Groups(const OpContext& context) : update_(UpdateGeometryOf(context)) {
    for (int group = 0; group < update_.groups; ++group) {
      const int64_t elements = context.output(group * update_.written).shape.elements();
      AddStretches(stretches_, group, elements, kGrain);
    }
  }

  // Calls apply(variable, first slot, second slot, gradient, count), with null for absent slots.
  template <typename T, typename Apply>
  void ForEach(const KernelArgs& args, const Apply& apply) const {
    if (!*args.input<bool>(0)) return;
    args.ParallelFor(std::ssize(stretches_), [&](int64_t piece, void*) {
      const auto [group, first, count] = stretches_[piece];
      T* state[3] = {};
      for (int i = 0; i < update_.written; ++i) {
        state[i] = args.output<T>(group * update_.written + i) + first;
      }
      const int gradient = update_.scalars + (group + 1) * (update_.written + 1) - 1;
      apply(state[0], state[1], state[2], args.input<T>(gradient) + first, count);
    });
  }

 private:
  UpdateGeometry update_;
  std::vector<Stretch> stretches_;
};

template <typename T>
void RunSgd(const SgdRule& rule, const Groups& groups, const KernelArgs& args) {
  const SgdStep<T> step(rule, *args.input<double>(1), *args.input<double>(2));
  groups.ForEach<T>(args, [&](T* variable, T* velocity, T*, const T* gradient, int64_t count) {
    TakeStep(step, variable, velocity, gradient, count);
  });
}

template <typename T>
void RunAdam(const AdamRule& rule, const Groups& groups, const KernelArgs& args) {
  const AdamStep<T> step(rule, *args.input<double>(1), *args.input<double>(2),
                         *args.input<int64_t>(3));
  groups.ForEach<T>(args, [&](T* variable, T* mean, T* square, const T* gradient, int64_t count) {
    TakeStep(step, variable, mean, square, gradient, count);
  });
}

Kernel MakeSgd(const OpContext& context) {
  const auto run = VisitFloat(context.output().dtype, []<typename T>(T) { return &RunSgd<T>; });
  return {[run, rule = SgdRuleOf(context.attrs()),
           groups = Groups(context)](const KernelArgs& args) { run(rule, groups, args); }};
}

Kernel MakeAdam(const OpContext& context) {
  const auto run = VisitFloat(context.output().dtype, []<typename T>(T) { return &RunAdam<T>; });
  return {[run, rule = AdamRuleOf(context.attrs()),
           groups = Groups(context)](const KernelArgs& args) { run(rule, groups, args); }};
}

const KernelFamily kUpdateKernels(CpuKernels(), {{"Assign", MakeAssign},
                                                 {"AssignAdd", MakeAccumulate<ScalarOp::kAdd>},
                                                 {"AssignSub", MakeAccumulate<ScalarOp::kSub>},
                                                 {"ApplySgd", MakeSgd},
                                                 {"ApplyAdam", MakeAdam}});

}  // namespace
}  // namespace gr::cpu
