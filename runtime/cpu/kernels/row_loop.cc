// The kernel of row_loops.h.
#include "graphrun/runtime/cpu/kernels/body.h"

namespace gr::cpu {
namespace {

// 0 for a value without rows.
size_t RowBytes(const TensorType& type) {
  return type.shape.rank() > 1 ? type.shape.back() * SizeOf(type.dtype) : 0;
}

PlannedBody BodyForRows(const OpContext& context, int64_t rows) {
  std::vector<InputBinding> arguments;
  for (int i = 0; i < context.input_count(); ++i) {
    Shape& shape = arguments.emplace_back(InputBinding{context.input(i)}).type.shape;
    if (shape.rank() < 2) continue;
    // They go where there are several, since a reduction may also name an axis of size 1.
    const auto longest = std::max_element(shape.begin(), shape.end() - 1);
    std::fill(shape.begin(), shape.end() - 1, 1);
    *longest = rows;
  }
  return {context.attrs().GetGraph("body"), arguments};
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
  const PlannedBody full = BodyForRows(context, block);
  const PlannedBody last = rows % block == 0 ? full : BodyForRows(context, rows % block);

  ScratchLayout layout;
  layout.Add(std::max(full.scratch_bytes(), last.scratch_bytes()));
  const size_t inner_at =
      layout.Add(std::max(full.piece_scratch_bytes(), last.piece_scratch_bytes()));
  const size_t ends_at = layout.Add(row_bytes.size() * sizeof(void*));
  const auto run = [=](const KernelArgs& args) {
    ForRanges(args, rows, kBlocksPerPiece * block,
              [&](int64_t first, int64_t count, void* scratch) {
                WorkersOfAPiece workers(At(scratch, inner_at));
                void** const ends = At<void*>(scratch, ends_at);
                for (int64_t row = first; row < first + count; row += block) {
                  for (int i = 0; i < std::ssize(row_bytes); ++i) {
                    void* const whole = i < inputs ? args.inputs[i] : args.outputs[i - inputs];
                    // One that lends only its type has no memory.
                    ends[i] = whole != nullptr ? At(whole, row * row_bytes[i]) : nullptr;
                  }
                  (row + block <= rows ? full : last).Run(ends, scratch, workers);
                }
              });
  };
  return {.run = run, .piece_scratch_bytes = layout.bytes()};
}

const KernelFamily kRowLoopKernels(CpuKernels(), {{"RowLoop", MakeRowLoop}});

}  // namespace
}  // namespace gr::cpu
