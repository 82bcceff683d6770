#include "graphrun/placer/stages.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <unordered_map>

#include "graphrun/graph/passes.h"
#include "graphrun/placer/cost.h"
#include "graphrun/placer/disjoint_sets.h"
#include "graphrun/placer/placed_ops.h"
#include "graphrun/placer/traits.h"

namespace gr {
namespace {

// Forward nodes that are never cut apart.
struct Layer {
  std::vector<int> nodes;
  double flops = 0;
};

bool IsActivation(const Node& node) {
  return node.per_tower && node.role == Role::kForward && !node.inputs.empty();
}

// A product or a convolution, as opposed to the cheap steps that follow one.
bool IsHeavy(const Node& node, double flops) {
  return node.op->flops && !node.types.empty() &&
         flops > 2.0 * static_cast<double>(node.types[0].shape.elements());
}

// A layer starts at each heavy node or, if `finest`, at each node.
std::vector<Layer> LayersOf(const GraphDef& sized, bool finest) {
  const std::vector<int> stays_with = StaysWith(sized);
  std::vector<size_t> layer_of(sized.nodes.size());
  std::vector<Layer> layers(1);
  bool has_start = false;
  for (int n = 0; n < std::ssize(sized.nodes); ++n) {
    const Node& node = sized.nodes[n];
    if (!IsActivation(node)) continue;
    const double flops = KnownFlops(sized, node);
    const bool starts = stays_with[n] < 0 && flops > 0 && (finest || IsHeavy(node, flops));
    if (starts && has_start) layers.emplace_back();
    has_start |= starts;
    layer_of[n] = stays_with[n] < 0 ? layers.size() - 1 : layer_of[stays_with[n]];
    layers[layer_of[n]].nodes.push_back(n);
    layers[layer_of[n]].flops += flops;
  }
  return layers;
}

// Fills each stage up to `limit`, but leaves a layer for each later stage. Returns each layer's.
std::vector<int> Fill(const std::vector<Layer>& layers, int stages, double limit) {
  std::vector<int> stage_of;
  int stage = 0;
  double load = 0;
  for (const Layer& layer : layers) {
    const auto layers_left = std::ssize(layers) - std::ssize(stage_of);
    if (!stage_of.empty() && (load + layer.flops > limit || layers_left < stages - stage)) {
      ++stage;
      load = 0;
    }
    load += layer.flops;
    stage_of.push_back(stage);
  }
  return stage_of;
}

// The cut whose costliest stage is cheapest, by bisection on that cost.
std::vector<int> Balance(const std::vector<Layer>& layers, int stages) {
  double low = 0;
  double high = 0;
  for (const Layer& layer : layers) {
    low = std::max(low, layer.flops);
    high += layer.flops;
  }
  for (int round = 0; round < 40; ++round) {
    const double middle = (low + high) / 2;
    (Fill(layers, stages, middle).back() < stages ? high : low) = middle;
  }
  return Fill(layers, stages, high);
}

// Moves each node that `picks` to the earliest stage that takes its value in the forward pass.
template <typename Picks>
void MoveToFirstUser(GraphDef& tower, int stages, const Picks& picks) {
  std::vector<int> first_user(tower.nodes.size(), stages);
  for (int n = static_cast<int>(tower.nodes.size()) - 1; n >= 0; --n) {
    Node& node = tower.nodes[n];
    if (picks(node)) {
      if (first_user[n] == stages) continue;
      node.stage = first_user[n];
    }
    if (node.role != Role::kForward) continue;
    for (int i = 0; i < std::ssize(node.inputs) && !IsShapeOnly(node, i); ++i) {
      int& stage = first_user[node.inputs[i].node];
      stage = std::min(stage, node.stage);
    }
  }
}

void FollowOrigins(GraphDef& tower) {
  std::unordered_map<std::string_view, const Node*> by_name;
  for (const Node& node : tower.nodes) by_name.emplace(node.name, &node);
  for (Node& node : tower.nodes) {
    if (const auto origin = by_name.find(node.origin); origin != by_name.end()) {
      node.stage = origin->second->stage;
    } else if (node.role == Role::kBackward) {
      for (const ValueId input : node.inputs) {
        node.stage = std::max(node.stage, tower.producer(input).stage);
      }
    }
  }
}

void CutEvenly(GraphDef& tower, int stages) {
  const GraphDef sized = WithBatch(tower, NominalBatch(tower));
  std::vector<Layer> layers = LayersOf(sized, false);
  if (std::ssize(layers) < stages) layers = LayersOf(sized, true);
  const std::vector<int> stage_of = Balance(layers, stages);
  for (size_t i = 0; i < layers.size(); ++i) {
    for (const int n : layers[i].nodes) tower.nodes[n].stage = stage_of[i];
  }
  MoveToFirstUser(tower, stages, [](const Node& node) {
    return node.role == Role::kForward && !IsActivation(node);
  });
  FollowOrigins(tower);
}

}  // namespace

void SplitFiniteTests(GraphDef& tower) {
  const size_t size = tower.nodes.size();
  for (size_t n = 0; n < size; ++n) {
    if (!tower.nodes[n].Is("AllFinite")) continue;
    const Node whole = tower.nodes[n];
    std::map<int, std::vector<ValueId>> by_stage;
    for (const ValueId input : whole.inputs) by_stage[tower.producer(input).stage].push_back(input);
    if (by_stage.size() < 2) continue;

    Node both = whole;
    both.op = &FindOp("And");
    both.inputs.clear();
    for (auto& [stage, inputs] : by_stage) {
      Node part = whole;
      part.name += "/stage_" + std::to_string(stage);
      part.stage = stage;
      part.inputs = std::move(inputs);
      if (both.inputs.size() == 2) both.inputs = {tower.Add(both)};
      both.inputs.push_back(tower.Add(std::move(part)));
    }
    tower.nodes[n] = std::move(both);
  }
  Sort(tower);
}

void AssignStages(GraphDef& tower, int stages) {
  const bool marked = std::ranges::any_of(tower.nodes, [](const Node& n) { return n.stage != 0; });
  for (Node& node : tower.nodes) node.stage = (node.stage % stages + stages) % stages;
  if (stages == 1) return;
  if (!marked) CutEvenly(tower, stages);
  MoveToFirstUser(tower, stages, [](const Node& node) { return node.is_input(); });

  const std::vector<int> families = VariableFamilies(tower);
  for (size_t n = 0; n < tower.nodes.size(); ++n) {
    Node& node = tower.nodes[n];
    if (families[n] >= 0) node.stage = tower.nodes[families[n]].stage;
    // A sum starts where its terms are.
    if (node.op->spans_batch) node.stage = tower.producer(node.inputs[0]).stage;
  }
  SplitFiniteTests(tower);
}

std::vector<int> VariableFamilies(const GraphDef& tower) {
  DisjointSets together(tower.nodes.size());
  for (int n = 0; n < std::ssize(tower.nodes); ++n) {
    for (const int variable : WrittenVariables(tower, tower.nodes[n])) together.Join(n, variable);
  }
  std::vector<int> families(tower.nodes.size());
  for (int n = 0; n < std::ssize(families); ++n) {
    const int first = together.First(n);
    families[n] = tower.nodes[first].is_variable() ? first : -1;
  }
  return families;
}

}  // namespace gr
