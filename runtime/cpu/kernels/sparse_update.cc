// The kernels of sparse_updates.h.
#include "graphrun/ops/kernel_errors.h"
#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

Kernel MakeTouchedRows(const OpContext& context) {
  struct Indices {
    DType dtype;
    int64_t count;
  };
  std::vector<Indices> inputs;
  for (int i = 1; i < context.input_count(); ++i) {
    inputs.push_back({context.input(i).dtype, context.input(i).shape.elements()});
  }
  return {[inputs, size = context.input(0).shape[0],
           from_end = context.attrs().GetBool("from_end")](const KernelArgs& args) {
    int64_t* const rows = args.output<int64_t>();
    int64_t* end = rows;
    for (int k = 1; k <= std::ssize(inputs); ++k) {
      VisitInteger(inputs[k - 1].dtype, [&]<typename T>(T) {
        for (int64_t i = 0; i < inputs[k - 1].count; ++i) {
          const int64_t index = args.input<T>(k)[i];
          const int64_t row = index < 0 && from_end ? index + size : index;
          if (row < 0 || row >= size) FailIndex(index, size);
          *end++ = args.output<int64_t>(k)[i] = row;
        }
      });
    }
    std::sort(rows, end);
    int64_t* const last = std::unique(rows, end);
    std::fill(last, end, -1);
    for (int k = 1; k <= std::ssize(inputs); ++k) {
      int64_t* const places = args.output<int64_t>(k);
      for (int64_t i = 0; i < inputs[k - 1].count; ++i) {
        places[i] = std::lower_bound(rows, last, places[i]) - rows;
      }
    }
  }};
}

template <typename T>
Kernel MakeSgdOfRows(const OpContext& context) {
  const AxisGeometry rows = AroundAxis(context.input(5).shape, 0);
  return {[rows, size = context.output().shape[0]](const KernelArgs& args) {
    if (!*args.input<bool>(0)) return;
    const int64_t* const named = args.input<int64_t>(4);
    const int64_t used = std::find(named, named + rows.size, -1) - named;
    for (int64_t i = 0; i < used; ++i) {
      if (named[i] <= (i > 0 ? named[i - 1] : -1) || named[i] >= size) FailIndex(named[i], size);
    }
    const SgdStep<T> step({}, *args.input<double>(1), *args.input<double>(2));
    ForRanges(args, used, GrainOf(rows.inner), [&](int64_t first, int64_t count, void*) {
      for (int64_t i = first; i < first + count; ++i) {
        T* const variable = args.output<T>() + named[i] * rows.inner;
        const T* const gradient = args.input<T>(5) + i * rows.inner;
        if constexpr (std::is_same_v<T, float>) {
          Vectors().sgd(step, variable, nullptr, gradient, rows.inner);
        } else {
          for (int64_t j = 0; j < rows.inner; ++j) step(variable[j], nullptr, gradient[j]);
        }
      }
    });
  }};
}

Kernel MakeSparseSgd(const OpContext& context) {
  return VisitFloat(context.output().dtype,
                    [&]<typename T>(T) { return MakeSgdOfRows<T>(context); });
}

const KernelFamily kSparseUpdateKernels(CpuKernels(), {{"TouchedRows", MakeTouchedRows},
                                                       {"ApplySgdToRows", MakeSparseSgd}});

}  // namespace
}  // namespace gr::cpu
