// Look-ups by name in an ONNX graph, and the edits that give a parameter back its own initialiser.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graphrun/graph/tensor.h"
#include "graphrun/onnx/model_edits.h"

namespace gr::onnx_exporters {

using onnx_proto::NodeProto;
using onnx_proto::TensorProto;

// One input of one node.
struct Read {
  NodeProto* node = nullptr;
  int input = 0;

  const std::string& value() const { return node->input(input); }
  const std::string& op() const { return node->op_type(); }
};

class GraphIndex {
 public:
  explicit GraphIndex(onnx_proto::GraphProto& graph);

  onnx_proto::GraphProto& graph() const { return graph_; }
  // Null unless the value is an initialiser of floats.
  const TensorProto* Floats(const std::string& value) const;
  // Null if no node gives it.
  const NodeProto* Producer(const std::string& value) const;
  const std::vector<Read>& Reads(const std::string& value) const;
  // The initialiser that an import will see behind the value, through an Identity.
  std::string Named(const std::string& value) const;
  // Of an input that is one constant number, perhaps cast.
  std::optional<double> Number(const NodeProto& node, int input) const;
  // Whether it is a Clip from 0 to 6, which is ReLU6 far more often than not.
  bool IsRelu6(const NodeProto& node) const;

  // Adds an initialiser, and returns its name: `wanted`, unless that is taken.
  std::string Add(const std::string& wanted, const Tensor& value);
  // Adds a node that reads initialisers alone, and returns its output.
  std::string AddNode(const std::string& op, const std::vector<std::string>& inputs);
  void Redirect(Read read, const std::string& value);
  // Completes the edits, after which the index is out of date.
  void Finish();
  std::string FreeName(const std::string& wanted);

 private:
  onnx_proto::GraphProto& graph_;
  std::unordered_map<std::string, const TensorProto*> initializers_;
  std::unordered_map<std::string, const NodeProto*> producers_;
  std::unordered_map<std::string, std::vector<Read>> reads_;
  std::unordered_set<std::string> taken_;
  int64_t renamed_ = 1;
  // The bytes that Add() may still copy.
  size_t allowance_ = size_t{16} << 20;
  std::vector<NodeProto> new_nodes_;
  std::set<std::string> replaced_;
};

// Whether all its elements are equal.
bool IsUniform(const TensorProto& tensor);
bool IsTransposeOf(const TensorProto& a, const TensorProto& b);

}  // namespace gr::onnx_exporters
