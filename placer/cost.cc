#include "graphrun/placer/cost.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "graphrun/base/error.h"
#include "graphrun/graph/core_ops.h"
#include "graphrun/placer/placer.h"

namespace gr {
namespace {

constexpr int64_t kTypicalBatch = 128;

int64_t RowsOf(const GraphDef& graph, const Node& input, int64_t batch) {
  if (!graph.placement || input.tower < 0) return batch;
  const Range micro = EvenPiece(batch, graph.placement->micro_batches, input.micro_batch);
  return EvenPiece(micro.count, graph.placement->towers, input.tower).count;
}

void Feed(Node& input, int64_t rows) {
  const std::string_view name = reserved::BaseName(PublicName(input));
  if (name == reserved::kRows || name == reserved::kAllRows) {
    input.op = &FindOp("Constant");
    input.attrs = {{"value", Tensor::Scalar(static_cast<double>(rows), kInt64)}};
    return;
  }
  TensorType type = input.types[0];
  for (int64_t& size : type.shape) {
    if (size < 0) size = size == kBatch ? rows : 1;
  }
  input.attrs.Set("type", type);
}

// What the node gives, if that is a size that follows from shapes and constants.
std::optional<Tensor> KnownSize(const GraphDef& graph, const Node& node) {
  const TensorType size = {kInt64, {}};
  if (node.types.size() != 1 || node.types[0] != size) return std::nullopt;
  const OpContext context(graph, node);
  if (node.op->folds) return node.op->folds(context);
  const auto is_known = [&](ValueId input) { return graph.constant(input) != nullptr; };
  if (node.inputs.empty() || !std::ranges::all_of(node.inputs, is_known)) return std::nullopt;
  const double a = context.constant(0)->At(0);
  const double b = context.constant(context.input_count() - 1)->At(0);
  const std::map<std::string_view, double> results = {{"Add", a + b},
                                                      {"Sub", a - b},
                                                      {"Mul", a * b},
                                                      {"Div", b == 0 ? 0 : std::trunc(a / b)},
                                                      {"Maximum", std::max(a, b)},
                                                      {"Minimum", std::min(a, b)},
                                                      {"Identity", a},
                                                      {"FirstCopy", a}};
  const auto result = results.find(node.op->name);
  constexpr double kLargestExact = 0x1p53;
  if (result == results.end() || std::abs(result->second) > kLargestExact) return std::nullopt;
  return Tensor::Scalar(result->second, kInt64);
}

}  // namespace

GraphDef WithBatch(GraphDef graph, int64_t batch) {
  for (Node& node : graph.nodes) {
    if (node.is_input()) Feed(node, RowsOf(graph, node, batch));
    const bool per_tower = node.per_tower;
    try {
      InferNode(graph, node);
      if (const std::optional<Tensor> size = KnownSize(graph, node)) {
        node.op = &FindOp("Constant");
        node.inputs.clear();
        node.attrs = {{"value", *size}};
      }
    } catch (const InputError&) {
      // It needs another number of rows, which only a run can insist on. Its sizes stay open.
    }
    node.per_tower = per_tower;
  }
  return graph;
}

double KnownFlops(const GraphDef& graph, const Node& node) {
  const auto known = [](const TensorType& type) { return type.shape.is_static(); };
  const bool all_known =
      std::ranges::all_of(node.types, known) &&
      std::ranges::all_of(node.inputs, [&](ValueId input) { return known(graph.type(input)); });
  return all_known ? Flops({graph, node}) : 0;
}

double KnownBytes(const TensorType& type) {
  return type.shape.is_static() ? static_cast<double>(type.bytes()) : 0;
}

int64_t NominalBatch(const GraphDef& graph) {
  return graph.defaults.batch > 0 ? graph.defaults.batch : kTypicalBatch;
}

}  // namespace gr
