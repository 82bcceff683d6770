#include "graphrun/runtime/compiler/own_part.h"

#include <set>

#include "graphrun/runtime/compiler/checksum.h"
#include "graphrun/runtime/compiler/comm_schedule.h"

namespace gr {
namespace {

// Of this many workers.
TensorType NotesType(int workers) {
  return {kInt64, {workers * int64_t{sizeof(Note) / sizeof(int64_t)}}};
}

// Replicas have other names and shapes, and agree only in the rounds between them.
uint32_t OutlineOfReplica(const GraphDef& call) {
  RunningChecksum outline;
  for (const Node& node : call.nodes) {
    if (IsExchange(node)) outline.Add(std::ssize(node.inputs));
  }
  outline.Add(std::ssize(call.outputs));
  return outline.value();
}

WholeCall WholeCallOf(const GraphDef& call, const CommSchedule& schedule, int workers) {
  WholeCall whole{.sizes_relied_on = {NotesType(1).shape[0], NotesType(workers).shape[0]}};
  for (const ValueId value : schedule.weighed) {
    const Shape& shape = call.type(value).shape;
    whole.sizes_relied_on.insert(whole.sizes_relied_on.end(), shape.begin(), shape.end());
  }
  if (call.placement->replicas > 1) {
    whole.outline = OutlineOfReplica(call);
    return whole;
  }
  RunningChecksum outline;
  std::map<std::pair<DType, Ints>, int64_t> numbers;
  for (const Node& node : call.nodes) {
    outline.Add(node.name);
    for (const TensorType& type : node.types) {
      const auto [number, is_new] = numbers.try_emplace({type.dtype, type.shape}, numbers.size());
      if (is_new) whole.types.push_back(type);
      outline.Add(number->second);
    }
  }
  for (const OutputDef& output : call.outputs) outline.Add(output.name);
  whole.outline = outline.value();
  return whole;
}

class PartWriter {
 public:
  PartWriter(const GraphDef& call, const WorkerMap& worker_map)
      : call_(call),
        worker_map_(worker_map),
        part_{.defaults = call.defaults, .placement = worker_map.own_placement()},
        copies_(call.nodes.size(), -1) {}

  GraphDef Run(const CommSchedule& schedule) && {
    for (const auto& [node, round] : schedule.turns) {
      if (node >= 0 && IsExchange(call_.nodes[node])) {
        if (IsOwn(call_.nodes[node].device)) AddReplicaRound(round, node);
      } else if (round >= 0 && node >= 0) {
        AddSum(round, node);
      } else if (round >= 0) {
        AddRound(round, schedule.rounds[round]);
      } else if (IsOwn(call_.nodes[node].device)) {
        AddNode(node);
      }
    }
    const Range workers = worker_map_.WorkersIn(call_);
    const int64_t each = std::ssize(call_.outputs) / workers.count;
    const int64_t first = each * (worker_map_.rank() - workers.first);
    for (int64_t i = first; i < first + each; ++i) {
      part_.outputs.push_back({call_.outputs[i].name, Own(call_.outputs[i].value)});
    }
    part_.outputs.push_back({std::string(Note::kInput), notes_});
    for (const int update : call_.updates) {
      if (IsOwn(call_.nodes[update].device)) part_.updates.push_back(copies_[update]);
    }
    return std::move(part_);
  }

 private:
  // An exchange while it is put together. Its node is added last, after the constants that it
  // sends.
  struct Draft {
    Round round;
    std::vector<ValueId> inputs;
    std::vector<int> after;
    std::vector<TensorType> types;
    // What each output stands for, and the nodes whose end it reports.
    std::vector<ValueId> values;
    std::vector<int> reported;
  };

  bool IsOwn(int device) const { return worker_map_.WorkerOf(device) == worker_map_.rank(); }

  int Append(Node node) {
    part_.nodes.push_back(std::move(node));
    return static_cast<int>(part_.nodes.size()) - 1;
  }

  // Makes `after` wait for a node of the whole call.
  void Await(int n, std::vector<int>& after) const {
    if (copies_[n] >= 0) {
      after.push_back(copies_[n]);
    } else if (const auto news = arrived_.find({n, CommSchedule::kDone}); news != arrived_.end()) {
      after.push_back(news->second.node);
    }
  }

  ValueId Own(ValueId value) {
    if (const auto found = arrived_.find(value); found != arrived_.end()) return found->second;
    if (copies_[value.node] < 0) {
      Node known = call_.producer(value);
      known.device = worker_map_.IndexOf(known.device);
      known.after.clear();
      Await(value.node, known.after);
      copies_[value.node] = Append(std::move(known));
    }
    return {copies_[value.node], value.output};
  }

  void AddNode(int n) {
    Node node = call_.nodes[n];
    node.device = worker_map_.IndexOf(node.device);
    for (ValueId& input : node.inputs) input = Own(input);
    node.after.clear();
    for (const int earlier : call_.nodes[n].after) Await(earlier, node.after);
    copies_[n] = Append(std::move(node));
  }

  Round::Link LinkOf(int own_device, int other_device) const {
    return {worker_map_.MemoryOf(own_device), worker_map_.WorkerOf(other_device),
            worker_map_.MemoryOf(other_device)};
  }

  void AddRound(int number, const CommSchedule::RoundPlan& plan) {
    Draft draft{{number, plan.kind}};
    std::set<int> tells;
    std::set<int> hears;
    for (const auto& [value, to] : plan.crossings) {
      const int from = DeviceOf(call_, value);
      const bool is_news = value.output == CommSchedule::kDone;
      if (IsOwn(from)) tells.insert(worker_map_.WorkerOf(to));
      if (IsOwn(to)) hears.insert(worker_map_.WorkerOf(from));
      if (IsOwn(from) && is_news) Await(value.node, draft.after);
      if (IsOwn(to) && is_news) draft.reported.push_back(value.node);
      if (IsOwn(from) && !is_news) {
        draft.inputs.push_back(Own(value));
        draft.round.sends.push_back(LinkOf(from, to));
      }
      if (IsOwn(to) && !is_news) {
        draft.values.push_back(value);
        draft.types.push_back(call_.type(value));
        draft.round.receives.push_back(LinkOf(to, from));
      }
    }
    if (plan.kind != Round::Kind::kDeciding) {
      if (tells.empty() && hears.empty()) return;
      // Each starts with its neighbours, so that all do not turn to the same worker at once.
      const int rank = worker_map_.rank();
      draft.round.tells.assign(std::make_reverse_iterator(tells.lower_bound(rank)), tells.rend());
      draft.round.tells.insert(draft.round.tells.end(), tells.rbegin(),
                               std::make_reverse_iterator(tells.lower_bound(rank)));
      draft.round.hears.assign(hears.lower_bound(rank), hears.end());
      draft.round.hears.insert(draft.round.hears.end(), hears.begin(), hears.lower_bound(rank));
    }
    AddExchange(std::move(draft));
  }

  void AddReplicaRound(int number, int n) {
    const Node& node = call_.nodes[n];
    Draft draft{.round = RoundOf({call_, node}), .types = node.types};
    draft.round.number = number;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      draft.inputs.push_back(Own(node.inputs[i]));
      draft.values.push_back({n, i});
    }
    copies_[n] = AddExchange(std::move(draft));
  }

  void AddNotes(Draft& draft) {
    const int workers = worker_map_.workers();
    draft.inputs.push_back({Append({.name = std::string(Note::kInput),
                                    .op = &FindOp("Input"),
                                    .attrs = {{"type", NotesType(1)}},
                                    .device = 0,
                                    .types = {NotesType(1)}})});
    notes_ = {static_cast<int>(part_.nodes.size()), static_cast<int>(draft.types.size())};
    draft.types.push_back(NotesType(workers));
    draft.round.sends.push_back({.peer = Round::kGroup});
    draft.round.receives.push_back({.peer = Round::kGroup, .pieces = workers});
    draft.round.group = {.size = workers, .own = worker_map_.rank()};
  }

  void AddSum(int number, int n) {
    const Node& sum = call_.nodes[n];
    Draft draft{{number, Round::Kind::kSum}};
    for (int i = 0; i < std::ssize(sum.inputs); ++i) {
      const int device = DeviceOf(call_, {n, i});
      if (!IsOwn(device)) continue;
      draft.inputs.push_back(Own(sum.inputs[i]));
      draft.values.push_back({n, i});
      draft.types.push_back(sum.types[i]);
      draft.round.sends.push_back(LinkOf(device, device));
    }
    draft.round.receives = draft.round.sends;
    copies_[n] = AddExchange(std::move(draft));
  }

  int AddExchange(Draft draft) {
    if (draft.round.kind == Round::Kind::kDeciding) AddNotes(draft);
    Node node = ExchangeNode(draft.round, draft.types);
    node.inputs = draft.inputs;
    node.after = draft.after;
    if (last_exchange_ >= 0) node.after.push_back(last_exchange_);
    const int exchange = last_exchange_ = Append(std::move(node));
    // The others wait for it, whether or not this worker needs what it gives.
    part_.updates.push_back(exchange);
    for (int i = 0; i < std::ssize(draft.values); ++i) arrived_[draft.values[i]] = {exchange, i};
    for (const int n : draft.reported) arrived_[{n, CommSchedule::kDone}] = {exchange, 0};
    return exchange;
  }

  const GraphDef& call_;
  const WorkerMap& worker_map_;
  GraphDef part_;
  // By node of the whole call: its place in the part, or -1.
  std::vector<int> copies_;
  std::map<ValueId, ValueId> arrived_;
  ValueId notes_;
  int last_exchange_ = -1;
};

}  // namespace

WholeCall KeepOwnPart(GraphDef& call, const WorkerMap& worker_map) {
  const CommSchedule schedule = MakeCommSchedule(call, worker_map);
  WholeCall whole = WholeCallOf(call, schedule, worker_map.workers());
  call = PartWriter(call, worker_map).Run(schedule);
  return whole;
}

}  // namespace gr
