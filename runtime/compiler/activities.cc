#include "graphrun/runtime/compiler/activities.h"

namespace gr {

std::vector<Activity> ActivitiesOf(const Plan& plan) {
  std::vector<Activity> activities;
  for (const Instruction& instruction : plan.instructions) {
    Activity& activity = activities.emplace_back();
    if (instruction.node < 0) continue;
    const Node& node = plan.graph->nodes[instruction.node];
    activity.node = &node;
    if (instruction.kind == Instruction::Kind::kExchange) {
      activity.kind = Activity::Kind::kExchange;
    } else if (node.device >= 0) {
      activity.device = plan.graph->placement->devices[node.device].name;
    }
    if (instruction.kind == Instruction::Kind::kCopy) activity.kind = Activity::Kind::kCopy;
    if (activity.kind == Activity::Kind::kKernel) {
      activity.amount = Flops({*plan.graph, node});
      continue;
    }
    for (const Buffer& input : instruction.inputs) {
      activity.amount += static_cast<double>(input.bytes);
    }
  }
  return activities;
}

void Report(Observer& observer, Activity activity, Activity::Clock::time_point start) {
  if (activity.node == nullptr) return;
  activity.start = start;
  activity.end = Activity::Clock::now();
  observer.Record(activity);
}

}  // namespace gr
