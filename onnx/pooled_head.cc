#include "graphrun/onnx/pooled_head.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/onnx/model_edits.h"

namespace gr {
namespace {

std::string HeadName(std::string_view part) { return fmt::format("new_head/{}", part); }

void SetOrder(onnx_proto::NodeProto& transpose) {
  onnx_proto::AttributeProto& order = *transpose.add_attribute();
  order.set_name("perm");
  order.set_type(onnx_proto::AttributeProto::INTS);
  for (const int axis : {0, 2, 1}) order.add_ints(axis);
}

void AddStored(onnx_proto::GraphProto& graph, const std::string& name, const Tensor& value) {
  onnx_proto::TensorProto& tensor = *graph.add_initializer();
  tensor.set_name(name);
  TensorToOnnx(value, tensor);
}

// Or "".
std::string MaskOf(const onnx_proto::GraphProto& graph) {
  std::vector<std::string> masks;
  bool has_decoder = false;
  for (const auto& input : graph.input()) {
    if (input.name().find("mask") != std::string::npos) masks.push_back(input.name());
    has_decoder |= input.name().starts_with("decoder");
  }
  if (masks.size() > 1 || (has_decoder && !masks.empty())) {
    Fail(
        "it is not plain whether '{}' marks the places of the output; export the model with a head",
        masks[0]);
  }
  return masks.empty() ? "" : masks[0];
}

// With operators that have meant the same in every opset. The mask holds 0 and 1, so its product
// with itself counts the places.
void AppendMaskedMean(onnx_proto::GraphProto& graph, const std::string& x, const std::string& mask,
                      DType dtype) {
  AddStored(graph, HeadName("row_shape"), Tensor::Of<int64_t>({3}, {0, 1, -1}));
  AddStored(graph, HeadName("one"), Tensor::Scalar(1, dtype));
  onnx_proto::AttributeProto& to =
      *AppendNode(graph, "Cast", {mask}, HeadName("mask")).add_attribute();
  to.set_name("to");
  to.set_type(onnx_proto::AttributeProto::INT);
  to.set_i(DTypeToOnnx(dtype));
  AppendNode(graph, "Reshape", {HeadName("mask"), HeadName("row_shape")}, HeadName("row"));
  SetOrder(AppendNode(graph, "Transpose", {HeadName("row")}, HeadName("column")));
  AppendNode(graph, "MatMul", {HeadName("row"), HeadName("column")}, HeadName("count"));
  AppendNode(graph, "Max", {HeadName("count"), HeadName("one")}, HeadName("divisor"));
  AppendNode(graph, "MatMul", {HeadName("row"), x}, HeadName("sum"));
  AppendNode(graph, "Div", {HeadName("sum"), HeadName("divisor")}, HeadName("mean"));
}

}  // namespace

void AppendPooledHead(onnx_proto::GraphProto& graph, const std::string& output, Channels channels) {
  auto& declared =
      *std::ranges::find(*graph.mutable_output(), output, &onnx_proto::ValueInfoProto::name);
  const std::optional<DType> dtype = DTypeFromOnnx(declared.type().tensor_type().elem_type());
  auto& dims = *declared.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
  if (!dtype || !IsFloat(*dtype) || dims.size() < 2 ||
      (dims.size() > 3 && channels == Channels::kLast))
    return;
  const int64_t width = dims[channels == Channels::kFirst ? 1 : dims.size() - 1].dim_value();
  if (width < 1 || CountReads(graph).contains(HeadName("features"))) return;

  const std::string features = HeadName("features");
  for (onnx_proto::NodeProto& node : *graph.mutable_node()) {
    std::ranges::replace(*node.mutable_input(), output, features);
    std::ranges::replace(*node.mutable_output(), output, features);
  }
  const bool is_sequence = dims.size() == 3 && channels == Channels::kLast;
  if (const std::string mask = is_sequence ? MaskOf(graph) : ""; !mask.empty()) {
    AppendMaskedMean(graph, features, mask, *dtype);
  } else if (is_sequence) {
    SetOrder(AppendNode(graph, "Transpose", {features}, HeadName("channels")));
    AppendNode(graph, "GlobalAveragePool", {HeadName("channels")}, HeadName("mean"));
  } else {
    AppendNode(graph, dims.size() > 2 ? "GlobalAveragePool" : "Identity", {features},
               HeadName("mean"));
  }
  AppendNode(graph, "Flatten", {HeadName("mean")}, HeadName("pooled"));
  AddStored(graph, "new_head.weight", Tensor(*dtype, {1, width}));
  AddStored(graph, "new_head.bias", Tensor(*dtype, {1}));
  onnx_proto::AttributeProto& flips =
      *AppendNode(graph, "Gemm", {HeadName("pooled"), "new_head.weight", "new_head.bias"}, output)
           .add_attribute();
  flips.set_name("transB");
  flips.set_type(onnx_proto::AttributeProto::INT);
  flips.set_i(1);
  dims.DeleteSubrange(2, dims.size() - 2);
  dims[1].set_dim_value(1);
}

}  // namespace gr
