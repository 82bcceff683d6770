#include "graphrun/runtime/data/prefetcher.h"

#include <algorithm>
#include <numeric>

#include "graphrun/runtime/data/shuffle.h"

namespace gr {
namespace {

constexpr int64_t kChunkBytes = 2 << 20;
constexpr int64_t kMostBatchesPerChunk = 64;
constexpr size_t kCacheLine = 64;

int64_t RowElements(const Tensor& array) { return array.shape().elements(1, array.shape().rank()); }

template <typename From, typename To>
void CopyRows(const From* from, std::span<const int64_t> rows, int64_t row_elements, To* to) {
  // Shuffled rows defeat the processor's own prefetching.
  constexpr size_t kRowsAhead = 4;
  const size_t bytes_ahead = std::min(row_elements * sizeof(From), 16 * kCacheLine);
  for (size_t i = 0; i < rows.size(); ++i) {
    const From* later = from + rows[std::min(i + kRowsAhead, rows.size() - 1)] * row_elements;
    for (size_t at = 0; at < bytes_ahead; at += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(later) + at);
    }
    to = std::copy_n(from + rows[i] * row_elements, row_elements, to);
  }
}

void Gather(const Tensor& from, std::span<const int64_t> rows, Tensor& to) {
  VisitDType(to.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto copy = [&](const auto* all) {
      CopyRows(all, rows, RowElements(from), to.data<T>());
    };
    if (from.dtype() == kUInt8) return copy(from.data<uint8_t>());
    copy(from.data<T>());
  });
}

}  // namespace

Prefetcher::Prefetcher(Examples examples, const BatchOrder& order, Session* session)
    : examples_(std::move(examples)), position_(order) {
  if (examples_.columns.empty()) return;
  position_.batch = std::min(order.batch, examples_.rows);
  int64_t batch_bytes = 1;
  for (const Examples::Column& column : examples_.columns) {
    batch_bytes += position_.batch * RowElements(column.values) * SizeOf(column.input_dtype);
  }
  batches_per_chunk_ = std::clamp<int64_t>(kChunkBytes / batch_bytes, 1, kMostBatchesPerChunk);
  for (Chunk& chunk : chunks_) {
    for (const Examples::Column& column : examples_.columns) {
      Shape shape = column.values.shape();
      shape[0] = batches_per_chunk_ * position_.batch;
      const TensorType type = {column.input_dtype, shape};
      chunk.storage.push_back(session != nullptr ? session->PinnedTensor(type) : Tensor(type));
    }
    chunk.batches.resize(batches_per_chunk_);
  }
  thread_ = std::thread([this] { FillChunks(); });
}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

const Feeds& Prefetcher::Next() {
  if (examples_.columns.empty()) return examples_.whole;
  const int64_t chunk = batches_read_ / batches_per_chunk_;
  const int64_t batch = batches_read_ % batches_per_chunk_;
  if (batch == 0) {
    std::unique_lock lock(mutex_);
    chunk_being_read_ = chunk;
    changed_.notify_all();
    changed_.wait(lock, [&] { return chunks_filled_ > chunk || failure_; });
    if (failure_) std::rethrow_exception(failure_);
  }
  ++batches_read_;
  return chunks_[chunk % kChunks].batches[batch];
}

void Prefetcher::FillChunks() {
  try {
    for (int64_t chunk = 0;; ++chunk) {
      {
        std::unique_lock lock(mutex_);
        chunks_filled_ = chunk;
        changed_.notify_all();
        changed_.wait(lock, [&] { return chunk <= chunk_being_read_ + 1 || stopping_; });
        if (stopping_) return;
      }
      Fill(chunks_[chunk % kChunks]);
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }
}

void Prefetcher::Fill(Chunk& chunk) {
  int64_t first = 0;
  for (Feeds& feeds : chunk.batches) {
    const std::span<const int64_t> rows = NextRows();
    feeds = examples_.whole;
    for (size_t k = 0; k < examples_.columns.size(); ++k) {
      Tensor batch = chunk.storage[k].Rows(first, std::ssize(rows));
      Gather(examples_.columns[k].values, rows, batch);
      feeds.emplace_back(examples_.columns[k].input, std::move(batch));
    }
    first += position_.batch;
  }
}

std::span<const int64_t> Prefetcher::NextRows() {
  const int64_t rows = examples_.rows;
  const int64_t fewest = position_.whole_batches_only ? position_.batch : 1;
  if (rows - position_.batch_in_epoch * position_.batch < fewest) {
    ++position_.epoch;
    position_.batch_in_epoch = 0;
    epoch_rows_.clear();
  }
  if (epoch_rows_.empty() && position_.shuffle) {
    epoch_rows_ = ShuffledRows(rows, position_.seed, position_.epoch);
  } else if (epoch_rows_.empty()) {
    epoch_rows_.resize(rows);
    std::iota(epoch_rows_.begin(), epoch_rows_.end(), 0);
  }
  const int64_t first = position_.batch_in_epoch++ * position_.batch;
  return std::span(epoch_rows_).subspan(first, std::min(position_.batch, rows - first));
}

}  // namespace gr
