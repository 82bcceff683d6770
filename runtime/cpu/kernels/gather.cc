#include "graphrun/ops/kernel_errors.h"
#include "graphrun/ops/scatter_reduction.h"
#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

int64_t IndexCount(const GatherGeometry& g) {
  return g.elements ? g.source.outer * g.count * g.source.inner : g.count;
}

template <typename Index>
void Resolve(const GatherGeometry& g, const Index* indices, int64_t* places) {
  const int64_t size = g.source.size;
  for (int64_t i = 0, count = IndexCount(g); i < count; ++i) {
    const int64_t index = indices[i];  // NOLINT(bugprone-signed-char-misuse)
    places[i] = index < 0 && g.from_end ? index + size : index;
    if (places[i] < 0 || places[i] >= size) FailIndex(index, size);
  }
}

// Checks the indices, and leaves in the scratch the places that they name.
const int64_t* PlacesOf(const KernelArgs& args, const GatherGeometry& g) {
  auto* places = static_cast<int64_t*>(args.scratch);
  VisitInteger(g.index_type, [&]<typename T>(T) { Resolve(g, args.input<T>(1), places); });
  return places;
}

// Fills rows [first, first + count) of the result, each of `source.inner` elements.
template <size_t kBytes>
void GatherRows(const GatherGeometry& g, const int64_t* places, void* x, void* y, int64_t first,
                int64_t count) {
  const int64_t inner = g.source.inner;
  int64_t outer = first / g.count;
  for (int64_t row = first, index = first % g.count; row < first + count; ++row) {
    const std::byte* from = At(x, outer * g.source.size * inner * kBytes);
    std::byte* to = At(y, row * inner * kBytes);
    if (g.elements) {
      for (int64_t i = 0; i < inner; ++i) {
        std::memcpy(to + i * kBytes, from + (places[row * inner + i] * inner + i) * kBytes, kBytes);
      }
    } else if (inner == 1) {
      std::memcpy(to, from + places[index] * kBytes, kBytes);
    } else {
      std::memcpy(to, from + places[index] * inner * kBytes, inner * kBytes);
    }
    if (++index < g.count) continue;
    index = 0;
    ++outer;
  }
}

Kernel MakeGather(const OpContext& context) {
  const GatherGeometry g = GatherGeometryOf(context);
  const auto loop = VisitWidth(context.output().dtype,
                               []<typename Word>(Word) { return &GatherRows<sizeof(Word)>; });
  const auto run = [=](const KernelArgs& args) {
    const int64_t* places = PlacesOf(args, g);
    ForRanges(args, g.source.outer * g.count, GrainOf(g.source.inner),
              [&](int64_t first, int64_t count, void*) {
                loop(g, places, args.inputs[0], args.outputs[0], first, count);
              });
  };
  return {run, IndexCount(g) * sizeof(int64_t)};
}

// Adds `width` columns of the gradient of one outer index. Only indices can collide, and they are
// taken in order.
template <typename T>
void Scatter(const GatherGeometry& g, const int64_t* places, const T* gradient, T* sums,
             int64_t width) {
  const int64_t inner = g.source.inner;
  for (int64_t index = 0; index < g.count; ++index, gradient += inner) {
    if (g.elements) {
      for (int64_t i = 0; i < width; ++i)
        sums[places[index * inner + i] * inner + i] += gradient[i];
    } else if (width == 1) {
      sums[places[index] * inner] += *gradient;
    } else {
      FinishRows(gradient, ScalarOp::kIdentity, sums + places[index] * inner, 1, width, width);
    }
  }
}

template <typename T>
Kernel MakeScatter(const OpContext& context) {
  const GatherGeometry g = GatherGeometryOf(context);
  const int64_t inner = g.source.inner;
  const int64_t width = std::min<int64_t>(inner, 256);
  const int64_t strips = CeilDiv(inner, width);
  const auto run = [=, bytes = context.output().bytes()](const KernelArgs& args) {
    const int64_t* places = PlacesOf(args, g);
    ZeroBytes(args, args.outputs[0], bytes);
    const int64_t grain = GrainOf(g.count * width);
    ForRanges(args, g.source.outer * strips, grain, [&](int64_t first, int64_t count, void*) {
      for (int64_t item = first; item < first + count; ++item) {
        const int64_t outer = item / strips;
        const int64_t column = item % strips * width;
        const int64_t start = outer * g.count * inner + column;
        Scatter(g, g.elements ? places + start : places, args.input<T>(0) + start,
                args.output<T>() + outer * g.source.size * inner + column,
                std::min(width, inner - column));
      }
    });
  };
  return {run, IndexCount(g) * sizeof(int64_t)};
}

Kernel MakeGatherGrad(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) { return MakeScatter<T>(context); });
}

// Each line along the axis takes its updates in order.
template <typename T>
Kernel MakeScatterElementsOf(const OpContext& context) {
  const ScalarOp op = ScatterReductionOf(context);
  const GatherGeometry g = GatherGeometryOf(context);
  const int64_t inner = g.source.inner;
  const auto run = [=, bytes = context.output().bytes()](const KernelArgs& args) {
    const int64_t* const places = PlacesOf(args, g);
    CopyBytes(args, args.outputs[0], args.inputs[0], bytes);
    ForRanges(
        args, g.source.outer, GrainOf(g.count * inner), [&](int64_t first, int64_t count, void*) {
          for (int64_t row = first * g.count; row < (first + count) * g.count; ++row) {
            T* const block = args.output<T>() + row / g.count * g.source.size * inner;
            for (int64_t i = 0; i < inner; ++i) {
              T& element = block[places[row * inner + i] * inner + i];
              const T update = args.input<T>(2)[row * inner + i];
              element = op == ScalarOp::kIdentity ? update : scalar::Compute(op, element, update);
            }
          }
        });
  };
  return {run, IndexCount(g) * sizeof(int64_t)};
}

Kernel MakeScatterElements(const OpContext& context) {
  return VisitArithmetic(context.output().dtype,
                         [&]<typename T>(T) { return MakeScatterElementsOf<T>(context); });
}

const KernelFamily kGatherKernels(CpuKernels(), {{"Gather", MakeGather},
                                                 {"GatherElements", MakeGather},
                                                 {"ScatterElements", MakeScatterElements},
                                                 {"GatherGrad", MakeGatherGrad},
                                                 {"GatherElementsGrad", MakeGatherGrad}});

}  // namespace
}  // namespace gr::cpu
