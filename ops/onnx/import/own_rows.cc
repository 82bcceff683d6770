// FollowOwnRows.
#include <algorithm>

#include "graphrun/ops/onnx/import/converter.h"

namespace gr::onnx_import {
namespace {

bool KeepsAnIndex(const Operator& op) {
  return op.moves > 0 || op.name == "Add" || op.name == "Mul" || op.name == "Range" ||
         op.name == "Identity" || op.name.starts_with("Cast");
}

// A size that the graph itself computes may well be the rows.
bool MayHoldRows(const Binding& x) {
  return std::ranges::any_of(
      x.sizes(), [](const Dim& size) { return size.has_batch() || !size.never_negative(); });
}

OwnRows OfResult(const Operator& op, const std::vector<Binding*>& inputs) {
  OwnRows result = OwnRows::kNo;
  for (int i = 0; i < std::ssize(inputs) && i < op.types_from; ++i) {
    if (inputs[i] == nullptr) continue;
    // The settings of other operators do not show in the values.
    if (op.name != "Range" && std::ranges::count(op.settings, i) > 0) continue;
    const bool picks_rows = i == 1 && op.name.starts_with("Gather") && MayHoldRows(*inputs[0]);
    if (picks_rows && inputs[i]->own_rows == OwnRows::kAsIndex) continue;
    result = std::max(result, inputs[i]->own_rows);
  }
  return result == OwnRows::kNo || KeepsAnIndex(op) ? result : OwnRows::kOtherwise;
}

}  // namespace

void FollowOwnRows(const Step& step, const std::vector<Binding*>& inputs, bool decides,
                   const Graph& graph, Binding& output) {
  if (output.constant() != nullptr) return;
  const bool is_data = IsFloat(output.dtype()) && !decides && output.sequence() == nullptr;
  if (const Dims* elements = output.elements()) {
    // As data, the batch size is there to divide a sum, which spans the towers.
    if (!is_data && std::ranges::any_of(*elements, &Dim::has_batch)) {
      output.own_rows = OwnRows::kAsIndex;
    }
    return;
  }
  output.own_rows = OfResult(*step.op, inputs);
  if (is_data && output.own_rows != OwnRows::kNo) output = OnOneTower(output.In(graph));
}

}  // namespace gr::onnx_import
