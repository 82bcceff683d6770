#include "graphrun/runtime/cpu/kernels/row_blocks.h"

#include <algorithm>
#include <exception>
#include <mutex>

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

}  // namespace

Kernel InBlocksOfRows(const OpContext& context, const RowBlocks& blocks,
                      const std::function<Kernel(int64_t)>& make) {
  const int64_t block = blocks.rows_per_block;
  const Kernel full = make(block);
  const Kernel last = blocks.rows % block == 0 ? full : make(blocks.rows % block);
  ScratchLayout layout;
  layout.Add(std::max(full.scratch_bytes, last.scratch_bytes));
  const size_t inner_at = layout.Add(std::max(full.piece_scratch_bytes, last.piece_scratch_bytes));
  const size_t ends_at = layout.Add(blocks.row_bytes.size() * sizeof(void*));
  const auto run_block = [=, inputs = context.input_count()](const KernelArgs& args, int64_t row,
                                                             void* scratch) {
    WorkersOfAPiece workers(At(scratch, inner_at));
    void** const ends = At<void*>(scratch, ends_at);
    for (int i = 0; i < std::ssize(blocks.row_bytes); ++i) {
      void* const whole = i < inputs ? args.inputs[i] : args.outputs[i - inputs];
      // One that lends only its type has no memory.
      ends[i] = whole != nullptr ? At(whole, row * blocks.row_bytes[i]) : nullptr;
    }
    (row + block <= blocks.rows ? full : last).run({ends, ends + inputs, scratch, &workers});
  };
  const auto run = [=](const KernelArgs& args) {
    // Pieces may not throw. The first one's error counts, whichever thread meets one first.
    std::mutex mutex;
    std::pair<int64_t, std::exception_ptr> failure = {blocks.rows, nullptr};
    ForRanges(args, blocks.rows, blocks.blocks_per_piece * block,
              [&](int64_t first, int64_t count, void* scratch) {
                try {
                  for (int64_t row = first; row < first + count; row += block)
                    run_block(args, row, scratch);
                } catch (...) {
                  const std::lock_guard lock(mutex);
                  if (first < failure.first) failure = {first, std::current_exception()};
                }
              });
    if (failure.second) std::rethrow_exception(failure.second);
  };
  return {.run = run, .piece_scratch_bytes = layout.bytes()};
}

}  // namespace gr::cpu
