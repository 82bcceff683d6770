#include "graphrun/runtime/compiler/arena.h"

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/compiler/alignment.h"
#include "graphrun/runtime/compiler/memory_checks.h"

namespace gr {
namespace {

constexpr int kForever = INT_MAX;
// Below this, no offset can overflow.
constexpr double kMostPlannedBytes = uint64_t{1} << 62;

// Best fit over a range that grows at its end.
class FreeList {
 public:
  size_t Take(size_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) return Grow(bytes);
    const auto [size, offset] = *best;
    Remove(holes_.find(offset));
    if (size > bytes) Insert(offset + bytes, size - bytes);
    return offset;
  }

  void Give(size_t offset, size_t bytes) {
    if (const auto next = holes_.find(offset + bytes); next != holes_.end()) bytes += Remove(next);
    auto previous = holes_.lower_bound(offset);
    if (previous != holes_.begin() && (--previous)->first + previous->second == offset) {
      offset = previous->first;
      bytes += Remove(previous);
    }
    Insert(offset, bytes);
  }

  // Bytes that nothing has used before.
  size_t Append(size_t bytes) { return (end_ += bytes) - bytes; }
  size_t end() const { return end_; }

 private:
  using Holes = std::map<size_t, size_t>;  // Offset to size.

  size_t Grow(size_t bytes) {
    if (!holes_.empty() && holes_.rbegin()->first + holes_.rbegin()->second == end_) {
      end_ -= Remove(std::prev(holes_.end()));
    }
    return Append(bytes);
  }

  void Insert(size_t offset, size_t bytes) {
    holes_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  // Returns its size.
  size_t Remove(Holes::iterator hole) {
    const auto [offset, bytes] = *hole;
    by_size_.erase({bytes, offset});
    holes_.erase(hole);
    return bytes;
  }

  Holes holes_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

// Reusing memory orders its users. So each tower on each device has a lane of its own, and reuse
// never makes one of them wait for another. Where a model is spread out because it is too large,
// memory counts for more: a device has one lane, and what it has sent is free again.
bool IsSpreadOut(const GraphDef& graph) {
  if (!graph.placement) return false;
  const Placement& placement = *graph.placement;
  return placement.devices_per_stage > 1 ||
         placement.devices_per_split > std::ssize(placement.devices) ||
         std::ranges::any_of(graph.nodes, [](const Node& node) { return node.Is("Unshard"); });
}

struct LaneKey {
  int memory;
  int device;
  int tower;

  auto operator<=>(const LaneKey&) const = default;
};

struct Lane {
  FreeList small;
  FreeList large;
  size_t start = 0;
  int arena = 0;
};

struct Block {
  Lane* lane = nullptr;
  size_t bytes = 0;
  int last_use = 0;
  size_t offset = 0;
  // Its bytes have gone back to the lane, or on to another block.
  bool released = false;

  // Reusing small blocks would save little, and chain unrelated scalar work together.
  bool is_small() const { return bytes <= kBufferAlignment; }
};

template <typename Visit>
void ForEachArenaBuffer(Instruction& instruction, const Visit& visit) {
  const auto visit_arena = [&](Buffer& buffer) {
    if (buffer.kind == Buffer::Kind::kArena) visit(buffer);
  };
  std::for_each(instruction.inputs.begin(), instruction.inputs.end(), visit_arena);
  std::for_each(instruction.outputs.begin(), instruction.outputs.end(), visit_arena);
  visit_arena(instruction.scratch);
}

class ArenaAssigner {
 public:
  explicit ArenaAssigner(Plan& plan) : plan_(plan) {}

  void Run(size_t reuse_threshold) {
    FindLifetimes();
    double total = 0;
    for (const Block& block : blocks_) total += static_cast<double>(AlignedSize(block.bytes));
    if (total > kMostPlannedBytes) {
      Fail<RunError>("out of memory: {}, computes {} in all", DescribePlanBySize(*plan_.graph),
                     HumanBytes(total));
    }
    const bool reuse = total > static_cast<double>(reuse_threshold);
    for (int i = 0; i < std::ssize(plan_.instructions); ++i) PlaceBlocks(i, reuse);
    JoinLanes();
    for (Instruction& instruction : plan_.instructions) {
      ForEachArenaBuffer(instruction, [&](Buffer& buffer) { Relocate(buffer); });
    }
    for (Plan::Fetch& fetch : plan_.fetches) {
      if (fetch.buffer.kind == Buffer::Kind::kArena) Relocate(fetch.buffer);
    }
  }

 private:
  int FirstDeviceOf(int memory) const {
    const std::vector<PlacedDevice>& devices = plan_.graph->placement->devices;
    const auto first = std::ranges::find(devices, memory, &PlacedDevice::memory);
    return first == devices.end() ? 0 : static_cast<int>(first - devices.begin());
  }

  void FindLifetimes() {
    const bool is_spread_out = IsSpreadOut(*plan_.graph);
    for (int i = 0; i < std::ssize(plan_.instructions); ++i) {
      Instruction& instruction = plan_.instructions[i];
      if (instruction.node < 0) continue;
      const Node& node = plan_.graph->nodes[instruction.node];
      const int tower = is_spread_out ? -1 : node.tower;
      Lane* lane = &lanes_[{instruction.memory, node.device, tower}];
      ForEachArenaBuffer(instruction, [&](const Buffer& buffer) {
        if (buffer.index == std::ssize(blocks_)) {
          // Only sums and exchanges have outputs in other memories than its own.
          const bool is_own = buffer.memory == instruction.memory;
          const int device = is_spread_out && !is_own ? FirstDeviceOf(buffer.memory) : node.device;
          blocks_.push_back(
              {is_own ? lane : &lanes_[{buffer.memory, device, tower}], buffer.bytes});
        }
        Block& block = blocks_[buffer.index];
        block.last_use =
            std::max(block.last_use, block.lane == lane || is_spread_out ? i : kForever);
      });
    }
    for (const Plan::Fetch& fetch : plan_.fetches) {
      if (fetch.buffer.kind == Buffer::Kind::kArena)
        blocks_[fetch.buffer.index].last_use = kForever;
    }
  }

  // The block of an input that instruction `i` may overwrite with its first output, or null.
  Block* Donor(int i, const Lane* lane) {
    const Instruction& instruction = plan_.instructions[i];
    const Node& node = plan_.graph->nodes[instruction.node];
    if (instruction.kind != Instruction::Kind::kKernel || !node.op->in_place) return nullptr;
    for (size_t k = 0; k < instruction.inputs.size(); ++k) {
      const Buffer& input = instruction.inputs[k];
      if (input.kind != Buffer::Kind::kArena || blocks_[input.index].last_use != i) continue;
      if (blocks_[input.index].lane != lane) continue;
      // Another input may be a different view of the same block.
      bool whole = true;
      for (size_t other = 0; other < instruction.inputs.size(); ++other) {
        const Buffer& buffer = instruction.inputs[other];
        if (buffer.kind != Buffer::Kind::kArena || buffer.index != input.index) continue;
        whole &= buffer.bytes == blocks_[input.index].bytes &&
                 plan_.graph->type(node.inputs[other]) == node.types[0];
      }
      if (whole) return &blocks_[input.index];
    }
    return nullptr;
  }

  void PlaceBlocks(int i, bool reuse) {
    Instruction& instruction = plan_.instructions[i];
    ForEachArenaBuffer(instruction, [&](const Buffer& buffer) {
      if (buffer.index != placed_) return;
      Block& block = blocks_[placed_++];
      Block* donor =
          reuse && &buffer == instruction.outputs.data() ? Donor(i, block.lane) : nullptr;
      if (donor != nullptr) {
        block.offset = donor->offset;
        donor->released = true;
      } else if (block.is_small()) {
        block.offset = block.lane->small.Append(kBufferAlignment);
      } else {
        block.offset = block.lane->large.Take(AlignedSize(block.bytes));
      }
    });
    ForEachArenaBuffer(instruction, [&](const Buffer& buffer) {
      Block& block = blocks_[buffer.index];
      if (!reuse || block.last_use != i || block.released || block.is_small()) return;
      block.lane->large.Give(block.offset, AlignedSize(block.bytes));
      block.released = true;
    });
  }

  // Lanes are sorted by memory, so those of one arena follow each other.
  void JoinLanes() {
    plan_.device_bytes.resize(plan_.graph->placement ? plan_.graph->placement->devices.size() : 0);
    for (auto& [key, lane] : lanes_) {
      const size_t bytes = lane.small.end() + lane.large.end();
      if (bytes == 0) continue;
      if (plan_.arenas.empty() || plan_.arenas.back().memory != key.memory) {
        plan_.arenas.push_back({key.memory, 0});
      }
      lane.arena = static_cast<int>(plan_.arenas.size()) - 1;
      lane.start = plan_.arenas.back().bytes;
      plan_.arenas.back().bytes += bytes;
      if (key.device >= 0 && key.memory != kHostMemory) plan_.device_bytes[key.device] += bytes;
    }
  }

  void Relocate(Buffer& buffer) const {
    const Block& block = blocks_[buffer.index];
    const Lane& lane = *block.lane;
    buffer.index = lane.arena;
    buffer.offset += lane.start + (block.is_small() ? 0 : lane.small.end()) + block.offset;
  }

  Plan& plan_;
  std::map<LaneKey, Lane> lanes_;
  std::vector<Block> blocks_;
  int placed_ = 0;
};

}  // namespace

void AssignArenas(Plan& plan, size_t reuse_threshold) { ArenaAssigner(plan).Run(reuse_threshold); }

}  // namespace gr
