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
#include "graphrun/ops/elementwise.h"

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
  bool is_random = false;

  bool DoesShapeArithmetic() const {
    return moves > 0 || on_sizes || name == "Identity" || name.starts_with("Cast");
  }
};

// One of another domain is named "domain.Name". Null if there is none.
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
std::vector<Operator> AttentionOperators();
std::vector<Operator> ControlFlowOperators();
std::vector<Operator> EinsumOperators();
std::vector<Operator> FormulaOperators();
std::vector<Operator> RandomOperators();
std::vector<Operator> RecurrentOperators();
std::vector<Operator> SamplingOperators();
std::vector<Operator> SelectionOperators();
std::vector<Operator> SignalOperators();

// One node, to be added to a graph.
class Call {
 public:
  struct Output {
    bool is_read = false;
    // Whether an output of the model depends on it.
    bool is_needed = false;
    std::optional<Binding> binding;
  };

  // What a few operators need beside their node. A body goes by its attribute.
  struct Surroundings {
    // Converts the body for these arguments, and gives its outputs.
    std::function<std::vector<Binding>(std::string_view, std::vector<Binding>)> run_body;
    // Whether one of its arguments decides a shape or a setting.
    std::function<bool(std::string_view)> body_takes_settings;
    bool is_from_pytorch = false;
  };

  // An input that the node leaves out is null.
  Call(const onnx_proto::NodeProto& node, int opset, Graph graph, std::vector<Binding*> inputs,
       std::vector<Output> outputs, const Surroundings& around);

  int opset() const { return opset_; }
  Graph graph() const { return graph_; }
  const Surroundings& around() const { return around_; }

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
  std::string Text(std::string_view name) const;
  std::vector<std::string> WordList(std::string_view name) const;
  DType Type(std::string_view name, std::optional<DType> otherwise = {}) const;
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
  const Surroundings& around_;
};

// What the families share.

// The axes counted from 0. Throws if one is out of range or repeats.
Ints AxesOf(const Ints& axes, const Sizes& sizes);
// As ONNX's Expand.
Array Expanded(const Array& x, const Sizes& shape);
// With a new axis of size 1, which is axis `axis` of the result.
Array Unsqueezed(const Array& x, int axis);
Array WithoutAxis(const Array& x, int axis);
Array WithAxisMoved(const Array& x, int from, int to);
// `count` places of an axis, from `start` on.
Array Part(const Array& x, int axis, const Size& start, const Size& count, int64_t step = 1);
Array Joined(const std::vector<Array>& parts, int axis);
// With zeros. A negative number cuts.
Array Padded(const Array& x, int axis, const Size& before, const Size& after);
// The places that GatherND's indices name, along the leading axes of x joined into one.
Array FlatPlaces(const Array& x, const Array& indices, int64_t batch_axes);
// As NumPy's matmul.
Array MatrixProduct(const Array& a, const Array& b);
// As ONNX's Gather.
Array Gathered(const Array& x, const Array& indices, int axis);
// These keep the axes, with size 1.
Array SumOver(const Array& x, const Ints& axes);
Array MaxOver(const Array& x, const Ints& axes);
Array MeanOver(const Array& x, const Ints& axes);
// The number of elements along the axes.
Value CountOver(const Array& x, const Ints& axes);
// The Euclidean norm, with the slope 0 at 0.
Array NormOver(const Array& x, const Ints& axes);
Array SoftmaxAlong(const Array& x, int axis);
Array LogSoftmaxAlong(const Array& x, int axis);
Value Elu(const Value& x, double alpha);
Value Softsign(const Value& x);
// Of a cell at this distance, which is not negative, in cubic convolution.
Value CubicWeight(const Value& distance, double a);

// Elementwise operators.
using SizeRule = std::optional<Size> (*)(DType, const Sizes&);
Operator Unary(std::string_view name, Value (*function)(const Value&), SizeRule on_sizes = nullptr);
Operator Activation(std::string_view name, std::string_view attributes,
                    Value (*function)(const Call&, const Value&));
Operator OfTwo(std::string_view name, Value (*function)(const Operand&, const Operand&));

// The order [batch, sizes..., channels].
Ints ChannelsLast(int rank);

}  // namespace gr::onnx_import
