#include "graphrun/runtime/compiler/replica_rounds.h"

#include <algorithm>

#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/passes.h"
#include "graphrun/runtime/compiler/comm_schedule.h"

namespace gr {
namespace {

// So that evaluation does not add up the statistics that only a batch norm in training needs.
void DropTrainingBranches(GraphDef& call) {
  std::map<ValueId, ValueId> chosen;
  for (int n = 0; n < std::ssize(call.nodes); ++n) {
    const Node& node = call.nodes[n];
    if (!node.Is("Where") || !node.after.empty()) continue;
    const Node& condition = call.producer(node.inputs[0]);
    const ValueId branch = node.inputs[2];
    // A size that is still open might be broadcast.
    if (condition.is_input() && PublicName(condition) == reserved::kTraining &&
        std::ranges::count(node.types[0].shape, kAnyDim) == 0 &&
        call.type(branch) == node.types[0]) {
      chosen[{n}] = branch;
    }
  }
  ReplaceUses(call, chosen);
}

class RoundMaker {
 public:
  RoundMaker(GraphDef& call, const WorkerMap& worker_map) : call_(call), worker_map_(worker_map) {}

  void Run() && {
    const CommSchedule schedule = MakeReplicaSchedule(call_, worker_map_);
    for (const auto& [node, round] : schedule.turns) {
      if (node < 0) {
        AddRound(schedule.rounds[round]);
      } else if (!IsAcross(call_.nodes[node])) {
        order_.push_back(node);
        if (round >= 0) call_.updates.push_back(node);
      }
    }
    for (Node& node : call_.nodes) {
      for (int& earlier : node.after) {
        if (IsAcross(call_.nodes[earlier])) earlier = arrived_.at({earlier}).node;
      }
    }
    ReplaceUses(call_, arrived_);
    Rearrange(call_, order_);
  }

 private:
  // An exchange for each of the replica's workers, with the workers in its place in the others.
  void AddRound(const CommSchedule::RoundPlan& plan) {
    std::map<int, std::vector<int>> by_worker;
    for (const CommSchedule::Crossing& crossing : plan.crossings) {
      const int n = crossing.value.node;
      by_worker[worker_map_.WorkerOf(call_.nodes[n].device)].push_back(n);
    }
    const int step = worker_map_.workers_per_split();
    for (const auto& [worker, members] : by_worker) {
      const int index = static_cast<int>(call_.nodes.size());
      Round round{.number = index,
                  .kind = plan.kind,
                  .group = {call_.placement->replicas, worker % step, step, worker / step}};
      std::vector<ValueId> inputs;
      std::vector<TensorType> types;
      for (const int n : members) {
        const Node& across = call_.nodes[n];
        const int memory = worker_map_.MemoryOf(across.device);
        const auto link = [&](const char* pieces) {
          return Round::Link{memory, Round::kGroup, memory,
                             static_cast<int>(across.attrs.GetInt(pieces))};
        };
        arrived_[{n}] = {index, static_cast<int>(types.size())};
        round.sends.push_back(link("sent_pieces"));
        round.receives.push_back(link("received_pieces"));
        inputs.push_back(across.inputs[0]);
        types.push_back(across.types[0]);
      }
      Node& exchange = call_.nodes.emplace_back(ExchangeNode(round, std::move(types)));
      exchange.inputs = std::move(inputs);
      exchange.device = worker_map_.Device(worker, 0);
      order_.push_back(index);
      call_.updates.push_back(index);
    }
  }

  GraphDef& call_;
  const WorkerMap& worker_map_;
  std::vector<int> order_;
  std::map<ValueId, ValueId> arrived_;
};

}  // namespace

GraphDef WithReplicaRounds(GraphDef call, const WorkerMap& worker_map, bool training) {
  if (call.placement->replicas == 1) return call;
  if (!training) DropTrainingBranches(call);
  Prune(call);
  RoundMaker(call, worker_map).Run();
  return call;
}

}  // namespace gr
