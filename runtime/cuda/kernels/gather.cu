// The gathers, and the other ops that work along one axis.
#include "graphrun/runtime/cuda/kernels/combine.h"
#include "graphrun/runtime/cuda/kernels/indexing.h"
#include "graphrun/runtime/cuda/kernels/indices.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"

namespace gr::cuda {
namespace {

template <typename Word>
struct GatherWords {
  GR_DEVICE void operator()(int i) const {
    const auto [row, column] = indices.inner.Divide(i);
    const auto [outer, index] = indices.count.Divide(row);
    const int place = indices.PlaceOf(i, index);
    y[i] = place < 0 ? 0 : x[(outer * indices.size + place) * indices.inner.divisor() + column];
  }

  Indices indices;
  const Word* x;
  Word* y;
};

Kernel MakeGather(const OpContext& context, Device& /*device*/) {
  const int64_t elements = context.output().shape.elements();
  return VisitWidth(context.output().dtype, [&](auto zero) -> Kernel {
    using Word = decltype(zero);
    return {[=, g = GatherGeometryOf(context)](const KernelArgs& args) {
      ForEach(args, elements,
              GatherWords<Word>{Indices(g, args), args.input<Word>(0), args.output<Word>()});
    }};
  });
}

// A thread takes one line along the axis.
template <typename T>
struct RunningSums {
  using Sum = std::conditional_t<std::is_same_v<T, float>, double, T>;

  GR_DEVICE void operator()(int i) const {
    const auto [outer, column] = inner.Divide(i);
    Sum sum = 0;
    for (int step = 0; step < size; ++step) {
      const int at = (outer * size + (reverse ? size - 1 - step : step)) * inner.divisor() + column;
      const Sum before = sum;
      sum = Combine<Sum>(ScalarOp::kAdd, sum, x[at]);
      y[at] = static_cast<T>(exclusive ? before : sum);
    }
  }

  bool exclusive, reverse;
  int size;
  Divider inner;
  const T* x;
  T* y;
};

Kernel MakeCumSum(const OpContext& context, Device& /*device*/) {
  const Shape& shape = context.input(0).shape;
  const AxisGeometry axis = AroundAxis(shape, shape.Axis(context.attrs().GetInt("axis")));
  const bool exclusive = context.attrs().GetBool("exclusive");
  const bool reverse = context.attrs().GetBool("reverse");
  return VisitNumber(context.output().dtype, [&](auto zero) -> Kernel {
    using T = decltype(zero);
    return {[=](const KernelArgs& args) {
      ForEach(args, axis.outer * axis.inner,
              RunningSums<T>{exclusive, reverse, static_cast<int>(axis.size), Divider(axis.inner),
                             args.input<T>(0), args.output<T>()});
    }};
  });
}

struct CountUp {
  GR_DEVICE void operator()(int i) const { y[i] = i; }

  int64_t* y;
};

Kernel MakeIota(const OpContext& context, Device& /*device*/) {
  return {[count = context.output().shape.elements()](const KernelArgs& args) {
    ForEach(args, count, CountUp{args.output<int64_t>()});
  }};
}

}  // namespace

Factories GatherFactories() {
  return {{"Gather", MakeGather},
          {"GatherElements", MakeGather},

          {"CumSum", MakeCumSum},
          {"Iota", MakeIota}};
}

}  // namespace gr::cuda
