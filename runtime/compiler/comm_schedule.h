// Gathers the edges between workers into few rounds. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/runtime/compiler/round.h"
#include "graphrun/runtime/compiler/worker_map.h"

namespace gr {

// One order of a call's nodes and rounds, which every worker works out alike.
struct CommSchedule {
  // As an output's number: only the news that the node has run.
  static constexpr int kDone = -1;

  struct Crossing {
    ValueId value;
    int to_device = 0;
  };
  struct RoundPlan {
    Round::Kind kind = Round::Kind::kEarly;
    std::vector<Crossing> crossings;
  };
  // A node, a round, or both for a node that is a round by itself.
  struct Turn {
    int node = -1;
    int round = -1;
  };

  std::vector<Turn> turns;
  std::vector<RoundPlan> rounds;
  // The values whose bytes had a say in when a round starts.
  std::vector<ValueId> weighed;
};

// `call` is lowered and has static shapes. Its outputs are those of each worker in turn.
CommSchedule MakeCommSchedule(const GraphDef& call, const WorkerMap& worker_map);

// For the graph of one replica, before its shapes are known: the rounds of its Across nodes, which
// come out the same in every replica. The last early one is deciding if it can be.
CommSchedule MakeReplicaSchedule(const GraphDef& call, const WorkerMap& worker_map);

// Where a value lies.
int DeviceOf(const GraphDef& call, ValueId value);

// Whether every worker can have the node's value without being sent it.
inline bool IsKnown(const Node& node) { return node.is_constant() || node.is_blank(); }

}  // namespace gr
