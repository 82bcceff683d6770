#include <algorithm>

#include "tests/ops/reference/array.h"

namespace gr::testing::reference {
namespace {

Arrays WithShape(Array x, Shape shape) {
  x.shape = std::move(shape);
  return {x};
}

Arrays Reshape(const Attrs& attrs, const Arrays& in) {
  Shape shape = attrs.GetShape("shape");
  // Rows that are kept are left out of both products, as there may be none.
  const auto rows = std::find(shape.begin(), shape.end(), kBatch);
  const int first = rows == shape.end() ? 0 : 1;
  if (rows != shape.end()) *rows = 1;
  const auto rest = std::find(shape.begin(), shape.end(), kAnyDim);
  if (rest != shape.end()) {
    *rest = 1;
    *rest = in[0].shape.elements(first, in[0].shape.rank()) / shape.elements();
  }
  if (rows != shape.end()) *rows = in[0].shape[0];
  return WithShape(in[0], shape);
}

std::vector<bool> Marked(const Ints& axes, int rank) {
  std::vector<bool> marked(rank);
  for (const int64_t axis : axes) marked[(axis + rank) % rank] = true;
  return marked;
}

Arrays ExpandDims(const Attrs& attrs, const Arrays& in) {
  const Ints& axes = attrs.GetInts("axes");
  Shape shape;
  auto size = in[0].shape.begin();
  for (const bool added : Marked(axes, in[0].shape.rank() + static_cast<int>(axes.size()))) {
    shape.push_back(added ? 1 : *size++);
  }
  return WithShape(in[0], shape);
}

Arrays Squeeze(const Attrs& attrs, const Arrays& in) {
  const std::vector<bool> removed = Marked(attrs.GetInts("axes"), in[0].shape.rank());
  Shape shape;
  for (size_t axis = 0; axis < removed.size(); ++axis) {
    if (!removed[axis]) shape.push_back(in[0].shape[axis]);
  }
  return WithShape(in[0], shape);
}

Arrays Transpose(const Attrs& attrs, const Arrays& in) {
  const Array& x = in[0];
  const auto permuted = [&](const Ints& from) {
    Ints to;
    for (const int64_t axis : attrs.GetInts("order")) to.push_back(from[x.shape.Axis(axis)]);
    return to;
  };
  Array y(x.dtype, Shape(permuted(x.shape)));
  ForEachIndex(x.shape, [&](const Ints& index) { y[permuted(index)] = x[index]; });
  return {y};
}

// Some places along one axis of a whole.
struct Part {
  int axis;
  Ints places;

  Ints InWhole(Ints index) const {
    index[axis] = places[index[axis]];
    return index;
  }
  Array TakenFrom(const Array& whole) const {
    Shape shape = whole.shape;
    shape[axis] = std::ssize(places);
    Array part(whole.dtype, shape);
    ForEachIndex(shape, [&](const Ints& index) { part[index] = whole[InWhole(index)]; });
    return part;
  }
  void PutInto(Array& whole, const Array& part) const {
    ForEachIndex(part.shape, [&](const Ints& index) { whole[InWhole(index)] = part[index]; });
  }
};

Part SliceOf(const Attrs& attrs, const Shape& whole) {
  Part part{whole.Axis(attrs.GetInt("axis"))};
  const int64_t size = whole[part.axis];
  const auto bound = [&](const char* name) {
    const int64_t given = attrs.GetInt(name);
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  for (int64_t place = bound("start"); place < bound("stop"); ++place) {
    if ((place - bound("start")) % attrs.GetInt("step") == 0) part.places.push_back(place);
  }
  return part;
}

// What piece `index` fills of a join of `pieces`.
Part PieceOf(const Attrs& attrs, const Arrays& pieces, int64_t index) {
  Part part{pieces[0].shape.Axis(attrs.GetInt("axis"))};
  int64_t first = 0;
  for (int64_t i = 0; i < index; ++i) first += pieces[i].shape[part.axis];
  for (int64_t i = 0; i < pieces[index].shape[part.axis]; ++i) part.places.push_back(first + i);
  return part;
}

Arrays Concat(const Attrs& attrs, const Arrays& in) {
  Shape shape = in[0].shape;
  const int axis = shape.Axis(attrs.GetInt("axis"));
  for (size_t i = 1; i < in.size(); ++i) shape[axis] += in[i].shape[axis];
  Array whole(in[0].dtype, shape);
  for (int64_t i = 0; i < std::ssize(in); ++i) PieceOf(attrs, in, i).PutInto(whole, in[i]);
  return {whole};
}

}  // namespace

void AddShapes(Formulas& formulas) {
  formulas["Reshape"] = Reshape;
  formulas["ReshapeLike"] = [](const Attrs&, const Arrays& in) {
    return WithShape(in[0], in[1].shape);
  };
  formulas["ExpandDims"] = ExpandDims;
  formulas["Squeeze"] = Squeeze;
  formulas["StopGradient"] = [](const Attrs&, const Arrays& in) { return in; };
  formulas["Transpose"] = Transpose;
  formulas["Concat"] = Concat;
  formulas["ConcatGrad"] = [](const Attrs& attrs, const Arrays& in) {
    const Arrays pieces(in.begin() + 1, in.end());
    return Arrays{PieceOf(attrs, pieces, attrs.GetInt("index")).TakenFrom(in[0])};
  };
  formulas["Slice"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{SliceOf(attrs, in[0].shape).TakenFrom(in[0])};
  };
  formulas["SliceGrad"] = [](const Attrs& attrs, const Arrays& in) {
    Array whole(in[0].dtype, in[1].shape);
    SliceOf(attrs, whole.shape).PutInto(whole, in[0]);
    return Arrays{whole};
  };
  formulas["ZerosLike"] = [](const Attrs&, const Arrays& in) {
    return Arrays{Array(in[0].dtype, in[0].shape)};
  };
  formulas["Zeros"] = [](const Attrs& attrs, const Arrays& in) {
    TensorType type = attrs.GetType("type");
    if (!in.empty()) type.shape[0] = static_cast<int64_t>(in[0].scalar());
    return Arrays{Array(type.dtype, type.shape)};
  };
  formulas["DimSize"] = [](const Attrs& attrs, const Arrays& in) {
    Array size(kInt64, {});
    size.values[0] = in[0].shape[in[0].shape.Axis(attrs.GetInt("axis"))];
    return Arrays{size};
  };
}

}  // namespace gr::testing::reference
