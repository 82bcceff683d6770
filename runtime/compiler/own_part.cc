#include "graphrun/runtime/compiler/own_part.h"

#include <set>

#include "graphrun/runtime/compiler/checksum.h"
#include "graphrun/runtime/compiler/comm_schedule.h"

namespace gr {
namespace {

const TensorType& NoteType() {
  static const TensorType type{kInt64, {sizeof(Note) / sizeof(int64_t)}};
  return type;
}

WholeCall WholeCallOf(const GraphDef& call, const CommSchedule& schedule) {
  WholeCall whole{.sizes_relied_on = NoteType().shape};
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
  for (const ValueId value : schedule.weighed) {
    const Shape& shape = call.type(value).shape;
    whole.sizes_relied_on.insert(whole.sizes_relied_on.end(), shape.begin(), shape.end());
  }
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
      if (round >= 0 && node >= 0) {
        AddSum(round, node);
      } else if (round >= 0) {
        AddRound(round, schedule.rounds[round]);
      } else if (IsOwn(call_.nodes[node].device)) {
        AddNode(node);
      }
    }
    const size_t each = call_.outputs.size() / worker_map_.workers();
    for (size_t i = each * worker_map_.rank(); i < each * (worker_map_.rank() + 1); ++i) {
      part_.outputs.push_back({call_.outputs[i].name, Own(call_.outputs[i].value)});
    }
    for (const ValueId note : notes_) part_.outputs.push_back({std::string(Note::kInput), note});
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
    const bool decides = plan.kind == Round::Kind::kDeciding;
    if (decides) AddNotes(draft);
    // Each starts with its neighbours, so that all do not turn to the same worker at once.
    const int workers = worker_map_.workers();
    for (int distance = 1; distance < workers; ++distance) {
      const int to = (worker_map_.rank() + workers - distance) % workers;
      const int from = (worker_map_.rank() + distance) % workers;
      if (decides || tells.contains(to)) draft.round.tells.push_back(to);
      if (decides || hears.contains(from)) draft.round.hears.push_back(from);
    }
    if (draft.round.tells.empty() && draft.round.hears.empty()) return;
    const int exchange = AddExchange(draft);
    for (size_t i = draft.values.size(); i < draft.types.size(); ++i) {
      notes_.push_back({exchange, static_cast<int>(i)});
    }
  }

  void AddNotes(Draft& draft) {
    const int note = Append({.name = std::string(Note::kInput),
                             .op = &FindOp("Input"),
                             .attrs = {{"type", NoteType()}},
                             .device = 0,
                             .types = {NoteType()}});
    for (int peer = 0; peer < worker_map_.workers(); ++peer) {
      if (peer == worker_map_.rank()) continue;
      draft.inputs.push_back({note, 0});
      draft.types.push_back(NoteType());
      draft.round.sends.push_back({.peer = peer});
      draft.round.receives.push_back({.peer = peer});
    }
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
    copies_[n] = AddExchange(draft);
  }

  int AddExchange(const Draft& draft) {
    Node node = ExchangeNode(draft.round);
    node.inputs = draft.inputs;
    node.types = draft.types;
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
  std::vector<ValueId> notes_;
  int last_exchange_ = -1;
};

}  // namespace

WholeCall KeepOwnPart(GraphDef& call, const WorkerMap& worker_map) {
  const CommSchedule schedule = MakeCommSchedule(call, worker_map);
  WholeCall whole = WholeCallOf(call, schedule);
  call = PartWriter(call, worker_map).Run(schedule);
  return whole;
}

}  // namespace gr
