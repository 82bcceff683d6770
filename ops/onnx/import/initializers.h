// Decides which of a model's initialisers are trained.
#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "graphrun/ops/onnx/import/program.h"

namespace gr::onnx_import {

class InitializerSorter {
 public:
  // Throws if one of the options' patterns picks none of the model's initialisers.
  InitializerSorter(const onnx_proto::GraphProto& graph, const Program& program,
                    const OnnxImportOptions& options);

  OnnxInitializer::Kind KindOf(const std::string& name, const Tensor& value) const;

 private:
  void FindRoles();
  bool LooksConstant(const std::string& name, const Tensor& value) const;

  const Program& program_;
  Names frozen_;
  Names trained_;
  // The weights and biases of layers.
  Names parameters_;
  // For each running mean its variances, and the reverse. They can only be updated as one pair.
  std::unordered_map<std::string, Names> partners_;
};

}  // namespace gr::onnx_import
