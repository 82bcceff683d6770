#include "graphrun/placer/report.h"

#include <algorithm>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/base/text.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/placer/cost.h"
#include "graphrun/placer/placed_ops.h"

namespace gr {
namespace {

constexpr size_t kMostCollectives = 40;

std::string Table(const TextTable& rows, std::string_view sides) {
  return "\n" + Join(AlignColumns(rows, sides), "\n") + "\n";
}

std::string Counted(int64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string HumanCount(double count) {
  std::string_view unit;
  for (const char* next : {" k", " M", " G", " T"}) {
    if (count < 1000) break;
    count /= 1000;
    unit = next;
  }
  return fmt::format("{:.{}f}{}", count, unit.empty() ? 0 : 1, unit);
}

// Such as "0-3,6" or "1,3,...,255".
std::string Ranges(const std::set<int>& numbers) {
  std::vector<std::string> parts;
  for (auto first = numbers.begin(); first != numbers.end();) {
    auto last = first;
    while (std::next(last) != numbers.end() && *std::next(last) == *last + 1) ++last;
    parts.push_back(last == first ? std::to_string(*first) : fmt::format("{}-{}", *first, *last));
    first = std::next(last);
  }
  if (parts.size() > 6) parts = {parts[0], parts[1], "...", parts.back()};
  return parts.empty() ? "-" : Join(parts, ",");
}

std::string DeviceTable(const GraphDef& graph, const std::vector<size_t>& peak_bytes) {
  struct Load {
    std::set<int> towers;
    int64_t nodes = 0;
    double flops = 0;
    double variable_bytes = 0;
  };
  std::vector<Load> loads(graph.placement->devices.size());
  for (const Node& node : graph.nodes) {
    Load& load = loads[node.device];
    if (node.tower >= 0 && !node.is_recv()) load.towers.insert(node.tower);
    ++load.nodes;
    load.flops += KnownFlops(graph, node);
    if (node.is_variable()) load.variable_bytes += KnownBytes(node.types[0]);
  }
  TextTable rows = {{"#", "device", "towers", "nodes", "FLOPs", "variables"}};
  if (!peak_bytes.empty()) rows[0].emplace_back("peak memory");
  for (size_t d = 0; d < loads.size(); ++d) {
    const Load& load = loads[d];
    rows.push_back({std::to_string(d), graph.placement->devices[d].name, Ranges(load.towers),
                    std::to_string(load.nodes), HumanCount(load.flops),
                    HumanBytes(load.variable_bytes)});
    if (d < peak_bytes.size())
      rows.back().push_back(HumanBytes(static_cast<double>(peak_bytes[d])));
  }
  return Table(rows, "><<>>>>");
}

std::string KindOf(const Node& member) {
  const std::string name = CollectiveName(member);
  return member.op->collective == OpDef::Collective::kAllReduce
             ? name + " " + member.attrs.GetString("reduction")
             : name;
}

// The name of the member's largest tensor in the tower, without an op's name at its end.
std::string Subject(const Node& member) {
  const std::string& name = PublicName(member);
  return name.substr(0, name.rfind("/SumOverBatch"));
}

// A line for each of its tensors that the partition pass asked for, and one for the rest.
std::vector<std::string> Reasons(const Node& member) {
  const std::string& given = member.attrs.GetString("reason");
  std::vector<std::string> reasons =
      given.empty() ? std::vector<std::string>() : SplitList(given, '\n');
  if (std::ssize(reasons) >= TensorsPerContribution(member)) return reasons;
  const bool is_gradient = member.role == Role::kBackward &&
                           PublicName(member).find("SumOverBatch") != std::string::npos;
  reasons.emplace_back(PublicName(member).starts_with("metrics/") ? "metrics are added up"
                       : is_gradient                  ? "gradients or the loss are added up"
                       : member.role == Role::kUpdate ? "the optimizer is sharded"
                       : member.built_in              ? "a layer takes statistics of the batch"
                                                      : "the graph asks for it");
  return reasons;
}

std::string CollectiveTable(const GraphDef& graph) {
  TextTable rows = {{"collective", "group", "kind", "members", "tensors", "bytes", "largest"}};
  const auto collectives = Collectives(graph);
  TextTable reasons = {{"collective", "why"}};
  for (const auto& [instance, members] : collectives) {
    const Node& first = graph.nodes[members[0]];
    const bool is_listed = rows.size() <= kMostCollectives;
    if (is_listed || !first.attrs.GetString("reason").empty()) {
      for (std::string& why : Reasons(first))
        reasons.push_back({std::to_string(instance), std::move(why)});
    }
    if (!is_listed) continue;
    std::set<int> devices;
    for (const int n : members) {
      devices.insert(graph.nodes[n].device);
      for (const ValueId input : graph.nodes[n].inputs)
        devices.insert(graph.producer(input).device);
    }
    const int64_t tensors =
        first.op->collective == OpDef::Collective::kBarrier ? 0 : TensorsPerContribution(first);
    double bytes = 0;
    for (int i = 0; i < tensors; ++i) bytes += KnownBytes(graph.type(first.inputs[i]));
    rows.push_back({std::to_string(instance), std::to_string(first.attrs.GetInt("group")),
                    KindOf(first), Ranges(devices), std::to_string(tensors), HumanBytes(bytes),
                    Subject(first)});
  }
  if (collectives.empty()) return "";
  const size_t hidden = collectives.size() + 1 - rows.size();
  return Table(rows, ">><<>><") + (hidden > 0 ? fmt::format("... and {} more\n", hidden) : "") +
         Table(reasons, "><");
}

std::string ShardTable(const GraphDef& graph) {
  std::map<std::string_view, const Node*> variables;
  for (const Node& node : graph.nodes) {
    if (node.is_variable()) variables.emplace(PublicName(node), &node);
  }
  TextTable rows = {{"weight", "first shard"}};
  for (const ShardedVariable& variable : graph.placement->sharded_variables) {
    const Node& first = *variables.at(variable.shards[0]);
    if (OptionsOf(first).use == VariableUse::kInternal) continue;
    rows.push_back({variable.name, ToString(first.attrs.GetType("type"))});
  }
  return rows.size() > 1 ? Table(rows, "<<") : "";
}

std::string TransferLine(const GraphDef& graph) {
  int64_t pairs = 0;
  double bytes = 0;
  for (const Node& node : graph.nodes) {
    if (!node.is_recv()) continue;
    ++pairs;
    bytes += KnownBytes(node.types[0]);
  }
  if (pairs == 0) return "";
  return fmt::format("\n{}: {}\n", Counted(pairs, "Send/Recv pair", "Send/Recv pairs"),
                     HumanBytes(bytes));
}

}  // namespace

std::string DescribePlacement(const Placement& placement, int64_t batch) {
  std::string text = fmt::format("{} on {}", Counted(placement.towers, "tower", "towers"),
                                 Counted(std::ssize(placement.devices), "device", "devices"));
  if (placement.devices_per_split > 1) {
    text += fmt::format(" in splits of {}", placement.devices_per_split);
  }
  if (placement.tensor_shards > 1)
    text += fmt::format(", {} tensor shards", placement.tensor_shards);
  text += fmt::format(", batch {}", batch);
  if (placement.micro_batches > 1)
    text += fmt::format(" in {} micro-batches", placement.micro_batches);
  return text + "\n";
}

std::string PlacementReport(const GraphDef& placed, int64_t batch,
                            const std::vector<size_t>& peak_bytes) {
  if (!placed.placement) Fail("the graph is not placed");
  const GraphDef sized = WithBatch(placed, batch);
  return DescribePlacement(*placed.placement, batch) + DeviceTable(sized, peak_bytes) +
         ShardTable(sized) + CollectiveTable(sized) + TransferLine(sized);
}

}  // namespace gr
