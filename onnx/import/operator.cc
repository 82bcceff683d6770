#include "graphrun/onnx/import/operator.h"

#include <algorithm>

#include "graphrun/onnx/model_file.h"
#include "graphrun/ops/type_rules.h"

namespace gr::onnx_import {

using onnx_proto::AttributeProto;

constexpr const char* kFeedIt =
    "; if an input decides it, its value must be fed when the model is imported";

const Operator* FindOperator(std::string_view name) {
  static const std::map<std::string_view, Operator> table = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family :
         {ElementwiseOperators, ShapeOperators, IndexingOperators, ReductionOperators,
          ProductOperators, WindowOperators, NormOperators, LossOperators, ResizeOperators,
          AttentionOperators, ControlFlowOperators, EinsumOperators, FormulaOperators,
          RandomOperators, RecurrentOperators, SamplingOperators, SelectionOperators,
          SignalOperators}) {
      for (const Operator& op : family()) all.emplace(op.name, op);
    }
    return all;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

Call::Call(const onnx_proto::NodeProto& node, int opset, Graph graph, std::vector<Binding*> inputs,
           std::vector<Output> outputs, const Surroundings& around)
    : node_(node),
      opset_(opset),
      graph_(std::move(graph)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      around_(around) {}

Binding& Call::binding(int i) const {
  if (!has_input(i)) Fail("input {} is missing", i);
  return *inputs_[i];
}

std::vector<Array> Call::inputs() const {
  std::vector<Array> arrays;
  arrays.reserve(inputs_.size());
  for (int i = 0; i < input_count(); ++i) arrays.push_back(input(i));
  return arrays;
}

const Tensor& Call::Constant(int i) const {
  const Tensor* constant = binding(i).constant();
  if (constant == nullptr)
    Fail("its input '{}' must be a constant{}", node_.input(i), binding(i).settled ? "" : kFeedIt);
  return *constant;
}

Sizes Call::SizesIn(int i) const {
  if (const Tensor* constant = binding(i).constant(); constant && !IsFloat(constant->dtype())) {
    if (constant->elements() > std::max<int64_t>(kLongestList, output_count())) {
      Fail("its input '{}' has more than {} values", node_.input(i), kLongestList);
    }
    const Ints integers = IntegersOf(*constant);
    return {integers.begin(), integers.end()};
  }
  const std::optional<Sizes> dims = binding(i).AsSizes();
  if (!dims) {
    Fail("its input '{}' must be a few integers", node_.input(i));
  }
  return *dims;
}

Size Call::SizeIn(int i) const {
  const Sizes dims = SizesIn(i);
  if (dims.size() != 1) Fail("its input '{}' must be one value", node_.input(i));
  return dims[0];
}

const AttributeProto* Call::Find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attribute(), name, &AttributeProto::name);
  return found == node_.attribute().end() ? nullptr : &*found;
}

const AttributeProto& Call::Require(std::string_view name, int kind) const {
  const AttributeProto* attribute = Find(name);
  if (attribute == nullptr) Fail("attribute '{}' is missing", name);
  if (attribute->type() != kind) {
    Fail("attribute '{}' must be of kind {}, not {}", name,
         AttributeProto::AttributeType_Name(kind),
         AttributeProto::AttributeType_Name(attribute->type()));
  }
  return *attribute;
}

int64_t Call::Int(std::string_view name, std::optional<int64_t> otherwise) const {
  return otherwise && !has(name) ? *otherwise : Require(name, AttributeProto::INT).i();
}

bool Call::Flag(std::string_view name, bool otherwise) const { return Int(name, otherwise) != 0; }

double Call::Float(std::string_view name, std::optional<float> otherwise) const {
  return otherwise && !has(name) ? *otherwise : Require(name, AttributeProto::FLOAT).f();
}

Ints Call::IntList(std::string_view name, const std::optional<Ints>& otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  const auto& list = Require(name, AttributeProto::INTS).ints();
  return {list.begin(), list.end()};
}

std::vector<float> Call::FloatList(std::string_view name) const {
  const auto& list = Require(name, AttributeProto::FLOATS).floats();
  return {list.begin(), list.end()};
}

Tensor Call::TensorAttribute(std::string_view name) const {
  return TensorFromOnnx(Require(name, AttributeProto::TENSOR).t());
}

std::string Call::Text(std::string_view name) const {
  return Require(name, AttributeProto::STRING).s();
}

std::vector<std::string> Call::WordList(std::string_view name) const {
  const auto& list = Require(name, AttributeProto::STRINGS).strings();
  return {list.begin(), list.end()};
}

DType Call::Type(std::string_view name, std::optional<DType> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  const std::optional<DType> dtype = DTypeFromOnnx(Int(name));
  if (!dtype) Fail("the element type {} is not supported", OnnxTypeName(Int(name)));
  return *dtype;
}

std::string Call::Word(std::string_view name, const std::vector<std::string>& words) const {
  if (!has(name)) return words[0];
  const std::string& word = Require(name, AttributeProto::STRING).s();
  if (std::ranges::count(words, word) == 0) {
    Fail("attribute '{}' must be one of {}, not '{}'", name, Join(words), word);
  }
  return word;
}

std::optional<Sizes> Call::Setting(std::string_view name, int input) const {
  if (has(name) && has_input(input)) Fail("'{}' is both an attribute and an input", name);
  if (has_input(input)) return SizesIn(input);
  if (!has(name)) return std::nullopt;
  const Ints list = IntList(name);
  return Sizes(list.begin(), list.end());
}

std::optional<Ints> Call::KnownSetting(std::string_view name, int input) const {
  const std::optional<Sizes> dims = Setting(name, input);
  if (!dims) return std::nullopt;
  Ints numbers;
  for (const Size& dim : *dims) {
    if (!dim.known()) Fail("its {} must be constants{}", name, kFeedIt);
    numbers.push_back(dim.number());
  }
  return numbers;
}

void Call::Give(int i, Binding binding) {
  if (i < output_count()) outputs_[i].binding = std::move(binding);
}

std::vector<Call::Output> Call::Convert(const Operator& op) {
  Give(0, op.convert(*this));
  return std::move(outputs_);
}

Ints AxesOf(const Ints& axes, const Sizes& sizes) {
  const Shape shape = ShapeOf(sizes);
  AxisMask(shape, axes);
  Ints counted;
  for (const int64_t axis : axes) counted.push_back(shape.Axis(axis));
  return counted;
}

}  // namespace gr::onnx_import
