#include <array>
#include <numeric>

#include "graphrun/ops/geometry.h"
#include "graphrun/runtime/cpu/kernels/gemm_simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

Kernel MakeCopy(const OpContext& context) {
  return {[bytes = context.output().bytes()](const KernelArgs& args) {
    CopyBytes(args, args.outputs[0], args.inputs[0], bytes);
  }};
}

Kernel MakeDimSize(const OpContext& context) {
  const Shape& shape = context.input(0).shape;
  return {[size = shape[shape.Axis(context.attrs().GetInt("axis"))]](const KernelArgs& args) {
    *args.output<int64_t>() = size;
  }};
}

Kernel MakeIota(const OpContext& context) {
  return {[count = context.output().shape.elements()](const KernelArgs& args) {
    std::iota(args.output<int64_t>(), args.output<int64_t>() + count, int64_t{0});
  }};
}

// Fills `count` rows of the result, where a row is its last axis.
template <size_t kBytes>
void TransposeRows(const TransposeGeometry& g, void* x, void* y, int64_t first, int64_t count) {
  const int last = g.rank - 1;
  const int64_t width = g.sizes[last];
  for (int64_t row = first; row < first + count; ++row) {
    int64_t offset = 0;
    int64_t rest = row;
    for (int axis = last - 1; axis >= 0; --axis) {
      offset += rest % g.sizes[axis] * g.strides[axis];
      rest /= g.sizes[axis];
    }
    const std::byte* from = At(x, offset * kBytes);
    std::byte* to = At(y, row * width * kBytes);
    if (g.strides[last] == 1) {
      std::memcpy(to, from, width * kBytes);
      continue;
    }
    const size_t step = g.strides[last] * kBytes;
    for (int64_t i = 0; i < width; ++i) std::memcpy(to + i * kBytes, from + i * step, kBytes);
  }
}

// Where the input's last axis moves, square tiles use each cache line of both sides whole.
template <typename T>
Kernel MakeTiledTranspose(const TransposeGeometry& g) {
  constexpr int64_t kSide = 64;
  const int last = g.rank - 1;
  const int inner = static_cast<int>(std::ranges::find(g.strides, 1) - g.strides);
  std::array<int64_t, kMaxRank> out_strides{};
  std::array<int64_t, kMaxRank> tiles{};
  int64_t count = 1;
  for (int64_t axis = last, stride = 1; axis >= 0; stride *= g.sizes[axis--]) {
    out_strides[axis] = stride;
    tiles[axis] = CeilDiv(g.sizes[axis], axis == last || axis == inner ? kSide : 1);
    count *= tiles[axis];
  }
  const int64_t grain = GrainOf(std::min(kSide, g.sizes[last]) * std::min(kSide, g.sizes[inner]));
  return {[=, transpose = TheGemmLoops<T>().transpose](const KernelArgs& args) {
    ForRanges(args, count, grain, [&](int64_t first, int64_t items, void*) {
      for (int64_t item = first; item < first + items; ++item) {
        const T* from = args.input<T>(0);
        T* to = args.output<T>();
        std::array<int64_t, kMaxRank> left{};
        for (int64_t axis = last, rest = item; axis >= 0; rest /= tiles[axis--]) {
          const int64_t place = rest % tiles[axis] * (axis == last || axis == inner ? kSide : 1);
          from += place * g.strides[axis];
          to += place * out_strides[axis];
          left[axis] = std::min(kSide, g.sizes[axis] - place);
        }
        transpose({from, g.strides[last]}, left[last], left[inner], {to, out_strides[inner]});
      }
    });
  }};
}

Kernel MakeTranspose(const OpContext& context) {
  const TransposeGeometry g = TransposeGeometryOf(context);
  const size_t bytes = SizeOf(context.output().dtype);
  if (g.rank > 1 && g.strides[g.rank - 1] != 1 && bytes >= sizeof(float)) {
    return bytes == sizeof(float) ? MakeTiledTranspose<float>(g) : MakeTiledTranspose<double>(g);
  }
  const int64_t width = g.sizes[g.rank - 1];
  const int64_t rows = context.output().shape.elements() / width;
  const auto loop = VisitWidth(context.output().dtype,
                               []<typename Word>(Word) { return &TransposeRows<sizeof(Word)>; });
  return {[=](const KernelArgs& args) {
    // Neighbouring rows read the same cache lines, so a piece takes several.
    ForRanges(args, rows, RoundUp(GrainOf(width), 16), [&](int64_t first, int64_t count, void*) {
      loop(g, args.inputs[0], args.outputs[0], first, count);
    });
  }};
}

// Copies a slice out of its whole, or into it.
class SliceCopy {
 public:
  SliceCopy(const SliceGeometry& slice, DType dtype)
      : slice_(slice),
        place_bytes_(slice.whole.inner * SizeOf(dtype)),
        runs_(slice.step == 1 ? 1 : slice.count),
        run_bytes_(place_bytes_ * (slice.step == 1 ? slice.count : 1)) {}

  void Run(const KernelArgs& args, void* whole, void* part, bool into_whole) const {
    if (run_bytes_ == 0) return;
    const int64_t total = slice_.whole.outer * runs_;
    ForRanges(args, total, GrainOf(run_bytes_ / 16), [&](int64_t first, int64_t count, void*) {
      for (int64_t run = first; run < first + count; ++run) {
        const int64_t place =
            run / runs_ * slice_.whole.size + slice_.start + run % runs_ * slice_.step;
        std::byte* in_whole = At(whole, place * place_bytes_);
        std::byte* in_part = At(part, run * run_bytes_);
        std::memcpy(into_whole ? in_whole : in_part, into_whole ? in_part : in_whole, run_bytes_);
      }
    });
  }

 private:
  SliceGeometry slice_;
  int64_t place_bytes_;
  int64_t runs_;  // Unbroken ones, per outer index.
  int64_t run_bytes_;
};

Kernel MakeSlice(const OpContext& context) {
  const SliceCopy copy(SliceGeometryOf(context), context.output().dtype);
  return {
      [copy](const KernelArgs& args) { copy.Run(args, args.inputs[0], args.outputs[0], false); }};
}

Kernel MakeSliceGrad(const OpContext& context) {
  const SliceCopy copy(SliceGeometryOf(context), context.output().dtype);
  return {[copy, bytes = context.output().bytes()](const KernelArgs& args) {
    ZeroBytes(args, args.outputs[0], bytes);
    copy.Run(args, args.outputs[0], args.inputs[0], true);
  }};
}

Kernel MakeConcat(const OpContext& context) {
  const TensorType& result = context.output();
  const int axis = result.shape.Axis(context.attrs().GetInt("axis"));
  std::vector<SliceCopy> copies;
  SliceGeometry slice = {.whole = AroundAxis(result.shape, axis), .step = 1};
  for (int i = 0; i < context.input_count(); ++i) {
    slice.count = context.input(i).shape[axis];
    copies.emplace_back(slice, result.dtype);
    slice.start += slice.count;
  }
  return {[copies](const KernelArgs& args) {
    for (size_t i = 0; i < copies.size(); ++i) {
      copies[i].Run(args, args.outputs[0], args.inputs[i], true);
    }
  }};
}

const KernelFamily kShapeKernels(CpuKernels(), {{"Reshape", MakeCopy},
                                                {"ReshapeLike", MakeCopy},
                                                {"ExpandDims", MakeCopy},
                                                {"Squeeze", MakeCopy},
                                                {"StopGradient", MakeCopy},
                                                {"ReadVariable", MakeCopy},
                                                {"Transpose", MakeTranspose},
                                                {"Concat", MakeConcat},
                                                {"ConcatGrad", MakeSlice},
                                                {"Slice", MakeSlice},
                                                {"SliceGrad", MakeSliceGrad},
                                                {"ZerosLike", ZerosKernel},
                                                {"Zeros", ZerosKernel},
                                                {"SizedZeros", ZerosKernel},
                                                {"Iota", MakeIota},
                                                {"DimSize", MakeDimSize}});

}  // namespace
}  // namespace gr::cpu
