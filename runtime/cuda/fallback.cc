#include "graphrun/runtime/cuda/fallback.h"

#include <algorithm>

#include "graphrun/runtime/compiler/missing_kernels.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "graphrun/runtime/cuda/unroll_scans.h"

namespace gr {
namespace {

// A scan runs on a GPU if its body does.
bool IsUnrolled(const GraphDef& graph, const Node& node) {
  if (!node.Is("Scan") || !IsShortEnoughToUnroll({graph, node})) return false;
  const GraphDef& body = node.attrs.GetGraph("body").def();
  return std::ranges::all_of(body.nodes, [&](const Node& part) {
    return part.inputs.empty() || !FallsBackToCpu({body, part}, HasGpuKernel) ||
           IsUnrolled(body, part);
  });
}

}  // namespace

std::map<std::string, int> CpuFallbacks(const GraphDef& placed) {
  const auto has_kernel = [&](const OpContext& context) {
    const int device = context.node().device;
    return device < 0 || !placed.placement->devices[device].is_gpu() || HasGpuKernel(context);
  };
  GraphDef graph = placed;
  DecomposeWhereKernelsLack(graph, has_kernel);
  std::map<std::string, int> counts;
  for (const Node& node : graph.nodes) {
    if (FallsBackToCpu({graph, node}, has_kernel) && !IsUnrolled(graph, node))
      ++counts[node.op->name];
  }
  return counts;
}

}  // namespace gr
