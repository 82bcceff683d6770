// A model's nodes as one checked list.
#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/onnx/model_file.h"

namespace gr::onnx_import {

using Names = std::unordered_set<std::string>;

struct Step;

// A subgraph. The names that it defines are unique in the whole program.
struct Body {
  std::string attribute;
  std::vector<std::string> inputs;
  std::vector<Step> steps;
  std::vector<std::string> outputs;
};

struct Step {
  onnx_proto::NodeProto node;
  int opset = 0;
  const Operator* op = nullptr;
  std::vector<Body> bodies;
};

struct Program {
  // With the model's own functions written out.
  std::vector<Step> steps;
  // The values that some node or output reads, and those on which an output depends.
  Names read;
  Names needed;
  // The values on which a shape or a setting depends, and that can be known before a step.
  Names deciding;
  // The settings, and the values from which shape arithmetic leads to one.
  Names sizing;
  bool is_from_pytorch = false;
  // How many inputs and outputs the nodes in the file have, as a measure of its size.
  int64_t edges_in_file = 0;
};

// Throws an InputError that lists all operators, attributes and types that are not supported.
Program ProgramOf(const onnx_proto::ModelProto& model, const TensorMap& feeds = {});

// Visits those of their bodies too, each before the step that holds it.
void ForEachStep(const std::vector<Step>& steps, const std::function<void(const Step&)>& visit);

// The model's nodes, with each call of one of its functions replaced by the function's nodes.
std::vector<Step> InlineFunctions(const onnx_proto::ModelProto& model);

// Exporters store equal tensors once, which would tie parameters that only start out equal. This
// gives each an initialiser of its own again, where the file shows that it had one.
void UntieInitializers(onnx_proto::ModelProto& model);

// Moves the initialisers of subgraphs to the model's graph, so that they train like any other.
void HoistInitializers(onnx_proto::GraphProto& graph);

// "node 'name' (Op)", for messages.
std::string Describe(const onnx_proto::NodeProto& node);

}  // namespace gr::onnx_import
