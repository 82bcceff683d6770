#include "graphrun/onnx/export/merge_adapters.h"

#include <algorithm>

#include "graphrun/graph/dtypes.h"
#include "graphrun/onnx/model_edits.h"

namespace gr {
namespace {

template <typename T>
void AddProduct(const Tensor& a, const Tensor& b, bool out_first, Tensor& matrix) {
  const int64_t rank = a.shape()[0];
  const int64_t in = a.shape()[1];
  const int64_t out = b.shape()[0];
  std::vector<double> row(in);
  for (int64_t o = 0; o < out; ++o) {
    std::ranges::fill(row, 0);
    for (int64_t r = 0; r < rank; ++r) {
      const double factor = b.data<T>()[o * rank + r];
      const T* terms = a.data<T>() + r * in;
      for (int64_t i = 0; i < in; ++i) row[i] += factor * terms[i];
    }
    T* const elements = matrix.data<T>();
    for (int64_t i = 0; i < in; ++i) {
      T& element = elements[out_first ? o * in + i : i * out + o];
      element = static_cast<T>(element + row[i]);
    }
  }
}

}  // namespace

void MergeAdapters(const std::vector<Adapter>& adapters, onnx_proto::GraphProto& graph) {
  if (adapters.empty()) return;
  std::map<std::string, onnx_proto::TensorProto*> stored;
  for (auto& tensor : *graph.mutable_initializer()) stored[tensor.name()] = &tensor;
  std::set<std::string> merged;
  for (const Adapter& adapter : adapters) {
    const DType dtype = DTypeFromOnnx(stored.at(adapter.matrix)->data_type()).value_or(kFloat32);
    const auto wide = [&](const std::string& name) {
      return TensorFromOnnx(*stored.at(name)).ConvertedTo(IsHalf(dtype) ? kFloat32 : dtype);
    };
    Tensor matrix = wide(adapter.matrix);
    VisitFloat(matrix.dtype(), [&]<typename T>(T) {
      AddProduct<T>(wide(adapter.a()), wide(adapter.b()), adapter.out_first, matrix);
    });
    TensorToOnnx(matrix.ConvertedTo(dtype), *stored.at(adapter.matrix));
    merged.insert({adapter.a(), adapter.b()});
  }
  EraseIf(*graph.mutable_initializer(),
          [&](const auto& tensor) { return merged.contains(tensor.name()); });

  const auto is_added = [](const std::string& name) { return name.ends_with(Adapter::kTag); };
  const std::string base = Adapter::ValueName("", "base");
  for (onnx_proto::NodeProto& node : *graph.mutable_node()) {
    if (node.output_size() != 1 || !node.output(0).ends_with(base)) continue;
    node.mutable_output(0)->resize(node.output(0).size() - base.size());
  }
  EraseIf(*graph.mutable_node(), [&](const onnx_proto::NodeProto& node) {
    return std::ranges::any_of(node.input(), is_added) ||
           std::ranges::any_of(node.output(), is_added);
  });
}

}  // namespace gr
