#include "graphrun/data/prefetcher.h"

#include <algorithm>
#include <utility>

#include "graphrun/base/cores.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/shuffle.h"

namespace gr {
namespace {

constexpr int64_t kChunkBytes = 2 << 20;
// An evaluation's chunks come on top of those of the training, which wait meanwhile.
constexpr int64_t kEvaluationChunkBytes = 256 << 10;
constexpr int64_t kMostBatchesPerChunk = 64;

}  // namespace

Prefetcher::Prefetcher(Examples examples, const BatchOrder& order, Session* session)
    : examples_(std::move(examples)), position_(order) {
  if (examples_.columns.empty()) return;
  if (session != nullptr) threads_ = std::max(session->options().threads, 1);
  position_.batch = std::min(order.batch, examples_.rows);
  for (const int64_t rows : {position_.batch, (examples_.rows - 1) % position_.batch + 1}) {
    own_parts_[rows] = order.own_parts ? order.own_parts(rows) : std::vector<Range>{{0, rows}};
    int64_t own_rows = 0;
    for (const Range& part : own_parts_[rows]) own_rows += part.count;
    most_own_rows_ = std::max(most_own_rows_, own_rows);
  }

  int64_t batch_bytes = 1;
  for (const Examples::Column& column : examples_.columns) {
    batch_bytes += most_own_rows_ * RowElements(column.values.shape()) * SizeOf(column.input_dtype);
  }
  const int64_t chunk_bytes = order.evaluation ? kEvaluationChunkBytes : kChunkBytes;
  batches_per_chunk_ = std::clamp<int64_t>(chunk_bytes / batch_bytes, 1, kMostBatchesPerChunk);
  for (Chunk& chunk : chunks_) {
    for (const Examples::Column& column : examples_.columns) {
      const TensorType type = {
          column.input_dtype, WithRows(column.values.shape(), batches_per_chunk_ * most_own_rows_)};
      chunk.storage.push_back(session != nullptr ? session->PinnedTensor(type) : Tensor(type));
    }
    chunk.batches.resize(batches_per_chunk_);
  }
  const Unbound unbound;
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
  const int64_t index = batches_read_ % batches_per_chunk_;
  if (index == 0) {
    std::unique_lock lock(mutex_);
    chunk_being_read_ = chunk;
    changed_.notify_all();
    changed_.wait(lock, [&] { return chunks_filled_ > chunk; });
  }
  const Batch& batch = chunks_[chunk % kChunks].batches[index];
  if (batch.failure) std::rethrow_exception(batch.failure);
  ++batches_read_;
  global_rows_ = batch.global_rows;
  return batch.feeds;
}

void Prefetcher::FillChunks() {
  for (int64_t chunk = 0;; ++chunk) {
    const bool more = Fill(chunks_[chunk % kChunks]);
    std::unique_lock lock(mutex_);
    chunks_filled_ = chunk + 1;
    changed_.notify_all();
    if (!more) return;
    changed_.wait(lock, [&] { return chunk <= chunk_being_read_ || stopping_; });
    if (stopping_) return;
  }
}

bool Prefetcher::Fill(Chunk& chunk) {
  for (int64_t index = 0; index < batches_per_chunk_; ++index) {
    try {
      FillBatch(chunk, index);
    } catch (...) {
      chunk.batches[index].failure = std::current_exception();
      return false;
    }
    const std::lock_guard lock(mutex_);
    if (stopping_) return false;
  }
  return true;
}

void Prefetcher::FillBatch(Chunk& chunk, int64_t index) {
  const Range place = Advance();
  own_rows_.clear();
  for (const Range& part : own_parts_.at(place.count)) {
    for (int64_t row = 0; row < part.count; ++row) {
      own_rows_.push_back(RowAt(place.first + part.first + row));
    }
  }
  const ReadContext context = {!position_.evaluation, position_.seed, position_.epoch, threads_};
  Batch& batch = chunk.batches[index];
  // The views stay from the last use of this place, unless its batch had another size.
  if (std::exchange(batch.global_rows, place.count) != place.count) {
    batch.feeds = examples_.whole;
    for (size_t k = 0; k < examples_.columns.size(); ++k) {
      batch.feeds.emplace_back(
          examples_.columns[k].input,
          chunk.storage[k].Rows(index * most_own_rows_, std::ssize(own_rows_)));
    }
  }
  for (size_t k = 0; k < examples_.columns.size(); ++k) {
    const Examples::Column& column = examples_.columns[k];
    Tensor& value = batch.feeds[examples_.whole.size() + k].value;
    if (column.width_follows_batch) {
      // All workers pad alike, to the longest row of the global batch.
      std::vector<int64_t> all;
      for (int64_t at = place.first; at < place.first + place.count; ++at) all.push_back(RowAt(at));
      const Shape shape = column.ShapeFor(all, std::ssize(own_rows_));
      const Tensor room = chunk.storage[k].Rows(index * most_own_rows_, most_own_rows_);
      value = room.Reshaped({room.elements()}).Rows(0, shape.elements()).Reshaped(shape);
    }
    column.Gather(own_rows_, context, value);
  }
}

int64_t Prefetcher::RowAt(int64_t place) const {
  return examples_.RowOf(position_.shuffle ? epoch_order_[place] : place);
}

Range Prefetcher::Advance() {
  const int64_t rows = examples_.rows;
  const int64_t fewest = position_.whole_batches_only ? position_.batch : 1;
  if (rows - position_.batch_in_epoch * position_.batch < fewest) {
    if (position_.evaluation) Fail<RunError>("an evaluation has no batch after its last");
    ++position_.epoch;
    position_.batch_in_epoch = 0;
    epoch_order_ = {};
  }
  if (epoch_order_.empty() && position_.shuffle) {
    epoch_order_ = ShuffledRows(rows, position_.seed, position_.epoch);
  }
  const int64_t first = position_.batch_in_epoch++ * position_.batch;
  return {first, std::min(position_.batch, rows - first)};
}

}  // namespace gr
