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

// With operators that have meant the same in every opset. The mask holds 0 and 1, so its product
// with itself counts the places.
void AppendMaskedMean(onnx_proto::GraphProto& graph, const std::string& x, DType dtype) {
  AddStored(graph, HeadName("row_shape"), Tensor::Of<int64_t>({3}, {0, 1, -1}));
  AddStored(graph, HeadName("one"), Tensor::Scalar(1, dtype));
  onnx_proto::AttributeProto& to =
      *AppendNode(graph, "Cast", {"attention_mask"}, HeadName("mask")).add_attribute();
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

bool AppendPooledHead(onnx_proto::GraphProto& graph, const std::string& output) {
  auto& declared =
      *std::ranges::find(*graph.mutable_output(), output, &onnx_proto::ValueInfoProto::name);
  const std::optional<DType> dtype = DTypeFromOnnx(declared.type().tensor_type().elem_type());
  auto& dims = *declared.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
  if (!dtype || !IsFloat(*dtype) || dims.size() < 2 || dims.size() > 4) return false;
  const int64_t width = dims[dims.size() == 4 ? 1 : dims.size() - 1].dim_value();
  if (width < 1 || CountReads(graph).contains(HeadName("features"))) return false;

  const std::string features = HeadName("features");
  for (onnx_proto::NodeProto& node : *graph.mutable_node()) {
    std::ranges::replace(*node.mutable_input(), output, features);
    std::ranges::replace(*node.mutable_output(), output, features);
  }
  const bool has_mask =
      std::ranges::count(graph.input(), "attention_mask", &onnx_proto::ValueInfoProto::name) > 0;
  if (dims.size() == 3 && has_mask) {
    AppendMaskedMean(graph, features, *dtype);
  } else if (dims.size() == 3) {
    SetOrder(AppendNode(graph, "Transpose", {features}, HeadName("channels")));
    AppendNode(graph, "GlobalAveragePool", {HeadName("channels")}, HeadName("mean"));
  } else {
    AppendNode(graph, dims.size() == 4 ? "GlobalAveragePool" : "Identity", {features},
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
  return true;
}

}  // namespace gr
