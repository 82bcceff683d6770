// Reductions, softmax, and the tree that adds the towers' values.
#include <algorithm>
#include <cmath>
#include <limits>

#include "graphrun/ops/kernel_errors.h"
#include "tests/ops/reference/array.h"

#include "graphrun/graph/dtypes.h"

namespace gr::testing::reference {
namespace {

constexpr Number kInfinity = std::numeric_limits<Number>::infinity();

// What `op` gives over no elements.
Number Neutral(const std::string& op, DType dtype) {
  if (op == "Add") return 0;
  if (op == "Mul") return 1;
  const bool lowest = op == "Maximum";
  if (IsFloat(dtype)) return lowest ? -kInfinity : kInfinity;
  return VisitArithmetic(dtype, [&](auto zero) -> Number {
    using Limits = std::numeric_limits<decltype(zero)>;
    return lowest ? Limits::lowest() : Limits::max();
  });
}

// Folds `x` into an array of `shape`, which broadcasts to x's.
Array Fold(const std::string& op, const Array& x, const Shape& shape) {
  Array y(x.dtype, shape);
  std::fill(y.values.begin(), y.values.end(), Neutral(op, x.dtype));
  const bool unrounded = op == "Add" && IsFloat(x.dtype);
  ForEachIndex(x.shape, [&](const Ints& index) {
    Number& total = y[index];
    total = unrounded ? total + x[index] : Scalar(op, x.dtype, total, x[index]);
  });
  return y;
}

Formula Reduce(const std::string& op) {
  return [op](const Attrs& attrs, const Arrays& in) {
    Shape kept = in[0].shape;
    Shape dropped = kept;
    for (const int64_t axis : attrs.GetInts("axes")) {
      kept[kept.Axis(axis)] = 1;
      dropped[kept.Axis(axis)] = -1;
    }
    std::erase(dropped, -1);
    Array y = Fold(op, in[0], kept);
    if (!attrs.GetBool("keep_dims")) y.shape = dropped;
    return Arrays{y};
  };
}

Formula ArgExtreme(int sign) {
  return [sign](const Attrs& attrs, const Arrays& in) {
    const Array& x = in[0];
    const int axis = x.shape.Axis(attrs.GetInt("axis"));
    Shape shape = x.shape;
    shape[axis] = 1;
    Array y(kInt64, shape);
    ForEachIndex(x.shape, [&](const Ints& index) {
      Ints best = index;
      best[axis] = static_cast<int64_t>(y[index]);
      if (std::isnan(x[best])) return;
      if (std::isnan(x[index]) || sign * x[index] > sign * x[best]) y[index] = index[axis];
    });
    y.shape.erase(y.shape.begin() + axis);
    return Arrays{y};
  };
}

Array LogSoftmax(Array x) {
  const int64_t classes = x.shape.back();
  for (auto row = x.values.begin(); row != x.values.end(); row += classes) {
    const Number top = *std::max_element(row, row + classes);
    Number total = 0;
    std::for_each(row, row + classes, [&](Number value) { total += std::exp(value - top); });
    std::for_each(row, row + classes,
                  [&](Number& value) { value = value - top - std::log(total); });
  }
  return x;
}

Array Softmax(const Array& x) {
  Array y = LogSoftmax(x);
  for (Number& value : y.values) value = std::exp(value);
  return y;
}

Arrays CrossEntropy(const Attrs& /*attrs*/, const Arrays& in) {
  const Array logs = LogSoftmax(in[0]);
  const int64_t classes = logs.shape.back();
  Array loss(logs.dtype, in[1].shape);
  Array slope = Softmax(in[0]);
  for (int64_t row = 0; row < loss.size(); ++row) {
    const auto label = static_cast<int64_t>(in[1].values[row]);
    if (label < 0 || label >= classes) FailLabel(label, classes);
    loss.values[row] = -logs.values[row * classes + label];
    slope.values[row * classes + label] -= 1;
  }
  return {loss, slope};
}

// Joins neighbours in pairs, round after round; one left over waits for the next round. That is the
// tree that splits at the largest power of two.
Arrays TreeReduce(const Attrs& attrs, const Arrays& in) {
  const std::map<std::string, std::string> ops = {
      {"sum", "Add"}, {"max", "Maximum"}, {"min", "Minimum"}};
  const std::string& op = ops.at(attrs.GetString("reduction"));
  const auto tensors = static_cast<size_t>(attrs.GetInt("tensors"));
  const int64_t stacked = attrs.GetInt("stacked");
  Arrays all = stacked == 1 ? in : Arrays();
  for (int64_t row = 0; stacked > 1 && row < stacked; ++row) {
    for (Array one : in) {
      const int64_t length = one.shape.elements() / stacked;
      one.shape = {length};
      one.values = {one.values.begin() + row * length, one.values.begin() + (row + 1) * length};
      all.push_back(one);
    }
  }
  for (size_t gap = tensors; gap < all.size(); gap *= 2) {
    for (size_t first = 0; first + gap < all.size(); first += 2 * gap) {
      for (size_t i = first; i < first + tensors; ++i) {
        all[i] = Elementwise(op, {all[i], all[i + gap]});
      }
    }
  }
  all.resize(tensors);
  return all;
}

}  // namespace

void AddReductions(Formulas& formulas) {
  formulas["ReduceSum"] = Reduce("Add");
  formulas["ReduceMax"] = Reduce("Maximum");
  formulas["ReduceMin"] = Reduce("Minimum");
  formulas["ReduceProd"] = Reduce("Mul");
  formulas["SumLike"] = [](const Attrs&, const Arrays& in) {
    return Arrays{Fold("Add", in[0], in[1].shape)};
  };
  formulas["ArgMax"] = ArgExtreme(1);
  formulas["ArgMin"] = ArgExtreme(-1);
  formulas["Softmax"] = [](const Attrs&, const Arrays& in) { return Arrays{Softmax(in[0])}; };
  formulas["LogSoftmax"] = [](const Attrs&, const Arrays& in) { return Arrays{LogSoftmax(in[0])}; };
  formulas["SoftmaxCrossEntropy"] = CrossEntropy;
  formulas["TreeReduce"] = TreeReduce;
  formulas["NcclSum"] = [](const Attrs&, const Arrays& in) {
    Array sum = in[0];
    for (size_t i = 1; i < in.size(); ++i) sum = Elementwise("Add", {sum, in[i]});
    return Arrays(in.size(), sum);
  };
}

}  // namespace gr::testing::reference
