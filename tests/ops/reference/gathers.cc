// Gathers, running sums, and the ops that make shapes from sizes.
#include <algorithm>
#include <cmath>
#include <set>

#include <numeric>

#include "graphrun/ops/kernel_errors.h"
#include "tests/ops/reference/array.h"

namespace gr::testing::reference {
namespace {

Shape GatheredShape(const Attrs& attrs, bool elements, const Shape& x, const Shape& indices) {
  if (elements) return indices;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Shape sizes = axis == x.Axis(attrs.GetInt("axis")) ? indices : Shape{x[axis]};
    shape.insert(shape.end(), sizes.begin(), sizes.end());
  }
  return shape;
}

// Visits each index of the gathered array, with the index of x that it reads.
void ForEachRead(const Attrs& attrs, bool elements, const Shape& x, const Array& indices,
                 const std::function<void(const Ints&, const Ints&)>& visit) {
  const int axis = x.Axis(attrs.GetInt("axis"));
  const int taken = elements ? 1 : indices.shape.rank();
  ForEachIndex(GatheredShape(attrs, elements, x, indices.shape), [&](const Ints& at) {
    const auto first = at.begin() + axis;
    const auto index = static_cast<int64_t>(indices[elements ? at : Ints(first, first + taken)]);
    const int64_t lowest = attrs.GetBool("from_end") ? -x[axis] : 0;
    if (index < lowest || index >= x[axis]) FailIndex(index, x[axis]);
    Ints source(at.begin(), first);
    source.push_back((index + x[axis]) % x[axis]);
    source.insert(source.end(), first + taken, at.end());
    visit(at, source);
  });
}

Formula Gather(bool elements) {
  return [elements](const Attrs& attrs, const Arrays& in) {
    Array y(in[0].dtype, GatheredShape(attrs, elements, in[0].shape, in[1].shape));
    ForEachRead(attrs, elements, in[0].shape, in[1],
                [&](const Ints& at, const Ints& source) { y[at] = in[0][source]; });
    return Arrays{y};
  };
}

Formula GatherGrad(bool elements) {
  return [elements](const Attrs& attrs, const Arrays& in) {
    Array x(in[0].dtype, in[2].shape);
    ForEachRead(attrs, elements, x.shape, in[1],
                [&](const Ints& at, const Ints& source) { x[source] += in[0][at]; });
    return Arrays{x};
  };
}

Arrays ScatterElements(const Attrs& attrs, const Arrays& in) {
  const std::map<std::string, std::string> ops = {
      {"sum", "Add"}, {"product", "Mul"}, {"max", "Maximum"}, {"min", "Minimum"}};
  const auto op = ops.find(attrs.GetString("reduction"));
  Array x = in[0];
  ForEachRead(attrs, true, x.shape, in[1], [&](const Ints& at, const Ints& target) {
    x[target] = op == ops.end() ? in[2][at] : Scalar(op->second, x.dtype, x[target], in[2][at]);
  });
  return {x};
}

// An element's rank is the number of those that come before it.
Arrays ArgSort(const Attrs& attrs, const Arrays& in) {
  const Array& x = in[0];
  const int axis = x.shape.Axis(attrs.GetInt("axis"));
  Shape shape = x.shape;
  if (attrs.GetInt("count") >= 0) shape[axis] = attrs.GetInt("count");
  const auto is_below = [](Number a, Number b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  };
  Array places(kInt64, shape);
  ForEachIndex(x.shape, [&](const Ints& at) {
    int64_t rank = 0;
    Ints other = at;
    for (other[axis] = 0; other[axis] < x.shape[axis]; ++other[axis]) {
      const bool below = is_below(x[other], x[at]);
      const bool above = is_below(x[at], x[other]);
      rank += below == above ? other[axis] < at[axis] : attrs.GetBool("descending") ? above : below;
    }
    other[axis] = rank;
    if (rank < shape[axis]) places[other] = at[axis];
  });
  return {places};
}

Arrays CumSum(const Attrs& attrs, const Arrays& in) {
  const Array& x = in[0];
  const int axis = x.shape.Axis(attrs.GetInt("axis"));
  const int64_t direction = attrs.GetBool("reverse") ? -1 : 1;
  const int64_t least_distance = attrs.GetBool("exclusive") ? 1 : 0;
  Array y(x.dtype, x.shape);
  ForEachIndex(x.shape, [&](const Ints& at) {
    Ints term = at;
    for (term[axis] = 0; term[axis] < x.shape[axis]; ++term[axis]) {
      if ((at[axis] - term[axis]) * direction < least_distance) continue;
      y[at] = IsFloat(x.dtype) ? y[at] + x[term] : Scalar("Add", x.dtype, y[at], x[term]);
    }
  });
  return {y};
}

}  // namespace

void AddGathers(Formulas& formulas) {
  formulas["TouchedRows"] = [](const Attrs&, const Arrays& in) {
    Arrays out(in.begin(), in.end());
    std::set<Number> rows;
    const int64_t size = in[0].shape[0];
    int64_t count = 0;
    for (size_t k = 1; k < in.size(); ++k) {
      for (Number& index : out[k].values) {
        if (index < -size || index >= size) FailIndex(static_cast<int64_t>(index), size);
        rows.insert(index += index < 0 ? size : 0);
      }
      count += in[k].size();
    }
    out[0] = Array(kInt64, {count});
    std::fill(std::ranges::copy(rows, out[0].values.begin()).out, out[0].values.end(), -1);
    for (size_t k = 1; k < in.size(); ++k) {
      out[k].dtype = kInt64;
      for (Number& index : out[k].values) index = std::distance(rows.begin(), rows.find(index));
    }
    return out;
  };
  formulas["ApplySgdToRows"] = [](const Attrs&, const Arrays& in) {
    Array table = in[3];
    const int64_t width = table.shape.elements(1, table.shape.rank());
    for (int64_t i = 0; in[0].scalar() != 0 && i < in[4].size() && in[4].values[i] != -1; ++i) {
      for (int64_t j = 0; j < width; ++j) {
        table.values[static_cast<int64_t>(in[4].values[i]) * width + j] -=
            in[1].scalar() * in[2].scalar() * in[5].values[i * width + j];
      }
    }
    return Arrays{table};
  };
  formulas["Gather"] = Gather(false);
  formulas["GatherElements"] = Gather(true);
  formulas["GatherGrad"] = GatherGrad(false);
  formulas["GatherElementsGrad"] = GatherGrad(true);
  formulas["ScatterElements"] = ScatterElements;
  formulas["ArgSort"] = ArgSort;
  formulas["CumSum"] = CumSum;
  formulas["SizedZeros"] = [](const Attrs& attrs, const Arrays& in) {
    TensorType type = attrs.GetType("type");
    size_t next = 0;
    for (int64_t& size : type.shape) {
      if (size < 0) size = static_cast<int64_t>(in.at(next++).scalar());
    }
    return Arrays{{type.dtype, type.shape}};
  };
  formulas["Iota"] = [](const Attrs&, const Arrays& in) {
    Array y(kInt64, in[0].shape);
    std::iota(y.values.begin(), y.values.end(), 0);
    return Arrays{y};
  };
}

}  // namespace gr::testing::reference
