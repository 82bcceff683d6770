#include "tests/onnx/models.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <sstream>

namespace gr::testing {

using onnx_proto::AttributeProto;

Attribute::Attribute(const std::string& name, int value) {
  proto.set_name(name);
  proto.set_type(AttributeProto::INT);
  proto.set_i(value);
}

Attribute::Attribute(const std::string& name, double value) {
  proto.set_name(name);
  proto.set_type(AttributeProto::FLOAT);
  proto.set_f(static_cast<float>(value));
}

Attribute::Attribute(const std::string& name, const char* value) {
  proto.set_name(name);
  proto.set_type(AttributeProto::STRING);
  proto.set_s(value);
}

Attribute::Attribute(const std::string& name, const Ints& value) {
  proto.set_name(name);
  proto.set_type(AttributeProto::INTS);
  proto.mutable_ints()->Add(value.begin(), value.end());
}

Attribute::Attribute(const std::string& name, const Tensor& value) {
  proto.set_name(name);
  proto.set_type(AttributeProto::TENSOR);
  TensorToOnnx(value, *proto.mutable_t());
}

onnx_proto::NodeProto MakeNode(const std::string& line, const std::vector<Attribute>& attributes) {
  onnx_proto::NodeProto node;
  std::istringstream words(line);
  std::string word;
  const auto name = [&] { return word.starts_with('-') ? "" : word.substr(0, word.find(',')); };
  while (words >> word && word != "=") node.add_output(name());
  words >> *node.mutable_op_type();
  while (words >> word) node.add_input(name());
  for (const Attribute& attribute : attributes) *node.add_attribute() = attribute.proto;
  return node;
}

Model::Model(int opset) {
  proto.set_ir_version(8);
  proto.add_opset_import()->set_version(opset);
}

Model& Model::Input(const std::string& name, const std::string& type) {
  const TensorType parsed = ParseTensorType(type);
  onnx_proto::ValueInfoProto& input = *proto.mutable_graph()->add_input();
  input.set_name(name);
  auto& declared = *input.mutable_type()->mutable_tensor_type();
  declared.set_elem_type(DTypeToOnnx(parsed.dtype));
  auto& shape = *declared.mutable_shape();
  for (const int64_t size : parsed.shape) {
    auto& dim = *shape.add_dim();
    if (size >= 0) dim.set_dim_value(size);
    if (size == kBatch) dim.set_dim_param("batch");
  }
  return *this;
}

Model& Model::Initializer(const std::string& name, const Tensor& value) {
  onnx_proto::TensorProto& tensor = *proto.mutable_graph()->add_initializer();
  tensor.set_name(name);
  TensorToOnnx(value, tensor);
  return *this;
}

Model& Model::Integers(const std::string& name, const Ints& values) {
  return Initializer(name, Tensor::Of({std::ssize(values)}, values));
}

Model& Model::Node(const std::string& line, const std::vector<Attribute>& attributes) {
  *proto.mutable_graph()->add_node() = MakeNode(line, attributes);
  return *this;
}

Model& Model::Output(const std::string& name) {
  proto.mutable_graph()->add_output()->set_name(name);
  return *this;
}

OnnxModel Model::Import(const OnnxImportOptions& options) const {
  return ImportModel({"model.onnx", proto}, options);
}

Tensor Model::Run(const TensorMap& feeds, int towers) const {
  const OnnxModel model = Import();
  return RunModel(model, feeds, towers).at(model.outputs()[0]);
}

Tensor Floats(const Shape& shape, const std::vector<float>& values) {
  return Tensor::Of(shape, values);
}

Tensor Random(const Shape& shape, int seed, DType dtype) {
  std::mt19937 bits(seed);
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    tensor.Set(i, static_cast<double>(bits()) / (1U << 31) - 1);
  }
  return tensor;
}

SessionOptions OnCpu(int towers) { return {.towers = towers, .devices = "cpu:0", .threads = 1}; }

TensorMap RunModel(const OnnxModel& model, const TensorMap& feeds, int towers) {
  Feeds fed;
  for (const std::string& name : model.inputs()) fed.emplace_back(name, feeds.at(name));
  return Session(model.graph(), OnCpu(towers)).Run(fed);
}

::testing::AssertionResult Close(const Tensor& got, const Tensor& expected, double relative,
                                 double absolute) {
  if (got.type() != expected.type()) {
    return ::testing::AssertionFailure()
           << "got " << ToString(got.type()) << ", not " << ToString(expected.type());
  }
  if (got == expected) return ::testing::AssertionSuccess();
  const std::vector<double> ours = got.ToDoubles();
  const std::vector<double> theirs = expected.ToDoubles();
  for (size_t i = 0; i < ours.size(); ++i) {
    const double a = ours[i];
    const double b = theirs[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (IsFloat(got.dtype()) && std::isfinite(b) &&
        std::abs(a - b) <= absolute + relative * std::abs(b)) {
      continue;
    }
    return ::testing::AssertionFailure() << "element " << i << " is " << a << ", not " << b;
  }
  if (IsFloat(got.dtype())) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "integers differ in their lowest bits";
}

}  // namespace gr::testing
