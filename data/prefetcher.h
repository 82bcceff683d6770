// Gathers batches on a thread of its own, ahead of the steps. Not part of the public API.
#pragma once

#include <array>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "graphrun/data/examples.h"

namespace gr {

struct BatchOrder {
  int64_t batch = 1;
  bool shuffle = true;
  uint64_t seed = 0;
  // Where to start, counted from 0.
  int64_t epoch = 0;
  int64_t batch_in_epoch = 0;
  // Leaves out an epoch's last batch if it is short, unless it is the only one.
  bool whole_batches_only = false;
  // One epoch only, with images that are not changed at random.
  bool evaluation = false;
  // If set, it says which parts of a batch of that many rows are wanted. The feeds then hold just
  // those, one after the other, and no others are read. Only the constructor calls it.
  std::function<std::vector<Range>(int64_t rows)> own_parts;
};

// Waking a thread costs as much as a small step, so batches change hands many at a time, in chunks.
class Prefetcher {
 public:
  // If `examples` has columns, it must have rows. Batches lie in the pinned memory of `session`, if
  // one is given.
  Prefetcher(Examples examples, const BatchOrder& order, Session* session = nullptr);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  // Goes on from epoch to epoch without end. A batch stays valid until the second call after.
  // A row that cannot be read is an error of the call that would return it.
  const Feeds& Next();
  // The rows of the batch that Next() last returned, those of other parts included.
  int64_t global_rows() const { return global_rows_; }

 private:
  struct Batch {
    Feeds feeds;
    int64_t global_rows = 0;
    std::exception_ptr failure;
  };
  struct Chunk {
    // One per column.
    std::vector<Tensor> storage;
    std::vector<Batch> batches;
  };
  // One being read, the one before it, which a running step may still use, and one being filled.
  static constexpr int kChunks = 3;

  void FillChunks();
  // Returns whether later batches can follow.
  bool Fill(Chunk& chunk);
  void FillBatch(Chunk& chunk, int64_t index);
  // The place in the epoch of the next batch.
  Range Advance();
  int64_t RowAt(int64_t place) const;

  const Examples examples_;
  std::array<Chunk, kChunks> chunks_;
  int64_t batches_per_chunk_ = 1;
  // By the rows of the batch: a whole one, or an epoch's last.
  std::map<int64_t, std::vector<Range>> own_parts_;
  int64_t most_own_rows_ = 0;
  int threads_ = 1;

  // The reader's own.
  int64_t batches_read_ = 0;
  int64_t global_rows_ = 0;

  // The filling thread's own.
  BatchOrder position_;
  std::vector<int64_t> epoch_order_;
  std::vector<int64_t> own_rows_;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t chunks_filled_ = 0;
  int64_t chunk_being_read_ = 0;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace gr
