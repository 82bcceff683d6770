#include <numeric>

#include "graphrun/ops/scalar.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

Kernel MakeArgSort(const OpContext& context) {
  const Shape& shape = context.input(0).shape;
  const int axis = shape.Axis(context.attrs().GetInt("axis"));
  const AxisGeometry in = AroundAxis(shape, axis);
  const int64_t kept = context.output().shape[axis];
  const bool descending = context.attrs().GetBool("descending");
  return VisitArithmetic(context.input(0).dtype, [&]<typename T>(T) {
    const auto run = [=](const KernelArgs& args) {
      ForRanges(
          args, in.outer * in.inner, GrainOf(8 * in.size),
          [&](int64_t first, int64_t count, void* scratch) {
            auto* const places = static_cast<int64_t*>(scratch);
            for (int64_t line = first; line < first + count; ++line) {
              const T* const x =
                  args.input<T>(0) + line / in.inner * in.size * in.inner + line % in.inner;
              const auto is_below = [&](int64_t i, int64_t j) {
                const T a = x[i * in.inner];
                const T b = x[j * in.inner];
                return a < b || (scalar::IsNan(b) && !scalar::IsNan(a));
              };
              std::iota(places, places + in.size, 0);
              std::partial_sort(places, places + kept, places + in.size, [&](int64_t i, int64_t j) {
                const bool rises = is_below(i, j);
                return rises || is_below(j, i) ? rises != descending : i < j;
              });
              int64_t* const y =
                  args.output<int64_t>() + line / in.inner * kept * in.inner + line % in.inner;
              for (int64_t i = 0; i < kept; ++i) y[i * in.inner] = places[i];
            }
          });
    };
    return Kernel{.run = run, .piece_scratch_bytes = in.size * sizeof(int64_t)};
  });
}

const KernelFamily kSelectKernels(CpuKernels(), {{"ArgSort", MakeArgSort}});

}  // namespace
}  // namespace gr::cpu
