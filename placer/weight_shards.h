// Sharded weights (ZeRO-3). Not part of the public API.
#pragma once

#include <deque>
#include <map>

#include "graphrun/placer/copies.h"

namespace gr {

// The shared nodes of a tower of which each memory computes only a range of the elements: weights,
// their state, their gradients' totals, and what lies between those and the writes. All else gets
// such a value gathered just before it is used, and so has the bits that it would have had.
class WeightShards {
 public:
  // With `enabled` false, no node is in shards.
  WeightShards(const GraphDef& tower, const std::vector<Traits>& traits, Copies& copies,
               GraphDef& placed, bool enabled);

  bool InShards(int node) const { return in_shards_[node]; }
  // Whether it is a test for finite values, which looks at its memory's shards alone.
  bool TestsShards(int node) const;

  // Fits the draft of a node that is in shards to its memory.
  void Narrow(Node& copy, const MemoryRun& run) const;
  // Input `i` of a node's copy, as Copies::Fetch() would give it.
  ValueId Input(int node, int i, const Site& site, const MemoryRun& run);
  // The same for a result, or whatever else must be whole.
  ValueId Whole(ValueId value, const Site& site, int device, int user);

  // In place of the all-reduce `node`: gives each memory its shard of the sum of the towers' terms.
  void Scatter(int node, const std::vector<ValueId>& terms,
               const std::vector<std::vector<int>>& after);
  // Once a node that TestsShards() has its copies: makes each stand for the test of all memories.
  void JoinTests(int node);

  // Moves the start of each weight's gather ahead of the weight before. Leaves the graph sorted.
  void Prefetch();

 private:
  struct Gathered {
    ValueId value;
    // By memory run.
    std::vector<ValueId> wholes;
  };

  void ChooseVariables();
  void ChooseWhatLeadsToWrites();
  Range RangeOf(int64_t elements, const MemoryRun& run) const;
  ValueId Add(const Node& like, const char* label, std::string_view op, std::vector<ValueId> inputs,
              Attrs attrs = {});
  std::vector<ValueId> AddMembers(
      int node, std::string_view op, const Attrs& attrs,
      const std::function<std::vector<ValueId>(const MemoryRun&)>& inputs);
  const Gathered& Gather(ValueId value);

  const GraphDef& tower_;
  const std::vector<Traits>& traits_;
  Copies& copies_;
  GraphDef& placed_;
  std::vector<bool> in_shards_;
  // By stage. What is used again later than this is gathered again.
  std::map<int, std::deque<Gathered>> recent_;
};

}  // namespace gr
