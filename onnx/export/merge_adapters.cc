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

void MergeAdapters(const std::vector<Adapter>& adapters, onnx_proto::GraphProto& graph,
                   TensorsOnDemand& values) {
  if (adapters.empty()) return;
  std::map<std::string, const onnx_proto::TensorProto*> stored;
  for (const auto& tensor : graph.initializer()) stored[tensor.name()] = &tensor;
  const auto value_of = [&](const std::string& name) {
    return values.contains(name) ? values.at(name)
                                 : OnDemand({{name, TensorFromOnnx(*stored.at(name))}}).at(name);
  };
  std::set<std::string> merged;
  for (const Adapter& adapter : adapters) {
    const TensorOnDemand base = value_of(adapter.matrix);
    const auto sum = [base, a = value_of(adapter.a()), b = value_of(adapter.b()),
                      out_first = adapter.out_first] {
      const DType wide = IsHalf(base.type.dtype) ? kFloat32 : base.type.dtype;
      Tensor matrix = base.get().ConvertedTo(wide).Clone();
      VisitFloat(wide, [&]<typename T>(T) {
        AddProduct<T>(a.get().ConvertedTo(wide), b.get().ConvertedTo(wide), out_first, matrix);
      });
      return matrix.ConvertedTo(base.type.dtype);
    };
    values[adapter.matrix] = {base.type, sum};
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
