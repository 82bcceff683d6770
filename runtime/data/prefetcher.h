// Gathers batches on a thread of its own, ahead of the steps. Not part of the public API.
#pragma once

#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "graphrun/runtime/data/examples.h"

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
  const Feeds& Next();

 private:
  struct Chunk {
    // One per column.
    std::vector<Tensor> storage;
    std::vector<Feeds> batches;
  };
  // One being read, the one before it, which a running step may still use, and one being filled.
  static constexpr int kChunks = 3;

  void FillChunks();
  void Fill(Chunk& chunk);
  std::span<const int64_t> NextRows();

  const Examples examples_;
  std::array<Chunk, kChunks> chunks_;
  int64_t batches_per_chunk_ = 1;

  // The reader's own.
  int64_t batches_read_ = 0;

  // The filling thread's own.
  BatchOrder position_;
  std::vector<int64_t> epoch_rows_;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t chunks_filled_ = 0;
  int64_t chunk_being_read_ = 0;
  bool stopping_ = false;
  std::exception_ptr failure_;

  std::thread thread_;
};

}  // namespace gr
