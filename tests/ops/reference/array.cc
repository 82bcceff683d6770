#include "tests/ops/reference/array.h"

#include <cstring>
#include <limits>

#include "graphrun/base/messages.h"
#include "graphrun/graph/op.h"

namespace gr::testing {
namespace reference {

static_assert(std::numeric_limits<Number>::digits >= 64);

Array::Array(DType dtype, Shape shape) : dtype(dtype), shape(std::move(shape)), values(size()) {}

int64_t Array::Place(const Ints& index) const {
  const size_t extra = index.size() - shape.size();
  int64_t place = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    place = place * shape[axis] + (shape[axis] == 1 ? 0 : index[extra + axis]);
  }
  return place;
}

Array ToArray(const Tensor& tensor) {
  Array array(tensor.dtype(), tensor.shape());
  VisitDType(tensor.dtype(), [&](auto zero) {
    const auto values = tensor.values<decltype(zero)>();
    std::copy(values.begin(), values.end(), array.values.begin());
  });
  return array;
}

Tensor ToTensor(const Array& array) {
  Tensor tensor(array.dtype, array.shape);
  VisitDType(array.dtype, [&](auto zero) {
    using T = decltype(zero);
    T* out = tensor.data<T>();
    for (const Number value : array.values) *out++ = static_cast<T>(value);
  });
  return tensor;
}

void ForEachIndex(const Shape& shape, const std::function<void(const Ints&)>& visit) {
  Ints index(shape.size());
  for (int64_t left = shape.elements(); left > 0; --left) {
    visit(index);
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

namespace {

const Formula& FormulaOf(const std::string& op) {
  static const Formulas formulas = [] {
    Formulas all;
    for (const auto add : {AddElementwise, AddShapes, AddReductions, AddProducts, AddGathers,
                           AddNorms, AddRandom, AddUpdatesAndChecks, AddAnalog, AddAttention}) {
      add(all);
    }
    return all;
  }();
  const auto found = formulas.find(op);
  if (found == formulas.end()) Fail<std::logic_error>("{} has no reference kernel", op);
  return found->second;
}

}  // namespace
}  // namespace reference

std::vector<Tensor> RunReference(const OpContext& context, std::vector<Tensor>& inputs) {
  const OpDef& op = *context.node().op;
  reference::Arrays arrays;
  for (int i = 0; i < context.input_count(); ++i) {
    const TensorType& type = context.input(i);
    arrays.push_back(i < op.shape_only_from ? reference::ToArray(inputs[i])
                                            : reference::Array(type.dtype, type.shape));
  }
  std::vector<Tensor> outputs;
  for (const auto& array : reference::FormulaOf(op.name)(context.attrs(), arrays)) {
    outputs.push_back(reference::ToTensor(array));
  }
  if (std::ssize(outputs) != context.output_count()) {
    Fail<std::logic_error>("{} should have {} outputs", op.name, outputs.size());
  }
  for (int i = 0; i < context.output_count(); ++i) {
    if (outputs[i].type() == context.output(i)) continue;
    Fail<std::logic_error>("output {} of {} should be {}, but its type rule says {}", i, op.name,
                           ToString(outputs[i].type()), ToString(context.output(i)));
  }
  const std::vector<int> written = WrittenInputs(context);
  for (size_t k = 0; k < written.size(); ++k) {
    if (outputs[k].bytes() == 0) continue;
    std::memcpy(inputs[written[k]].raw(), outputs[k].raw(), outputs[k].bytes());
  }
  return outputs;
}

}  // namespace gr::testing
