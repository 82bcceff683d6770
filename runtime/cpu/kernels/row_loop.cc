// The kernel of row_loops.h.
#include "graphrun/runtime/cpu/kernels/body.h"
#include "graphrun/runtime/cpu/kernels/row_blocks.h"

namespace gr::cpu {
namespace {

// 0 for a value without rows.
size_t RowBytes(const TensorType& type) {
  return type.shape.rank() > 1 ? type.shape.back() * SizeOf(type.dtype) : 0;
}

Kernel KernelForRows(const OpContext& context, int64_t rows) {
  std::vector<InputBinding> arguments;
  for (int i = 0; i < context.input_count(); ++i) {
    Shape& shape = arguments.emplace_back(InputBinding{context.input(i)}).type.shape;
    if (shape.rank() < 2) continue;
    // They go where there are several, since a reduction may also name an axis of size 1.
    const auto longest = std::max_element(shape.begin(), shape.end() - 1);
    std::fill(shape.begin(), shape.end() - 1, 1);
    *longest = rows;
  }
  const PlannedBody body(context.attrs().GetGraph("body"), arguments);
  return {[body](const KernelArgs& args) { body.Run(args.inputs, args.scratch, *args.workers); },
          body.scratch_bytes(), body.piece_scratch_bytes()};
}

Kernel MakeRowLoop(const OpContext& context) {
  constexpr int64_t kBlockBytes = 32 << 10;
  constexpr int64_t kBlocksPerPiece = 4;
  const int inputs = context.input_count();
  std::vector<size_t> row_bytes;
  row_bytes.reserve(inputs + context.output_count());
  for (int i = 0; i < inputs; ++i) row_bytes.push_back(RowBytes(context.input(i)));
  for (const TensorType& type : context.node().types) row_bytes.push_back(RowBytes(type));
  const int64_t rows = InputRows(context).outer;
  const int64_t block = std::min(rows, CeilDiv(kBlockBytes, std::ranges::max(row_bytes)));
  return InBlocksOfRows(context, {rows, block, kBlocksPerPiece, row_bytes},
                        [&](int64_t count) { return KernelForRows(context, count); });
}

const KernelFamily kRowLoopKernels(CpuKernels(), {{"RowLoop", MakeRowLoop}});

}  // namespace
}  // namespace gr::cpu
