#include "graphrun/runtime/cuda/queue_buffers.h"

#include <algorithm>

namespace gr {
namespace {

// Returns where `bytes` more start, and moves `end` past them.
size_t Append(size_t& end, size_t bytes) {
  const size_t start = end;
  end += (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
  return start;
}

}  // namespace

QueueBuffers::QueueBuffers(QueueBackend& backend, const Plan& plan, std::vector<void*> variables)
    : backend_(backend),
      plan_(plan),
      variables_(std::move(variables)),
      blocks_(backend.device().memories() - kHostMemory) {
  const auto block_of = [&](int memory) -> Block& { return blocks_[memory - kHostMemory]; };
  const auto bytes_of = [&](Plan::Slot slot) { return plan.graph->type({slot.node}).bytes(); };
  for (const Plan::Arena& arena : plan.arenas) {
    block_of(arena.memory).arena = backend.Arena(arena.memory, arena.bytes);
  }
  for (const Plan::Slot slot : plan.constants) {
    constants_.push_back(Append(block_of(slot.memory).first_feed, bytes_of(slot)));
  }
  for (size_t f = 0; f < plan.feeds.size(); ++f) block_of(plan.feeds[f].memory).feeds.push_back(f);
  feeds_.resize(plan.feeds.size());
  for (Block& block : blocks_) {
    std::ranges::stable_sort(block.feeds, {}, [&](int f) { return bytes_of(plan.feeds[f]); });
    for (const int f : block.feeds) feeds_[f] = Append(block.feed_bytes, bytes_of(plan.feeds[f]));
  }

  Append(slot_bytes_, backend.device().memories() * sizeof(DeviceStatus));
  for (int memory = kHostMemory; memory < backend.device().memories(); ++memory) {
    Block& block = block_of(memory);
    block.staged_at = Append(slot_bytes_, block.feed_bytes);
    // The host reads its feeds where they are staged.
    const int slots = memory == kHostMemory ? 0 : kRunsInFlight;
    const size_t bytes = block.first_feed + slots * block.feed_bytes;
    if (bytes > 0) block.data = backend.Allocate(memory, bytes);
  }
  for (size_t i = 0; i < plan.feeds.size(); ++i) {
    staged_feeds_.push_back(block(plan.feeds[i].memory).staged_at + feeds_[i]);
  }
  for (const Plan::Fetch& fetch : plan.fetches) {
    staged_fetches_.push_back(Append(slot_bytes_, fetch.type.bytes()));
  }
  pinned_ = backend.Allocate(kHostMemory, kRunsInFlight * slot_bytes_);

  for (size_t i = 0; i < plan.constants.size(); ++i) {
    const Plan::Slot slot = plan.constants[i];
    const Tensor& value = *plan.graph->constant({slot.node});
    backend.Upload(slot.memory, block(slot.memory).at(constants_[i]), value.raw(), value.bytes());
  }
}

void* QueueBuffers::Address(const Buffer& buffer, int slot) const {
  switch (buffer.kind) {
    case Buffer::Kind::kNone:
      break;
    case Buffer::Kind::kArena:
      return static_cast<char*>(block(buffer.memory).arena.get()) + buffer.offset;
    case Buffer::Kind::kVariable:
      return static_cast<char*>(variables_[buffer.index]) + buffer.offset;
    case Buffer::Kind::kConstant:
      return block(buffer.memory).at(constants_[buffer.index] + buffer.offset);
    case Buffer::Kind::kFeed:
      return static_cast<char*>(FeedUpload(buffer.index, slot).to) + buffer.offset;
  }
  return nullptr;
}

void* QueueBuffers::Extra(int memory, size_t bytes) {
  return extras_.emplace_back(backend_.Allocate(memory, bytes)).get();
}

DeviceStatus* QueueBuffers::StagedStatus(int memory, int slot) const {
  return reinterpret_cast<DeviceStatus*>(Pinned(slot, 0)) + memory;
}

Piece QueueBuffers::FeedUpload(int feed, int slot) const {
  const auto [node, memory] = plan_.feeds[feed];
  const Block& to = block(memory);
  void* staged = StagedFeed(feed, slot);
  return {
      memory == kHostMemory ? staged : to.at(to.first_feed + slot * to.feed_bytes + feeds_[feed]),
      staged, plan_.graph->type({node}).bytes()};
}

char* QueueBuffers::Pinned(int slot, size_t offset) const {
  return static_cast<char*>(pinned_.get()) + slot * slot_bytes_ + offset;
}

}  // namespace gr
