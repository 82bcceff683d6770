// The kernels of row_loops.h and narrow_layers.h.
#include <bit>
#include <cmath>

#include "graphrun/runtime/cpu/kernels/body.h"
#include "graphrun/runtime/cpu/kernels/row_blocks.h"
#include "graphrun/runtime/cpu/narrow_layers.h"

namespace gr::cpu {
namespace {

// How many of a value's first axes are the rows: none, if it is whole.
using AxesOfRows = std::function<int(const TensorType&)>;

Kernel KernelForRows(const OpContext& context, const AxesOfRows& axes_of, int64_t rows) {
  std::vector<InputBinding> arguments;
  for (int i = 0; i < context.input_count(); ++i) {
    Shape& shape = arguments.emplace_back(InputBinding{context.input(i)}).type.shape;
    const auto end = shape.begin() + axes_of(context.input(i));
    if (end == shape.begin()) continue;
    // They go where there are several, since a reduction may also name an axis of size 1.
    const auto first = std::find_if(shape.begin(), end - 1, [](int64_t size) { return size > 1; });
    std::fill(shape.begin(), end, 1);
    *first = rows;
  }
  const PlannedBody body(context.attrs().GetGraph("body"), arguments);
  return {[body](const KernelArgs& args) { body.Run(args.inputs, args.scratch, *args.workers); },
          body.scratch_bytes(), body.piece_scratch_bytes()};
}

RowBlocks AllRows(const OpContext& context, const AxesOfRows& axes_of) {
  RowBlocks blocks = {.rows = context.input(0).shape.elements(0, axes_of(context.input(0)))};
  for (int i = 0; i < context.input_count() + context.output_count(); ++i) {
    const int k = i - context.input_count();
    const TensorType& type = k < 0 ? context.input(i) : context.output(k);
    blocks.row_bytes.push_back(axes_of(type) > 0 ? type.bytes() / blocks.rows : 0);
  }
  return blocks;
}

Kernel MakeRowLoop(const OpContext& context) {
  constexpr int64_t kBlockBytes = 32 << 10;
  const auto axes_of = [](const TensorType& type) { return std::max(type.shape.rank() - 1, 0); };
  RowBlocks blocks = AllRows(context, axes_of);
  blocks.rows_per_block =
      std::min(blocks.rows, CeilDiv(kBlockBytes, std::ranges::max(blocks.row_bytes)));
  blocks.blocks_per_piece = 4;
  return InBlocksOfRows(context, blocks,
                        [&](int64_t rows) { return KernelForRows(context, axes_of, rows); });
}

// The blocks and the pieces settle the order of the sums, so they follow from the rows alone.
Kernel MakeNarrowLayers(const OpContext& context) {
  constexpr int64_t kMostPieces = 64;
  const auto axes_of = [rows = FlatRows(context.input(0))](const TensorType& type) {
    return FlatRows(type) == rows ? RowAxes(type) : 0;
  };
  RowBlocks blocks = AllRows(context, axes_of);
  blocks.rows_per_block = 64;
  // Each piece has sums of its own to write and to add, so their number grows only as the root.
  const int64_t count = CeilDiv(blocks.rows, blocks.rows_per_block);
  const auto pieces = std::bit_floor(static_cast<uint64_t>(2 * std::sqrt(count)));
  blocks.blocks_per_piece = CeilDiv(count, std::min<int64_t>(kMostPieces, pieces));
  blocks.sums = context.attrs().GetInts("sums");
  return InBlocksOfRows(context, blocks,
                        [&](int64_t rows) { return KernelForRows(context, axes_of, rows); });
}

const KernelFamily kRowLoopKernels(CpuKernels(),
                                   {{"RowLoop", MakeRowLoop}, {"NarrowLayers", MakeNarrowLayers}});

}  // namespace
}  // namespace gr::cpu
