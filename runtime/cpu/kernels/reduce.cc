#include "graphrun/runtime/cpu/kernels/reduce.h"

#include <limits>

#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

// Reduces each `block` places of one axis to one. Long axes take several passes, which shares them
// among threads and keeps a sum's rounding error small.
struct Pass {
  AxisGeometry in;
  int64_t block;
  size_t scratch = 0;  // Where its result goes, unless it is the last.

  int64_t blocks() const { return CeilDiv(in.size, block); }
};

std::vector<Pass> PassesFor(const ReduceGeometry& geometry) {
  std::vector<Pass> passes;
  Shape shape(Ints(geometry.sizes, geometry.sizes + geometry.rank));
  for (int axis = 0; axis < geometry.rank; ++axis) {
    while (geometry.reduced[axis] && shape[axis] > 1) {
      const AxisGeometry in = AroundAxis(shape, axis);
      passes.push_back({in, in.inner == 1 ? 1024 : 256});
      shape[axis] = passes.back().blocks();
    }
  }
  if (passes.empty()) passes.push_back({AroundAxis(shape, -1), 1});
  return passes;
}

// out[i] = the reduction of rows[r * stride + i] over at least one row.
template <ScalarOp kOp, typename T>
[[gnu::flatten]] void ReduceRows(const T* rows, int64_t count, int64_t stride, T* out,
                                 int64_t width) {
  if constexpr (kOp == ScalarOp::kAdd && std::is_same_v<T, float>) {
    if (stride == 1) {
      *out = Vectors().sum(rows, count);
    } else {
      Vectors().sum_rows(rows, count, stride, out, width);
    }
  } else {
    std::copy_n(rows, width, out);
    const StepLoop wide =
        std::is_floating_point_v<T> && width >= 32 ? LoopFor(kOp, DTypeOf<T>()) : nullptr;
    for (int64_t r = 1; r < count; ++r) {
      if (wide != nullptr) {
        const void* operands[] = {out, rows + r * stride};
        wide(operands, out, width);
        continue;
      }
      for (int64_t i = 0; i < width; ++i) {
        out[i] = scalar::Compute(kOp, out[i], rows[r * stride + i]);
      }
    }
  }
}

template <typename T>
using RowsLoop = void (*)(const T*, int64_t, int64_t, T*, int64_t);

template <typename T>
void RunPass(const KernelArgs& args, const Pass& pass, RowsLoop<T> reduce, const T* x, T* y) {
  const AxisGeometry& in = pass.in;
  const int64_t width = std::min<int64_t>(in.inner, 512);
  const int64_t strips = CeilDiv(in.inner, width);
  const int64_t blocks = pass.blocks();
  const int64_t grain = GrainOf(std::min(in.size, pass.block) * width / 4);
  ForRanges(args, in.outer * blocks * strips, grain, [&](int64_t first, int64_t count, void*) {
    for (int64_t item = first; item < first + count; ++item) {
      const int64_t column = item % strips * width;
      const int64_t result = item / strips;
      const int64_t place = result % blocks * pass.block;
      reduce(x + (result / blocks * in.size + place) * in.inner + column,
             std::min(pass.block, in.size - place), in.inner, y + result * in.inner + column,
             std::min(width, in.inner - column));
    }
  });
}

template <typename T>
T ReductionOfNothing(ScalarOp op) {
  using Limits = std::numeric_limits<T>;
  if (op == ScalarOp::kAdd) return 0;
  if (op == ScalarOp::kMul) return 1;
  if constexpr (Limits::has_infinity) {
    return op == ScalarOp::kMaximum ? -Limits::infinity() : Limits::infinity();
  }
  return op == ScalarOp::kMaximum ? Limits::lowest() : Limits::max();
}

template <typename T>
Kernel MakeReduceOf(const OpContext& context, ScalarOp op, RowsLoop<T> reduce) {
  if (context.input(0).shape.elements() == 0) {
    return {[op, count = context.output().shape.elements()](const KernelArgs& args) {
      std::fill_n(args.output<T>(), count, ReductionOfNothing<T>(op));
    }};
  }
  std::vector<Pass> passes = PassesFor(ReduceGeometryOf(context));
  ScratchLayout scratch;
  for (size_t i = 0; i + 1 < passes.size(); ++i) {
    Pass& pass = passes[i];
    pass.scratch = scratch.Add(pass.in.outer * pass.blocks() * pass.in.inner * sizeof(T));
  }
  const auto run = [passes, reduce](const KernelArgs& args) {
    const T* x = args.input<T>(0);
    for (const Pass& pass : passes) {
      T* y = &pass == &passes.back() ? args.output<T>() : At<T>(args.scratch, pass.scratch);
      RunPass(args, pass, reduce, x, y);
      x = y;
    }
  };
  return {.run = run, .scratch_bytes = scratch.bytes()};
}

template <ScalarOp kOp>
Kernel MakeReduce(const OpContext& context) {
  return VisitArithmetic(context.output().dtype, [&]<typename T>(T) {
    return MakeReduceOf<T>(context, kOp, ReduceRows<kOp, T>);
  });
}

template <typename T>
int64_t PlaceOfExtreme(const T* x, int64_t count, int64_t stride, bool largest) {
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t kRun = 256;
    if (largest && stride == 1 && count > kRun && Vectors().all_finite(x, count)) {
      int64_t best_run = 0;
      float peak = x[0];
      for (int64_t i = 0; i < count; i += kRun) {
        const float own = Vectors().peak(x + i, std::min(kRun, count - i));
        if (own <= peak) continue;
        peak = own;
        best_run = i;
      }
      return std::find(x + best_run, x + count, peak) - x;
    }
  }
  int64_t place = 0;
  T best = x[0];
  for (int64_t i = 1; i < count && !scalar::IsNan(best); ++i) {
    const T value = x[i * stride];
    if (largest ? value <= best : value >= best) continue;
    best = value;
    place = i;
  }
  return place;
}

template <bool kLargest>
Kernel MakeArg(const OpContext& context) {
  const Shape& shape = context.input(0).shape;
  const AxisGeometry in = AroundAxis(shape, shape.Axis(context.attrs().GetInt("axis")));
  return VisitArithmetic(context.input(0).dtype, [&]<typename T>(T) {
    return Kernel{[in](const KernelArgs& args) {
      const int64_t results = in.outer * in.inner;
      ForRanges(args, results, GrainOf(in.size), [&](int64_t first, int64_t count, void*) {
        for (int64_t i = first; i < first + count; ++i) {
          const T* x = args.input<T>(0) + i / in.inner * in.size * in.inner + i % in.inner;
          args.output<int64_t>()[i] = PlaceOfExtreme(x, in.size, in.inner, kLargest);
        }
      });
    }};
  });
}

// `x` and `y` point at the first place to sum, and `step` leads to the next.
template <typename T>
void RunningSums(const T* x, T* y, int64_t count, int64_t step, bool exclusive) {
  std::conditional_t<std::is_same_v<T, float>, double, T> sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto before = sum;
    sum = scalar::Compute<decltype(sum)>(ScalarOp::kAdd, sum, x[i * step]);
    y[i * step] = static_cast<T>(exclusive ? before : sum);
  }
}

Kernel MakeCumSum(const OpContext& context) {
  const Shape& shape = context.input(0).shape;
  const AxisGeometry in = AroundAxis(shape, shape.Axis(context.attrs().GetInt("axis")));
  const bool exclusive = context.attrs().GetBool("exclusive");
  const bool reverse = context.attrs().GetBool("reverse");
  return VisitArithmetic(context.output().dtype, [&]<typename T>(T) {
    return Kernel{[=](const KernelArgs& args) {
      const int64_t lines = in.outer * in.inner;
      ForRanges(args, lines, GrainOf(in.size), [&](int64_t first, int64_t count, void*) {
        for (int64_t i = first; i < first + count; ++i) {
          const int64_t place = i / in.inner * in.size + (reverse ? in.size - 1 : 0);
          const int64_t at = place * in.inner + i % in.inner;
          RunningSums(args.input<T>(0) + at, args.output<T>() + at, in.size,
                      reverse ? -in.inner : in.inner, exclusive);
        }
      });
    }};
  });
}

const KernelFamily kReduceKernels(CpuKernels(), {{"ReduceSum", MakeReduce<ScalarOp::kAdd>},
                                                 {"SumLike", MakeReduce<ScalarOp::kAdd>},
                                                 {"ReduceMax", MakeReduce<ScalarOp::kMaximum>},
                                                 {"ReduceMin", MakeReduce<ScalarOp::kMinimum>},
                                                 {"ReduceProd", MakeReduce<ScalarOp::kMul>},
                                                 {"CumSum", MakeCumSum},
                                                 {"ArgMax", MakeArg<true>},
                                                 {"ArgMin", MakeArg<false>}});

}  // namespace

int64_t PlaceOfMaximum(const float* x, int64_t count) { return PlaceOfExtreme(x, count, 1, true); }

}  // namespace gr::cpu
