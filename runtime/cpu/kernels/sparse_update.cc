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
          const int64_t index = args.input<T>(k)[i];  // NOLINT(bugprone-signed-char-misuse)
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

// Calls apply(offset in the table, gradient, count) for each row that is named.
template <typename T>
class NamedRows {
 public:
  explicit NamedRows(const OpContext& context)
      : gradient_(context.input_count() - 1),
        rows_(AroundAxis(context.input(gradient_).shape, 0)),
        size_(context.output().shape[0]) {}

  template <typename Apply>
  void ForEach(const KernelArgs& args, const Apply& apply) const {
    if (!*args.input<bool>(0)) return;
    const int64_t* const named = args.input<int64_t>(gradient_ - 1);
    const int64_t used = std::find(named, named + rows_.size, -1) - named;
    for (int64_t i = 0; i < used; ++i) {
      if (named[i] <= (i > 0 ? named[i - 1] : -1) || named[i] >= size_) FailIndex(named[i], size_);
    }
    ForRanges(args, used, GrainOf(rows_.inner), [&](int64_t first, int64_t count, void*) {
      for (int64_t i = first; i < first + count; ++i) {
        apply(named[i] * rows_.inner, args.input<T>(gradient_) + i * rows_.inner, rows_.inner);
      }
    });
  }

 private:
  int gradient_;
  AxisGeometry rows_;
  int64_t size_;
};

Kernel MakeSparseSgd(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) {
    return Kernel{[rows = NamedRows<T>(context)](const KernelArgs& args) {
      const SgdStep<T> step({}, *args.input<double>(1), *args.input<double>(2));
      rows.ForEach(args, [&](int64_t at, const T* gradient, int64_t count) {
        TakeStep<T>(step, args.output<T>() + at, nullptr, gradient, count);
      });
    }};
  });
}

Kernel MakeSparseAdam(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) {
    return Kernel{
        [rows = NamedRows<T>(context), rule = AdamRuleOf(context.attrs())](const KernelArgs& args) {
          const AdamStep<T> step(rule, *args.input<double>(1), *args.input<double>(2),
                                 *args.input<int64_t>(3));
          rows.ForEach(args, [&](int64_t at, const T* gradient, int64_t count) {
            TakeStep<T>(step, args.output<T>(0) + at, args.output<T>(1) + at,
                        args.output<T>(2) + at, gradient, count);
          });
        }};
  });
}

const KernelFamily kSparseUpdateKernels(CpuKernels(), {{"TouchedRows", MakeTouchedRows},
                                                       {"ApplySgdToRows", MakeSparseSgd},
                                                       {"ApplyAdamToRows", MakeSparseAdam}});

}  // namespace
}  // namespace gr::cpu
