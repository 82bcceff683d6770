#include "graphrun/runtime/cpu/kernels/row_blocks.h"

#include <algorithm>
#include <exception>
#include <mutex>

#include "graphrun/runtime/cpu/kernels/simd.h"

namespace gr::cpu {
namespace {

// A piece runs all of a kernel's pieces itself.
class WorkersOfAPiece final : public Workers {
 public:
  explicit WorkersOfAPiece(void* scratch) : scratch_(scratch) {}
  void Run(int64_t pieces, Body body, const void* closure) override {
    for (int64_t piece = 0; piece < pieces; ++piece) body(closure, piece, scratch_);
  }

 private:
  void* scratch_;
};

// A result that is added up.
struct SumOfBlocks {
  int result;
  int64_t elements;
  // Among the sums of a piece, and among the terms of a block.
  size_t offset;
  StepLoop add;

  void Add(void* to, const void* term) const {
    const void* operands[] = {to, term, to};
    add(operands, to, elements);
  }
};

}  // namespace

Kernel InBlocksOfRows(const OpContext& context, const RowBlocks& blocks,
                      const std::function<Kernel(int64_t)>& make) {
  const int64_t block = blocks.rows_per_block;
  const int64_t piece_rows = blocks.blocks_per_piece * block;
  const int64_t pieces = CeilDiv(blocks.rows, piece_rows);
  const Kernel full = make(block);
  const Kernel last = blocks.rows % block == 0 ? full : make(blocks.rows % block);
  ScratchLayout of_sums;
  std::vector<SumOfBlocks> sums;
  for (const int64_t k : blocks.sums) {
    const TensorType& type = context.output(static_cast<int>(k));
    sums.push_back({static_cast<int>(k), type.shape.elements(), of_sums.Add(type.bytes()),
                    LoopFor(ScalarOp::kAdd, type.dtype)});
  }
  const auto sum_of_piece = [=](const KernelArgs& args, const SumOfBlocks& sum, int64_t piece) {
    return piece == 0 ? args.outputs[sum.result]
                      : At(args.scratch, (piece - 1) * of_sums.bytes() + sum.offset);
  };
  ScratchLayout layout;
  layout.Add(std::max(full.scratch_bytes, last.scratch_bytes));
  const size_t inner_at = layout.Add(std::max(full.piece_scratch_bytes, last.piece_scratch_bytes));
  const size_t ends_at = layout.Add(blocks.row_bytes.size() * sizeof(void*));
  const size_t terms_at = layout.Add(of_sums.bytes());
  const auto run_block = [=, inputs = context.input_count()](const KernelArgs& args, int64_t row,
                                                             void* scratch) {
    WorkersOfAPiece workers(At(scratch, inner_at));
    void** const ends = At<void*>(scratch, ends_at);
    for (int i = 0; i < std::ssize(blocks.row_bytes); ++i) {
      void* const whole = i < inputs ? args.inputs[i] : args.outputs[i - inputs];
      // One that lends only its type has no memory.
      ends[i] = whole != nullptr ? At(whole, row * blocks.row_bytes[i]) : nullptr;
    }
    const bool starts_piece = row % piece_rows == 0;
    for (const SumOfBlocks& sum : sums) {
      ends[inputs + sum.result] = starts_piece ? sum_of_piece(args, sum, row / piece_rows)
                                               : At(scratch, terms_at + sum.offset);
    }
    (row + block <= blocks.rows ? full : last).run({ends, ends + inputs, scratch, &workers});
    if (starts_piece) return;
    for (const SumOfBlocks& sum : sums) {
      sum.Add(sum_of_piece(args, sum, row / piece_rows), ends[inputs + sum.result]);
    }
  };
  const auto run = [=](const KernelArgs& args) {
    // Pieces may not throw. The first one's error counts, whichever thread meets one first.
    std::mutex mutex;
    std::pair<int64_t, std::exception_ptr> failure = {blocks.rows, nullptr};
    ForRanges(args, blocks.rows, piece_rows, [&](int64_t first, int64_t count, void* scratch) {
      try {
        for (int64_t row = first; row < first + count; row += block) run_block(args, row, scratch);
      } catch (...) {
        const std::lock_guard lock(mutex);
        if (first < failure.first) failure = {first, std::current_exception()};
      }
    });
    if (failure.second) std::rethrow_exception(failure.second);
    args.ParallelFor(std::ssize(sums), [&](int64_t k, void*) {
      for (int64_t piece = 1; piece < pieces; ++piece) {
        sums[k].Add(args.outputs[sums[k].result], sum_of_piece(args, sums[k], piece));
      }
    });
  };
  return {run, (pieces - 1) * of_sums.bytes(), layout.bytes()};
}

}  // namespace gr::cpu
