#include "graphrun/placer/verify_collectives.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graphrun/base/messages.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/placer.h"
#include "graphrun/placer/traits.h"

namespace gr {
namespace {

using CollectiveMap = std::map<int64_t, std::vector<int>>;

void CheckAlike(const GraphDef& graph, const Node& first, const Node& member) {
  const auto refuse = [&](const std::string& cause) {
    Fail("{} and {} are members of collective {}, but {}", Describe(first), Describe(member),
         first.attrs.GetInt("instance"), cause);
  };
  if (member.op != first.op) refuse("have different ops");
  for (const auto& [name, value] : first.attrs.entries()) {
    if (name == "first_tower" || name == "towers") continue;
    if (!Same(value, *member.attrs.Find(name))) refuse(fmt::format("differ in '{}'", name));
  }
  const int64_t tensors = TensorsPerContribution(first);
  if (TensorsPerContribution(member) != tensors) {
    refuse(
        fmt::format("take {} and {} tensors per tower", tensors, TensorsPerContribution(member)));
  }
  if (first.op->collective == OpDef::Collective::kBarrier) return;
  for (size_t i = 0; i < member.inputs.size(); ++i) {
    const TensorType& expected = graph.type(first.inputs[i % tensors]);
    TensorType type = graph.type(member.inputs[i]);
    if (first.op->collective == OpDef::Collective::kAllGather && !type.shape.empty())
      type.shape[0] = kAnyDim;
    if (type.dtype != expected.dtype || !Compatible(type.shape, expected.shape)) {
      refuse(fmt::format("take {} and {}", ToString(expected),
                         ToString(graph.type(member.inputs[i]))));
    }
  }
}

void CheckMembers(const GraphDef& graph, int64_t instance, const std::vector<int>& members) {
  const Node& first = graph.nodes[members[0]];
  const Range placed = PlacedTowers(*graph.placement);
  const int64_t towers = placed.first + placed.count;
  int64_t next_tower = placed.first;
  std::set<int> memories;
  for (const int n : members) {
    const Node& member = graph.nodes[n];
    CheckAlike(graph, first, member);
    const int64_t from = member.attrs.GetInt("first_tower");
    if (from > next_tower && next_tower < towers) break;
    if (from != next_tower || member.attrs.GetInt("towers") > towers - from) {
      Fail("{} speaks for {} towers from {} on, but collective {} has {} left from {} on",
           Describe(member), member.attrs.GetInt("towers"), from, instance, towers - next_tower,
           next_tower);
    }
    if (!memories.insert(graph.memory(member)).second) {
      Fail("{} is the second member of collective {} in its memory", Describe(member), instance);
    }
    next_tower += member.attrs.GetInt("towers");
  }
  if (next_tower != towers) {
    Fail("{} would wait for ever: collective {} has no member for tower {} of {}", Describe(first),
         instance, next_tower, towers);
  }
  if (first.op->collective != OpDef::Collective::kAllReduce &&
      first.op->collective != OpDef::Collective::kReduceScatter)
    return;
  for (const TensorType& type : first.types) {
    if (type.dtype == kBool || type.dtype != first.types[0].dtype) {
      Fail("{} needs numbers of one type, but takes {} and {}", Describe(first),
           ToString(first.types[0]), ToString(type));
    }
  }
}

void CheckGroups(const GraphDef& graph, const CollectiveMap& collectives) {
  std::map<int64_t, const std::vector<int>*> first_of_group;
  const auto device = [&](int n) { return graph.nodes[n].device; };
  for (const auto& [instance, members] : collectives) {
    const int64_t group = graph.nodes[members[0]].attrs.GetInt("group");
    const std::vector<int>& first = *first_of_group.try_emplace(group, &members).first->second;
    if (!std::ranges::equal(first, members, {}, device, device)) {
      Fail("{} and {} are both in group {}, but their collectives have different devices",
           Describe(graph.nodes[first[0]]), Describe(graph.nodes[members[0]]), group);
    }
  }
}

// A depth-first walk in which a member needs what any member of its collective needs and, if
// `in_launch_order`, the member that comes before it in its memory. Returns the members on a cycle.
std::vector<int> FindDeadlock(const GraphDef& graph, const CollectiveMap& collectives,
                              bool in_launch_order) {
  const size_t size = graph.nodes.size();
  std::vector<int> leader(size, -1);
  std::vector<const std::vector<int>*> fellows(size);
  for (const auto& [instance, members] : collectives) {
    for (const int n : members) leader[n] = members[0];
    fellows[members[0]] = &members;
  }
  std::vector<int> launched_before(size, -1);
  std::vector<int> last_in_memory(graph.placement->devices.size(), -1);
  for (size_t n = 0; in_launch_order && n < size; ++n) {
    if (leader[n] < 0) continue;
    launched_before[n] =
        std::exchange(last_in_memory[graph.memory(graph.nodes[n])], static_cast<int>(n));
  }

  enum class State : uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(size, State::kNew);
  std::vector<int> path;
  std::vector<int> stack;
  int closed_at = -1;
  const auto need = [&](int n) {
    if (leader[n] >= 0) n = leader[n];
    if (states[n] == State::kNew) stack.push_back(n);
    if (states[n] == State::kOpen) closed_at = n;
  };
  const auto open = [&](int n) {
    ForEachPredecessor(graph.nodes[n], need);
    if (launched_before[n] >= 0) need(launched_before[n]);
  };
  for (int root = 0; root < size && closed_at < 0; ++root) {
    for (need(root); !stack.empty() && closed_at < 0;) {
      const int n = stack.back();
      if (states[n] != State::kNew) {
        if (states[n] == State::kOpen) path.pop_back();
        states[n] = State::kDone;
        stack.pop_back();
        continue;
      }
      states[n] = State::kOpen;
      path.push_back(n);
      if (fellows[n] == nullptr) {
        open(n);
      } else {
        std::ranges::for_each(*fellows[n], open);
      }
    }
  }
  path.erase(path.begin(), std::ranges::find(path, closed_at));
  std::erase_if(path, [&](int n) { return leader[n] < 0; });
  return path;
}

std::string NamesOf(const GraphDef& graph, const std::vector<int>& members) {
  constexpr size_t kMostNames = 8;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(members.size(), kMostNames); ++i) {
    const Node& node = graph.nodes[members[i]];
    names.push_back(fmt::format("{} ('{}')", node.attrs.GetInt("instance"), node.name));
  }
  if (members.size() > kMostNames) names.emplace_back("...");
  return Join(names);
}

}  // namespace

void VerifyCollectives(const GraphDef& placed) {
  const CollectiveMap collectives = Collectives(placed);
  for (const auto& [instance, members] : collectives) CheckMembers(placed, instance, members);
  CheckGroups(placed, collectives);

  const std::vector<int> out_of_order = FindDeadlock(placed, collectives, true);
  if (out_of_order.empty()) return;
  if (const std::vector<int> cycle = FindDeadlock(placed, collectives, false); !cycle.empty()) {
    Fail("deadlock: a cycle across devices runs through the collectives {}",
         NamesOf(placed, cycle));
  }
  Fail("deadlock: the collectives {} come in a different order on different devices",
       NamesOf(placed, out_of_order));
}

}  // namespace gr
