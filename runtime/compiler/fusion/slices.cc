// Autodiff gives each slice of a value a whole gradient, mostly zeros, and adds those up.
#include <algorithm>

#include "graphrun/ops/geometry.h"
#include "graphrun/runtime/compiler/fusion/passes.h"

namespace gr::fusion {
namespace {

// Bounds the search from each Add, so that the pass stays linear.
constexpr size_t kMostSlices = 16;

struct Part {
  SliceGeometry slice;
  ValueId gradient;
};

void JoinSum(Rewriter& r, int root) {
  if (!r.node(root).Is("Add")) return;
  const TensorType& type = r.node(root).types[0];
  std::vector<int> absorbed;
  std::vector<Part> parts;
  std::optional<int> axis;
  for (std::vector<int> sums = {root}; !sums.empty();) {
    const int sum = sums.back();
    sums.pop_back();
    for (const int input : {0, 1}) {
      std::optional<int> term = r.PrivateProducer(sum, input, "Add");
      if (!term) term = r.PrivateProducer(sum, input, "SliceGrad");
      if (!term || r.node(*term).types[0] != type || absorbed.size() >= 2 * kMostSlices) return;
      absorbed.push_back(*term);
      const Node& node = r.node(*term);
      if (node.Is("Add")) {
        sums.push_back(*term);
        continue;
      }
      const int own_axis = type.shape.Axis(node.attrs.GetInt("axis"));
      if (axis.value_or(own_axis) != own_axis) return;
      axis = own_axis;
      parts.push_back({SliceGeometryOf({r.graph(), node}), node.inputs[0]});
    }
  }

  std::ranges::stable_sort(parts, {}, [](const Part& part) { return part.slice.start; });
  std::vector<ValueId> inputs;
  int64_t covered = 0;
  for (const auto& [slice, gradient] : parts) {
    if (slice.start != covered || slice.step != 1) return;
    covered += slice.count;
    inputs.push_back(gradient);
  }
  if (!axis || covered != type.shape[*axis]) return;
  r.Become(root, "Concat", std::move(inputs), {{"axis", int64_t{*axis}}}, absorbed);
}

}  // namespace

void JoinSlices(GraphDef& graph, const HasKernel& has_kernel) { Sweep(graph, has_kernel, JoinSum); }

void SliceFacts(const OpContext& context, Ints& facts) {
  if (!context.node().Is("SliceGrad")) return;
  const SliceGeometry slice = SliceGeometryOf(context);
  facts.push_back(slice.step == 1);
  if (slice.step == 1) facts.insert(facts.end(), {slice.start, slice.start + slice.count});
}

}  // namespace gr::fusion
