#include "graphrun/placer/shard.h"

#include <algorithm>

#include "graphrun/placer/placer.h"
#include "graphrun/placer/traits.h"

namespace gr {
namespace {

// Whether the node's inputs end with one weight, its state, and its gradient.
bool UpdatesOneWeightWithState(const GraphDef& tower, const Node& node) {
  if (node.op->update != OpDef::Update::kOptimizer || node.per_tower) return false;
  const std::vector<int> written = WrittenInputs({tower, node});
  return written.size() > 1 && written[0] + written.size() + 1 == node.inputs.size();
}

// Rewrites one memory's copy of an update.
class Sharder {
 public:
  Sharder(GraphDef& placed, PlacedWriter& writer, int update, Range towers, int64_t index,
          int64_t count)
      : placed_(placed),
        writer_(writer),
        update_(placed.nodes[update]),
        written_(WrittenInputs({placed, update_})),
        towers_(towers),
        index_(index),
        count_(count) {}

  // The weight for 0, and after it the optimizer's state.
  ValueId variable(int k) const { return update_.inputs[written_[k]]; }

  // Returns the node that updates this memory's pieces.
  int UpdatePieces() {
    Node apply = NodeBeside(update_, update_.name + "/shard", update_.op->name, update_.attrs);
    apply.source = update_.source;
    apply.inputs = update_.inputs;
    apply.inputs.back() = Shard(update_.inputs.back());
    for (int k = 1; k < std::ssize(written_); ++k) MakeShard(placed_.nodes[variable(k).node]);

    // Only a whole Variable node can be written, so the weight's piece gets one of its own.
    Node own = placed_.producer(variable(0));
    own.name += "/shard";
    MakeShard(own);
    const ValueId piece = apply.inputs[written_[0]] = writer_.Add(std::move(own));
    apply.after = update_.after;
    apply.after.push_back(Add("load", "Assign", {piece, Shard(variable(0))}).node);
    return writer_.Add(std::move(apply)).node;
  }

  // Joins the memories' pieces, in the weight's shape. `keys` are those of the collective.
  ValueId Gather(ValueId piece, Attrs keys) {
    keys.Set("first_tower", towers_.first);
    keys.Set("towers", towers_.count);
    keys.Set("elements", placed_.type(variable(0)).shape.elements());
    keys.Set("pieces", count_);
    std::vector<ValueId> parts(towers_.count);
    for (int64_t i = 0; i < towers_.count; ++i) {
      parts[i] = Add("piece", "Piece", {piece}, {{"index", i}, {"count", towers_.count}});
    }
    const ValueId flat = Add("gather", "CollectiveGather", std::move(parts), std::move(keys));
    placed_.nodes[flat.node].source = update_.source;
    return Add("gathered", "Carve", {flat, variable(0)});
  }

 private:
  ValueId Add(const char* label, std::string_view op, std::vector<ValueId> inputs,
              Attrs attrs = {}) {
    Node node = NodeBeside(update_, update_.name + "/" + label, op, std::move(attrs));
    node.inputs = std::move(inputs);
    return writer_.Add(std::move(node));
  }

  ValueId Shard(ValueId whole) {
    return Add("piece", "Piece", {whole}, {{"index", index_}, {"count", count_}, {"flat", true}});
  }

  void MakeShard(Node& variable) const {
    const Range range = EvenPiece(variable.types[0].shape.elements(), count_, index_);
    variable.attrs.Set("shard_pieces", count_);
    variable.attrs.Set("shard", Ints{range.first, range.count});
    InferNode(placed_, variable);
  }

  GraphDef& placed_;
  PlacedWriter& writer_;
  Node update_;
  std::vector<int> written_;
  Range towers_;
  // Among the memories of the whole job.
  int64_t index_;
  int64_t count_;
};

}  // namespace

std::set<std::string> ShardableUpdates(const GraphDef& tower) {
  std::vector<int> uses(tower.nodes.size());
  std::set<int> with_later_outputs_used;
  for (const Node& node : tower.nodes) {
    for (const ValueId input : node.inputs) {
      ++uses[input.node];
      if (input.output > 0) with_later_outputs_used.insert(input.node);
    }
  }

  std::set<std::string> updates;
  std::set<int> written_before;
  for (int n = 0; n < std::ssize(tower.nodes); ++n) {
    const std::vector<int> written = WrittenVariables(tower, tower.nodes[n]);
    // A piece is taken from the weight as it was before the step, so no write may come first.
    if (UpdatesOneWeightWithState(tower, tower.nodes[n]) && !with_later_outputs_used.contains(n) &&
        !written_before.contains(written[0]) &&
        std::all_of(written.begin() + 1, written.end(), [&](int v) { return uses[v] == 1; })) {
      updates.insert(tower.nodes[n].name);
    }
    written_before.insert(written.begin(), written.end());
  }
  return updates;
}

void ShardUpdate(GraphDef& placed, PlacedWriter& writer, const std::vector<int>& copies,
                 const std::vector<MemoryRun>& runs) {
  const int count = static_cast<int>(copies.size());
  const int in_job = count * placed.placement->replicas;
  const int first = count * placed.placement->own_replica;
  if (in_job == 1 || placed.nodes[copies[0]].types[0].shape.elements() < in_job) return;
  std::vector<int> devices(count);
  for (int i = 0; i < count; ++i) devices[i] = placed.nodes[copies[i]].device;
  const int variables = static_cast<int>(placed.nodes[copies[0]].types.size());
  std::vector<Sharder> sharders;
  std::vector<int> pieces;
  pieces.reserve(count);
  for (int i = 0; i < count; ++i) {
    pieces.push_back(
        sharders.emplace_back(placed, writer, copies[i], runs[i].towers(), first + i, in_job)
            .UpdatePieces());
  }
  // Variable k on each memory, whole, from before or after the update.
  const auto gather = [&](int k, bool updated) {
    const Attrs keys = writer.NewCollective(devices);
    std::vector<ValueId> wholes(count);
    for (int i = 0; i < count; ++i) {
      wholes[i] =
          sharders[i].Gather(updated ? ValueId{pieces[i], k} : sharders[i].variable(k), keys);
    }
    return wholes;
  };

  const std::vector<ValueId> weights = gather(0, true);
  for (int i = 0; i < count; ++i) {
    // The node stays, for its users, as the one that writes the weight.
    Node& update = placed.nodes[copies[i]];
    update.op = &FindOp("Assign");
    update.attrs = {};
    update.inputs = {sharders[i].variable(0), weights[i]};
    InferNode(placed, update);
  }
  for (OutputDef& output : placed.outputs) {
    for (int k = 1; k < variables; ++k) {
      if (output.value == sharders[0].variable(k)) output.value = gather(k, false)[0];
      if (output.value == ValueId{copies[0], k}) output.value = gather(k, true)[0];
    }
  }
}

}  // namespace gr
