#include "graphrun/runtime/compiler/comm_schedule.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graphrun/graph/passes.h"

namespace gr {
namespace {

// From this many bytes per worker on, a round that overlaps the towers' work is worth its latency.
constexpr size_t kWorthARound = 128 << 10;
// And between replicas, from this many more for each message.
constexpr size_t kWorthAMessage = 16 << 10;

// Keeps the towers' work in its order. Shared work that lacks a value from another worker is put
// off, so that a round starts only once a tower would wait, or much is ready, or nothing is left.
class Guide {
 public:
  // It plans either what goes `between_replicas`, or what goes between the workers of the graph.
  Guide(const GraphDef& call, const WorkerMap& worker_map, bool between_replicas)
      : call_(call),
        worker_map_(worker_map),
        workers_(worker_map.WorkersIn(call)),
        between_replicas_(between_replicas),
        late_(LateNodes(call)),
        crossings_(call.nodes.size()),
        visited_(call.nodes.size()),
        variables_(call.nodes.size()) {
    FindCrossings();
  }

  CommSchedule Run() && {
    VisitAll(false);
    ChooseDecidingRound();
    kind_ = Round::Kind::kLate;
    VisitAll(true);
    return std::move(schedule_);
  }

 private:
  using Crossing = CommSchedule::Crossing;
  // A value, and the worker that needs it.
  using Need = std::pair<ValueId, int>;

  // What must travel, if anything, for `value` to be used on `device`.
  std::optional<Need> NeedFor(ValueId value, int device) const {
    const Node& producer = call_.producer(value);
    if (between_replicas_) {
      return IsAcross(producer) ? std::optional(Need{{value.node}, 0}) : std::nullopt;
    }
    if (IsKnown(producer)) {
      if (producer.after.empty()) return std::nullopt;
      value.output = CommSchedule::kDone;
    }
    const int worker = worker_map_.WorkerOf(device);
    if (worker_map_.WorkerOf(DeviceOf(call_, value)) == worker) return std::nullopt;
    return Need{value, worker};
  }

  // Calls `visit` with each value that the node waits for, and the device that it is needed on.
  template <typename Visit>
  void ForEachUse(const Node& node, const Visit& visit) const {
    const bool is_sum = node.Is("NcclSum");
    for (const ValueId input : node.inputs) {
      visit(input, is_sum ? DeviceOf(call_, input) : node.device);
    }
    for (const int earlier : node.after) visit(ValueId{earlier, CommSchedule::kDone}, node.device);
  }

  void FindCrossings() {
    const auto note = [&](ValueId value, int device) {
      const std::optional<Need> need = NeedFor(value, device);
      if (need && missing_.insert(*need).second) {
        crossings_[value.node].push_back({need->first, device});
      }
    };
    for (const Node& node : call_.nodes) ForEachUse(node, note);
    const auto each = std::ssize(call_.outputs) / workers_.count;
    for (int i = 0; i < std::ssize(call_.outputs); ++i) {
      note(call_.outputs[i].value,
           worker_map_.Device(static_cast<int>(workers_.first + i / each), 0));
    }
  }

  void VisitAll(bool late) {
    bool gathers_weights = false;
    for (int n = 0; n < std::ssize(call_.nodes); ++n) {
      const Node& node = call_.nodes[n];
      if (late_[n] != late) continue;
      NoteVariables(n);
      const bool is_tower_work = node.tower >= 0 && !node.is_recv();
      gathers_weights |= node.Is("Unshard");
      const bool hides_a_round =
          node.role == Role::kBackward || (gathers_weights && node.role == Role::kForward);
      // Where one tower has a view, another may have zeros.
      const bool takes_time = !node.op->view && node.op->shape_only_from > 0;
      while (is_tower_work && hides_a_round && takes_time && MuchIsReady()) {
        AddRound();
      }
      Visit(n);
      // A gather that was put off would meet the next ones, and all would need memory at once.
      // The other replicas count on the order of their rounds with this one.
      while ((is_tower_work || node.Is("Unshard") || IsExchange(node)) && !visited_[n]) AddRound();
    }
    while (!ready_.empty()) AddRound();
  }

  bool MuchIsReady() {
    for (const ValueId value : std::exchange(unweighed_, {})) {
      ready_bytes_ += between_replicas_ ? BytesAcross(value.node) : call_.type(value).bytes();
      schedule_.weighed.push_back(value);
    }
    return ready_bytes_ >= kWorthARound * workers_.count +
                               (between_replicas_ ? kWorthAMessage * call_.placement->replicas : 0);
  }

  // Those of the whole value, which unlike a replica's share are the same in all.
  size_t BytesAcross(int n) const {
    const Node& node = call_.nodes[n];
    return (node.attrs.GetInt("sent_pieces") > 0 ? call_.type(node.inputs[0]) : node.types[0])
        .bytes();
  }

  // Late nodes that touch one variable must keep their order, even with no edge between them.
  void NoteVariables(int n) {
    const Node& node = call_.nodes[n];
    if (node.is_variable()) under_[{n, 0}] = n;
    for (const ValueId input : node.inputs) {
      const auto under = under_.find(input);
      if (under != under_.end() && late_[n]) variables_[n].push_back(under->second);
    }
    if (node.op->view && under_.contains(node.inputs[0])) under_[{n, 0}] = under_[node.inputs[0]];
    int output = 0;
    for (const int i : WrittenInputs({call_, node})) under_[{n, output++}] = node.inputs[i].node;
  }

  bool CanRun(int n) const {
    bool can = std::ranges::none_of(variables_[n], [&](int v) { return held_.contains(v); });
    ForEachUse(call_.nodes[n], [&](ValueId value, int device) {
      const std::optional<Need> need = NeedFor(value, device);
      can = can && visited_[value.node] && !(need && missing_.contains(*need));
    });
    return can;
  }

  void Visit(int n) {
    if (!CanRun(n)) {
      put_off_.push_back(n);
      held_.insert(variables_[n].begin(), variables_[n].end());
      return;
    }
    visited_[n] = true;
    const Node& node = call_.nodes[n];
    schedule_.turns.push_back({n});
    if (node.Is("NcclSum")) schedule_.turns.back().round = NewRound(Round::Kind::kSum);
    if (IsExchange(node)) schedule_.turns.back().round = NewRound(RoundOf({call_, node}).kind);
    for (const Crossing& crossing : crossings_[n]) {
      ready_.push_back(crossing);
      if (crossing.value.output != CommSchedule::kDone) unweighed_.push_back(crossing.value);
    }
  }

  int NewRound(Round::Kind kind) {
    schedule_.rounds.push_back({kind, {}});
    return static_cast<int>(schedule_.rounds.size()) - 1;
  }

  // Sends all that is ready.
  void AddRound() {
    schedule_.turns.push_back({.round = NewRound(kind_)});
    for (const Crossing& crossing : ready_) {
      missing_.erase(
          {crossing.value, between_replicas_ ? 0 : worker_map_.WorkerOf(crossing.to_device)});
    }
    schedule_.rounds.back().crossings = std::exchange(ready_, {});
    ready_bytes_ = 0;
    unweighed_.clear();
    held_.clear();
    for (const int n : std::exchange(put_off_, {})) Visit(n);
  }

  // The last round will do if what follows it fails on all workers or on none: that is, if they all
  // run copies of the same shared nodes. The nodes that lowering adds have no source, and cannot
  // fail.
  bool LastRoundCanDecide() const {
    std::vector<std::set<std::string_view>> sources(workers_.count);
    for (auto turn = schedule_.turns.rbegin(); turn != schedule_.turns.rend(); ++turn) {
      if (turn->round >= 0) {
        return turn->node < 0 && std::ranges::count(sources, sources[0]) == workers_.count;
      }
      const Node& node = call_.nodes[turn->node];
      // What is a view on one replica's tower may be a kernel on another's.
      if (between_replicas_ && node.tower >= 0) return false;
      if (node.inputs.empty() || (node.op->view && !node.op->checks)) continue;
      if (node.tower >= 0) return false;
      if (!node.source.empty())
        sources[worker_map_.WorkerOf(node.device) - workers_.first].insert(node.source);
    }
    return false;
  }

  void ChooseDecidingRound() {
    if (between_replicas_) {
      // Otherwise it would not join all workers.
      if (workers_.count > 1 || !LastRoundCanDecide()) return;
    } else if (call_.placement->replicas > 1) {
      if (std::ranges::count(schedule_.rounds, Round::Kind::kDeciding,
                             &CommSchedule::RoundPlan::kind) > 0)
        return;
      AddRound();
    } else if (!LastRoundCanDecide()) {
      AddRound();
    }
    schedule_.rounds.back().kind = Round::Kind::kDeciding;
  }

  const GraphDef& call_;
  const WorkerMap& worker_map_;
  const Range workers_;
  const bool between_replicas_;
  const std::vector<bool> late_;
  // By the node that they start from.
  std::vector<std::vector<Crossing>> crossings_;
  // Those of them that no round has carried yet.
  std::set<Need> missing_;

  std::vector<bool> visited_;
  std::vector<int> put_off_;
  std::vector<Crossing> ready_;
  // The bytes of those values, but for these.
  size_t ready_bytes_ = 0;
  std::vector<ValueId> unweighed_;

  // The variable that a value lies in, those that a late node touches, and those of put_off_.
  std::map<ValueId, int> under_;
  std::vector<std::vector<int>> variables_;
  std::set<int> held_;

  Round::Kind kind_ = Round::Kind::kEarly;
  CommSchedule schedule_;
};

}  // namespace

CommSchedule MakeCommSchedule(const GraphDef& call, const WorkerMap& worker_map) {
  return Guide(call, worker_map, /*between_replicas=*/false).Run();
}

CommSchedule MakeReplicaSchedule(const GraphDef& call, const WorkerMap& worker_map) {
  return Guide(call, worker_map, /*between_replicas=*/true).Run();
}

int DeviceOf(const GraphDef& call, ValueId value) {
  const Node& node = call.producer(value);
  const bool beside_term = node.Is("NcclSum") && value.output != CommSchedule::kDone;
  return beside_term ? call.producer(node.inputs[value.output]).device : node.device;
}

}  // namespace gr
