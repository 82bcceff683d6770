// Turns a model's nodes into steps, with the calls of its own functions written out.
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <map>

#include "graphrun/base/limits.h"
#include "graphrun/onnx/import/program.h"
#include "graphrun/onnx/model_edits.h"

namespace gr::onnx_import {
namespace {

using onnx_proto::AttributeProto;
using onnx_proto::FunctionProto;
using onnx_proto::NodeProto;

// Calls that nest could otherwise make a small file stand for any amount of work.
constexpr size_t kMostBytesOfBodies = size_t{64} << 20;
constexpr size_t kMostCalledNodes = 200'000;

// Fields that the system's schema may be too old for.
constexpr int kOverloadOfNode = 8;
constexpr int kOverloadOfFunction = 13;
constexpr int kDefaultsOfFunction = 11;

// Goes through the bytes, and so finds the field whether or not the schema knows it.
std::vector<std::string> NewerField(const google::protobuf::MessageLite& message, int number) {
  std::vector<std::string> values;
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(message.SerializeAsString()))
    Fail("a function or its call is damaged");
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

template <typename Owner>
int OpsetOf(const Owner& owner, int otherwise) {
  for (const auto& opset : owner.opset_import()) {
    if (!IsDefaultDomain(opset.domain())) continue;
    return static_cast<int>(std::clamp<int64_t>(opset.version(), 0, kAny));
  }
  return otherwise;
}

class Inliner {
 public:
  explicit Inliner(const onnx_proto::ModelProto& model) {
    for (const FunctionProto& function : model.functions()) {
      const std::string overload = Join(NewerField(function, kOverloadOfFunction));
      if (!functions_[{function.domain(), function.name()}].emplace(overload, &function).second) {
        Fail("two functions are named '{}'", function.name());
      }
    }
  }

  void Add(const NodeProto& node, int opset, int depth, std::vector<Step>& steps) {
    const FunctionProto* called = FunctionOf(node);
    if (called == nullptr) {
      Step step = {node, opset};
      for (AttributeProto& attribute : *step.node.mutable_attribute()) {
        if (attribute.has_g()) step.bodies.push_back(TakeBody(attribute, opset, depth));
      }
      steps.push_back(std::move(step));
      return;
    }
    const FunctionProto& function = *called;
    if (depth == kMaxCallDepth) {
      Fail("function '{}' calls itself or nests more than {} deep", function.name(), kMaxCallDepth);
    }
    if (node.input_size() > function.input_size() || node.output_size() > function.output_size()) {
      Fail("{} has more inputs or outputs than its function", Describe(node));
    }
    Charge(function.ByteSizeLong());
    const int inner_opset = OpsetOf(function, opset);
    const Binder body(node, function, fmt::format("{}#{}/", function.name(), ++calls_));
    for (const NodeProto& inner : function.node()) {
      const NodeProto bound = body.Bound(inner);
      Charge(bound.ByteSizeLong());
      Add(bound, inner_opset, depth + 1, steps);
    }
    for (int i = 0; i < node.output_size(); ++i) {
      NodeProto& result = steps.emplace_back(Step{{}, opset}).node;
      result.set_op_type("Identity");
      result.add_input(body.Renamed(function.output(i)));
      result.add_output(node.output(i));
      Charge(result.ByteSizeLong());
    }
  }

 private:
  using Overloads = std::map<std::string, const FunctionProto*>;

  // A function as one call sees it.
  class Binder {
   public:
    Binder(const NodeProto& call, const FunctionProto& function, std::string prefix)
        : prefix_(std::move(prefix)) {
      for (int i = 0; i < function.input_size(); ++i) {
        arguments_[function.input(i)] = i < call.input_size() ? call.input(i) : "";
      }
      for (const std::string& bytes : NewerField(function, kDefaultsOfFunction)) {
        AttributeProto attribute;
        if (!attribute.ParseFromString(bytes)) Fail("function '{}' is damaged", function.name());
        attributes_[attribute.name()] = attribute;
      }
      for (const AttributeProto& attribute : call.attribute()) {
        attributes_[attribute.name()] = attribute;
      }
    }

    std::string Renamed(const std::string& name) const {
      const auto argument = arguments_.find(name);
      if (argument != arguments_.end()) return argument->second;
      return name.empty() ? name : prefix_ + name;
    }

    NodeProto Bound(NodeProto node) const {
      const auto count = [&](size_t& bytes, size_t more) {
        if ((bytes += more) > kMostBytesOfBodies) Fail("{} is too large", Describe(node));
      };
      size_t bytes = 0;
      if (!node.name().empty()) node.set_name(prefix_ + node.name());
      for (auto* names : {node.mutable_input(), node.mutable_output()}) {
        for (std::string& name : *names) count(bytes, (name = Renamed(name)).size());
      }
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (!attribute.has_g()) continue;
        google::protobuf::RepeatedPtrField<NodeProto> nodes;
        nodes.Swap(attribute.mutable_g()->mutable_node());
        RenameValues(*attribute.mutable_g(),
                     [&](std::string& name) { count(bytes, (name = Renamed(name)).size()); });
        for (const NodeProto& inner : nodes)
          count(bytes, (*attribute.mutable_g()->add_node() = Bound(inner)).ByteSizeLong());
      }
      google::protobuf::RepeatedPtrField<AttributeProto> own;
      own.Swap(node.mutable_attribute());
      for (const AttributeProto& attribute : own) {
        const auto given = attributes_.find(attribute.ref_attr_name());
        const bool refers = !attribute.ref_attr_name().empty();
        if (refers && given == attributes_.end()) continue;
        AttributeProto& bound = *node.add_attribute() = refers ? given->second : attribute;
        bound.set_name(attribute.name());
        count(bytes, bound.ByteSizeLong());
      }
      return node;
    }

   private:
    std::string prefix_;
    std::map<std::string, std::string> arguments_;
    std::map<std::string, AttributeProto> attributes_;
  };

  Body TakeBody(AttributeProto& attribute, int opset, int depth) {
    const std::unique_ptr<onnx_proto::GraphProto> graph(attribute.release_g());
    Names own;
    for (const auto& input : graph->input()) own.insert(input.name());
    for (const auto& tensor : graph->initializer()) own.insert(tensor.name());
    for (const NodeProto& node : graph->node())
      own.insert(node.output().begin(), node.output().end());
    own.erase("");
    const std::string prefix = fmt::format("{}#{}/", attribute.name().substr(0, 16), ++calls_);
    RenameValues(*graph, [&](std::string& name) {
      if (own.contains(name)) name.insert(0, prefix);
    });
    Body body = {attribute.name()};
    for (const auto& input : graph->input()) body.inputs.push_back(input.name());
    for (const auto& output : graph->output()) body.outputs.push_back(output.name());
    for (const auto& tensor : graph->initializer()) {
      std::erase(body.inputs, tensor.name());
      NodeProto& constant = body.steps.emplace_back(Step{{}, opset}).node;
      constant.set_op_type("Constant");
      constant.add_output(tensor.name());
      AttributeProto& value = *constant.add_attribute();
      value.set_name("value");
      value.set_type(AttributeProto::TENSOR);
      *value.mutable_t() = tensor;
    }
    for (const NodeProto& node : graph->node()) Add(node, opset, depth, body.steps);
    return body;
  }

  // Null for an operator.
  const FunctionProto* FunctionOf(const NodeProto& node) const {
    const auto named = functions_.find({node.domain(), node.op_type()});
    if (named == functions_.end()) return nullptr;
    const auto found = named->second.find(Join(NewerField(node, kOverloadOfNode)));
    return found == named->second.end() ? nullptr : found->second;
  }

  void Charge(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMostBytesOfBodies || ++charges_ > kMostCalledNodes) {
      Fail("the model's functions are too large once their calls are written out");
    }
  }

  // By domain and name.
  std::map<std::pair<std::string, std::string>, Overloads> functions_;
  int64_t calls_ = 0;
  size_t bytes_ = 0;
  size_t charges_ = 0;
};

}  // namespace

std::vector<Step> InlineFunctions(const onnx_proto::ModelProto& model) {
  Inliner inliner(model);
  const int opset = OpsetOf(model, 0);
  std::vector<Step> steps;
  for (const NodeProto& node : model.graph().node()) inliner.Add(node, opset, 0, steps);
  return steps;
}

}  // namespace gr::onnx_import
