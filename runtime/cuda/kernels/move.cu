// The ops that move elements without computing.
#include <vector>

#include "graphrun/runtime/cuda/kernels/indexing.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"
#include "graphrun/runtime/cuda/kernels/threads.h"

namespace gr::cuda {
namespace {

// A thread writes 16 bytes: those of `from`, or `value` if there is no source.
struct WriteChunks {
  static constexpr size_t kChunk = sizeof(Float4);

  GR_DEVICE void operator()(int i) const {
    const size_t first = i * kChunk;
    if (first + kChunk <= bytes && IsAligned(to) && IsAligned(from)) {
      Float4 chunk;
      memset(&chunk, value, kChunk);
      if (from != nullptr) chunk = Load4(reinterpret_cast<const float*>(from + first));
      return Store4(reinterpret_cast<float*>(to + first), chunk);
    }
    for (size_t at = first; at < std::min(first + kChunk, bytes); ++at) {
      to[at] = from == nullptr ? value : from[at];
    }
  }

  void Run(const KernelArgs& args) const { ForEach(args, CeilDiv(bytes, kChunk), *this); }

  uint8_t* to;
  const uint8_t* from;
  uint8_t value;
  size_t bytes;
};

// Where the moved elements lie in a tensor.
struct Places {
  int first = 0;
  IndexMap map = IndexMap().AddAxis(2, 1);
};

struct Move {
  template <typename Word>
  GR_DEVICE void MoveWord(int i) const {
    static_cast<Word*>(to)[targets.first + targets.map(i)] =
        static_cast<const Word*>(from)[sources.first + sources.map(i)];
  }

  GR_DEVICE void operator()(int i) const {
    if (size == 8) return MoveWord<uint64_t>(i);
    if (size == 4) return MoveWord<uint32_t>(i);
    if (size == 2) return MoveWord<uint16_t>(i);
    MoveWord<uint8_t>(i);
  }

  void Run(const KernelArgs& args, int input = 0) const {
    Move bound = *this;
    bound.from = args.inputs[input];
    bound.to = args.outputs[0];
    ForEach(args, count, bound);
  }

  size_t size;
  int64_t count;
  Places sources;
  Places targets;
  const void* from;
  void* to;
};

int64_t ElementsOf(const SliceGeometry& slice) {
  return slice.whole.outer * slice.count * slice.whole.inner;
}

Places PlacesOf(const SliceGeometry& slice) {
  const auto [outer, size, inner] = slice.whole;
  const int64_t step = slice.count > 1 ? slice.step : 1;
  return {
      static_cast<int>(slice.start * inner),
      IndexMap().AddAxis(outer, size * inner).AddAxis(slice.count, step * inner).AddAxis(inner, 1)};
}

Kernel MakeCopy(const OpContext& context, Device& /*device*/) {
  return {[bytes = context.output().bytes()](const KernelArgs& args) {
    CopyBytes(args, args.outputs[0], args.inputs[0], bytes);
  }};
}

Kernel MakeZerosNode(const OpContext& context, Device& /*device*/) {
  return MakeZeros(context.output().bytes());
}

Kernel MakeTransposeNode(const OpContext& context, Device& /*device*/) {
  return MakeTranspose(TransposeGeometryOf(context), context.output().dtype);
}

Kernel MakeSlice(const OpContext& context, Device& /*device*/) {
  const SliceGeometry slice = SliceGeometryOf(context);
  const Move move = {SizeOf(context.output().dtype), ElementsOf(slice), PlacesOf(slice)};
  return {[=](const KernelArgs& args) { move.Run(args); }};
}

Kernel MakeSliceGrad(const OpContext& context, Device& /*device*/) {
  const SliceGeometry slice = SliceGeometryOf(context);
  const Move move = {SizeOf(context.output().dtype), ElementsOf(slice), Places(), PlacesOf(slice)};
  return {[=, bytes = context.output().bytes()](const KernelArgs& args) {
    FillBytes(args, args.outputs[0], 0, bytes);
    move.Run(args);
  }};
}

Kernel MakeConcat(const OpContext& context, Device& /*device*/) {
  const Shape& shape = context.output().shape;
  const int axis = shape.Axis(context.attrs().GetInt("axis"));
  SliceGeometry part = {AroundAxis(shape, axis), 0, 1, 0};
  std::vector<Move> moves;
  for (int i = 0; i < context.input_count(); ++i) {
    part.start += part.count;
    part.count = context.input(i).shape[axis];
    moves.push_back({SizeOf(context.output().dtype), ElementsOf(part), Places(), PlacesOf(part)});
  }
  return {[=](const KernelArgs& args) {
    for (int i = 0; i < static_cast<int>(moves.size()); ++i) moves[i].Run(args, i);
  }};
}

}  // namespace

void CopyBytes(const KernelArgs& args, void* to, const void* from, size_t bytes) {
  if (to == from) return;
  WriteChunks{static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), 0, bytes}.Run(args);
}

void FillBytes(const KernelArgs& args, void* to, uint8_t value, size_t bytes) {
  WriteChunks{static_cast<uint8_t*>(to), nullptr, value, bytes}.Run(args);
}

Kernel MakeZeros(size_t bytes) {
  return {[=](const KernelArgs& args) { FillBytes(args, args.outputs[0], 0, bytes); }};
}

Kernel MakeTranspose(const TransposeGeometry& geometry, DType dtype) {
  Move move = {SizeOf(dtype), 1, {0, IndexMap()}};
  for (int axis = 0; axis < geometry.rank; ++axis) {
    move.sources.map.AddAxis(geometry.sizes[axis], geometry.strides[axis]);
    move.count *= geometry.sizes[axis];
  }
  return {[=](const KernelArgs& args) { move.Run(args); }};
}

Factories MoveFactories() {
  return {{"Reshape", MakeCopy},     {"ReshapeLike", MakeCopy},    {"ExpandDims", MakeCopy},
          {"Squeeze", MakeCopy},     {"StopGradient", MakeCopy},   {"ReadVariable", MakeCopy},
          {"Zeros", MakeZerosNode},  {"ZerosLike", MakeZerosNode}, {"Slice", MakeSlice},
          {"ConcatGrad", MakeSlice}, {"SliceGrad", MakeSliceGrad}, {"Transpose", MakeTransposeNode},
          {"Concat", MakeConcat},    {"SizedZeros", MakeZerosNode}};
}

}  // namespace gr::cuda
