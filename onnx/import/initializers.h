// Decides which of a model's initialisers are trained.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "graphrun/onnx/import/program.h"

namespace gr::onnx_import {

// The initialisers that the patterns pick. Throws if one picks none.
Names Picked(const onnx_proto::GraphProto& graph, const TrainingRecord& record,
             const std::vector<std::string>& patterns);

class InitializerSorter {
 public:
  // Throws if one of the options' patterns picks none of the model's initialisers.
  InitializerSorter(const OnnxSource& source, const Program& program,
                    const OnnxImportOptions& options, bool frees_batch);

  OnnxInitializer::Kind KindOf(const std::string& name, const Tensor& value) const;

 private:
  void FindStatistics();
  void FindParameters();
  bool LooksConstant(const std::string& name, const Tensor& value) const;

  const Program& program_;
  const TrainingRecord record_;
  const bool frees_batch_;
  Names frozen_;
  Names trained_;
  // The weights and biases of layers.
  Names parameters_;
  // For each running mean its variance, and the reverse. They can only be updated as one pair, so
  // one that has several partners has itself here. The names are the program's.
  std::unordered_map<std::string_view, std::string_view> partners_;
};

}  // namespace gr::onnx_import
