// Frees the batch size of a model that was exported for one.
//
// Each number in the file that may be the batch size is taken for it. That is sound, whatever was
// guessed, as long as every step keeps the rows apart: the result is then the file's own at its
// batch size, and what the model does to one row does not depend on how many there are. A step for
// which that does not hold ends the attempt.
#pragma once

#include <deque>

#include "graphrun/onnx/import/program.h"

namespace gr::onnx_import {

class BatchFreer {
 public:
  // `rows` is the size that takes the place of `fixed`.
  BatchFreer(Graph graph, int64_t fixed, Size rows)
      : graph_(std::move(graph)), fixed_(fixed), rows_(std::move(rows)) {}

  // Replaces those inputs of a step that hold the fixed size. They live until the next call.
  void Adapt(const Step& step, std::vector<Binding*>& inputs);
  // After the step. Throws if its shapes show that it does not keep the rows apart.
  void ExpectRowsApart(const Step& step, const std::vector<Binding*>& inputs,
                       const std::vector<Call::Output>& outputs) const;

 private:
  void AdaptReshape(const Array& x, Binding*& target);
  void AdaptSizes(const Sizes& sizes, bool may_add_rows, Binding*& target);
  void AdaptRowNumbers(Binding*& indices);
  void AdaptOperands(const Step& step, std::vector<Binding*>& inputs);
  Binding* WithRows(const Binding& x, int axis);
  Binding* Keep(Binding binding) { return &adapted_.emplace_back(std::move(binding)); }

  Graph graph_;
  const int64_t fixed_;
  const Size rows_;
  std::deque<Binding> adapted_;
};

}  // namespace gr::onnx_import
