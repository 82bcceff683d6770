// The table of ONNX's operators, and what their converters see of a node.
//
// Compilers evaluate the arguments of a call in different orders, and a stored run needs its nodes
// in the same one. So at most one argument may add nodes, as Call::input() and Size's sums do too.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/base/messages.h"
#include "graphrun/onnx/import/binding.h"

namespace gr::onnx_proto {
class AttributeProto;
class NodeProto;
}  // namespace gr::onnx_proto

namespace gr::onnx_import {

class Call;
using Values = std::vector<Value>;

inline constexpr int kOldestOpset = 9;
inline constexpr int kNewestOpset = 29;
inline constexpr int kAny = 1 << 30;
// Of a sequence, and of a setting that does not have an entry for each output.
inline constexpr int64_t kLongestList = 4096;

struct Operator {
  std::string_view name;
  // Returns the first output.
  std::function<Binding(Call&)> convert;
  int min_inputs = 1;
  int max_inputs = min_inputs;
  int max_outputs = 1;
  // All that it has in any opset, with spaces between. A node with another one is refused.
  std::string_view attributes;
  // The inputs that decide a shape or a setting, and so cannot wait for the data.
  Ints settings;
  // Inputs from this one on lend only their type.
  int types_from = kAny;
  // It only moves the elements of this many leading inputs, as the other inputs say.
  int moves = 0;
  // For an elementwise operator in shape arithmetic: one element of the result, if it can tell.
  std::function<std::optional<Size>(DType, const Sizes&)> on_sizes;
  bool gives_bools = false;
  bool is_elementwise = false;
};

// Null if there is none.
const Operator* FindOperator(std::string_view name);

// The families.
std::vector<Operator> ElementwiseOperators();
std::vector<Operator> ShapeOperators();
std::vector<Operator> IndexingOperators();
std::vector<Operator> ReductionOperators();
std::vector<Operator> ProductOperators();
std::vector<Operator> WindowOperators();
std::vector<Operator> NormOperators();
std::vector<Operator> LossOperators();
std::vector<Operator> ResizeOperators();

// One node, to be added to a graph.
class Call {
 public:
  struct Output {
    bool is_read = false;
    // Whether an output of the model depends on it.
    bool is_needed = false;
    std::optional<Binding> binding;
  };

  // An input that the node leaves out is null.
  Call(const onnx_proto::NodeProto& node, int opset, Graph graph, std::vector<Binding*> inputs,
       std::vector<Output> outputs);

  int opset() const { return opset_; }
  Graph graph() const { return graph_; }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int i) const { return i < input_count() && inputs_[i] != nullptr; }
  // These throw if the input is left out.
  Binding& binding(int i) const;
  const Array& input(int i = 0) const { return binding(i).In(graph_); }
  std::vector<Array> inputs() const;
  // For settings. They throw unless the value is known now or, for Sizes, once the shapes are.
  const Tensor& Constant(int i) const;
  Sizes SizesIn(int i) const;
  Size SizeIn(int i) const;

  bool has(std::string_view attribute) const { return Find(attribute) != nullptr; }
  // These throw if the attribute is of another kind, or is absent and has no default.
  int64_t Int(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool Flag(std::string_view name, bool otherwise = false) const;
  double Float(std::string_view name, std::optional<float> otherwise = {}) const;
  Ints IntList(std::string_view name, const std::optional<Ints>& otherwise = {}) const;
  std::vector<float> FloatList(std::string_view name) const;
  Tensor TensorAttribute(std::string_view name) const;
  // One of `words`; by default the first.
  std::string Word(std::string_view name, const std::vector<std::string>& words) const;
  // Old opsets have as attributes what later ones take as inputs. Empty if there is neither.
  std::optional<Sizes> Setting(std::string_view name, int input) const;
  std::optional<Ints> KnownSetting(std::string_view name, int input) const;

  int output_count() const { return static_cast<int>(outputs_.size()); }
  bool is_read(int i) const { return i < output_count() && outputs_[i].is_read; }
  bool is_needed(int i) const { return i < output_count() && outputs_[i].is_needed; }
  void Give(int i, Binding binding);

  // Runs the operator's converter.
  std::vector<Output> Convert(const Operator& op);

 private:
  const onnx_proto::AttributeProto* Find(std::string_view name) const;
  const onnx_proto::AttributeProto& Require(std::string_view name, int kind) const;

  const onnx_proto::NodeProto& node_;
  int opset_;
  Graph graph_;
  std::vector<Binding*> inputs_;
  std::vector<Output> outputs_;
};

// What the families share.

// The axes counted from 0. Throws if one is out of range or repeats.
Ints AxesOf(const Ints& axes, const Sizes& sizes);
// As ONNX's Expand.
Array Expanded(const Array& x, const Sizes& shape);
// With a new axis of size 1, which is axis `axis` of the result.
Array Unsqueezed(const Array& x, int axis);
// As ONNX's Gather.
Array Gathered(const Array& x, const Array& indices, int axis);
// These keep the axes, with size 1.
Array SumOver(const Array& x, const Ints& axes);
Array MeanOver(const Array& x, const Ints& axes);
// The number of elements along the axes.
Value CountOver(const Array& x, const Ints& axes);
Array LogSoftmaxAlong(const Array& x, int axis);
// The order [batch, sizes..., channels].
Ints ChannelsLast(int rank);

}  // namespace gr::onnx_import
