#include "graphrun/runtime/compare_workers.h"

// clang-format off
#include "graphrun/runtime/cpu/kernels/simd_targets.h"
#include <hwy/targets.h>
// clang-format on
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <bit>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/op.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/runtime/comm/agree.h"
#include "graphrun/runtime/comm/protocol.h"
#include "graphrun/runtime/compiler/checksum.h"
#include "graphrun/runtime/failures.h"

namespace gr {
namespace {

// Kernels round differently for each.
std::string Processor(const DeviceList& devices) {
  std::set<std::string> cards;
  for (const GpuInfo& gpu : devices.gpu ? FindGpus().gpus : std::vector<GpuInfo>()) {
    if (std::ranges::count(devices.ids, gpu.id) > 0) cards.insert(gpu.name);
  }
  if (!cards.empty()) return Join({cards.begin(), cards.end()});
  return fmt::format("{} (oneDNN {:#x})", hwy::TargetName(hwy::SupportedAndGeneratedTargets()[0]),
                     static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

NamedValues Settings(const SessionOptions& options, int workers) {
  const auto text = [](const auto& value) { return fmt::format("{}", value); };
  const DeviceList devices = ParseDeviceList(options.devices);
  const int count = static_cast<int>(devices.ids.size());
  const int towers =
      options.towers > 0 ? options.towers : count * workers / options.devices_per_split;
  const std::set<std::string> disabled(options.disabled_passes.begin(),
                                       options.disabled_passes.end());
  const PlacerOptions& placer = options.placer;
  return {{"the kind of device", devices.gpu ? "GPU" : "CPU"},
          {"the number of tensor shards", text(options.tensor_parallel)},
          {"the instruction set", Processor(devices)},
          {"the number of devices", text(count)},
          {"the number of towers", text(towers)},
          {"the number of devices per split", text(options.devices_per_split)},
          {"the number of micro-batches", text(options.micro_batches)},
          {"the seed", text(options.seed)},
          {"the learning rate", text(*options.rate)},
          {"the list of disabled passes", "[" + Join({disabled.begin(), disabled.end()}) + "]"},
          {"the home of the variables", placer.variables == VariableHome::kMirrored ? "mirrored"
                                        : placer.variables == VariableHome::kSpread ? "spread"
                                                                                    : "ps"},
          {"the routing", ToString(placer.routing)},
          {"the size of a bucket", text(placer.bucket_bytes)},
          {"the number of packs", text(placer.packs)},
          {"sharding the optimizer", text(placer.shard_optimizer)},
          {"sharding the weights", text(placer.shard_weights)},
          {"recomputation", text(placer.recompute)},
          {"a memory per CPU device", text(placer.separate_cpu_memories)},
          {"TF32", text(options.gpu.tf32)}};
}

std::string Summary(const GraphDef& graph, const Node& node);

void AddAttr(RunningChecksum& checksum, const Attr& attr) {
  std::visit(
      [&]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, Tensor>) {
          checksum.Add(value.type());
          checksum.Add(Checksum(BytesOf(value)));
        } else if constexpr (std::is_same_v<T, Subgraph>) {
          for (const Node& node : value.def().nodes) checksum.Add(Summary(value.def(), node));
        } else if constexpr (std::is_same_v<T, double>) {
          checksum.Add(std::bit_cast<int64_t>(value));
        } else if constexpr (std::is_convertible_v<T, std::vector<int64_t>>) {
          for (const int64_t number : value) checksum.Add(number);
        } else {
          checksum.Add(value);
        }
      },
      attr);
}

// Such as "MatMul(x, w) #8f03a1c2", where the number stands for all else.
std::string Summary(const GraphDef& graph, const Node& node) {
  RunningChecksum checksum;
  for (const int number : {static_cast<int>(node.role), node.stage, node.device, node.tower}) {
    checksum.Add(number);
  }
  for (const int earlier : node.after) checksum.Add(graph.nodes[earlier].name);
  for (const auto& [name, attr] : node.attrs.entries()) {
    const bool is_start =
        node.is_variable() && (name.starts_with("init") || name.starts_with("values"));
    if (!is_start) AddAttr(checksum, attr);
  }
  std::vector<std::string> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(graph.NameOf(input));
  return fmt::format("{}({}) #{:08x}", node.op->name, Join(inputs), checksum.value());
}

NamedValues Interface(const GraphDef& graph) {
  NamedValues values;
  for (const Node& node : graph.nodes) {
    if (!node.is_variable() && !node.is_input()) continue;
    values.emplace_back(
        fmt::format("the {} '{}'", node.is_input() ? "input" : "variable", node.name),
        ToString(node.types[0]));
  }
  return values;
}

NamedValues Structure(const GraphDef& graph) {
  NamedValues values;
  for (const Node& node : graph.nodes) {
    values.emplace_back(fmt::format("the node '{}'", node.name), Summary(graph, node));
  }
  for (const MetricDef& metric : graph.metrics) {
    values.emplace_back(
        fmt::format("the metric '{}'", metric.name),
        graph.NameOf(metric.sum) + (metric.weight ? " / " + graph.NameOf(*metric.weight) : ""));
  }
  for (const OutputDef& output : graph.outputs) {
    values.emplace_back(fmt::format("the output '{}'", output.name), graph.NameOf(output.value));
  }
  for (const int update : graph.updates) {
    values.emplace_back(fmt::format("the update '{}'", graph.nodes[update].name), "present");
  }
  return values;
}

// The plans follow the order too.
NamedValues Order(const NamedValues& structure) {
  uint32_t checksum = 0;
  for (const auto& [name, value] : structure) checksum = Checksum(name, checksum);
  return {{"the order of the nodes and results", fmt::format("#{:08x}", checksum)}};
}

}  // namespace

void ExpectLikeWorkers(Communicator& workers, const GraphDef& graph,
                       const SessionOptions& options) {
  // From the coarse to the fine, since one difference brings many finer ones.
  const auto expect_same = [&](const char* what, const NamedValues& values) {
    const std::string found = OrEndJob(&workers, [&] { return Differences(workers, values); });
    if (!found.empty()) Fail("the workers' {} differ: {}", what, found);
  };
  // A host's own communicator has had no rendezvous to compare the protocols.
  expect_same("programs", {{"the version of graphrun", GRAPHRUN_VERSION},
                           {"the version of its protocol", std::to_string(net::kProtocolVersion)}});
  expect_same("graphs", Interface(graph));
  const NamedValues structure = Structure(graph);
  expect_same("graphs", structure);
  expect_same("graphs", Order(structure));
  expect_same("settings", Settings(options, workers.size()));
}

}  // namespace gr
