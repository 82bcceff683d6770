// What the reference kernels are written with.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graphrun/graph/attrs.h"

namespace gr::testing::reference {

// Holds any element of any type exactly, int64 included.
using Number = long double;

struct Array {
  Array() = default;
  // Of zeros.
  Array(DType dtype, Shape shape);

  // The row-major place of `index`, with 0 along the axes that broadcasting stretches. `index` may
  // have more leading axes than the array.
  int64_t Place(const Ints& index) const;
  Number& operator[](const Ints& index) { return values[Place(index)]; }
  Number operator[](const Ints& index) const { return values[Place(index)]; }
  int64_t size() const { return shape.elements(); }
  Number scalar() const { return values.at(0); }

  DType dtype = kFloat32;
  Shape shape;
  std::vector<Number> values;
};
using Arrays = std::vector<Array>;

Array ToArray(const Tensor& tensor);
Tensor ToTensor(const Array& array);

// Visits the indices of `shape` in row-major order.
void ForEachIndex(const Shape& shape, const std::function<void(const Ints&)>& visit);

// The op `name` of elementwise.h on operands of type `dtype`, rounded or wrapped to that type.
Number Scalar(const std::string& name, DType dtype, Number a, Number b = 0);
// The same over whole arrays, with broadcasting.
Array Elementwise(const std::string& name, const Arrays& operands);
// activation(x + bias), as the fused ops end.
Array Activate(const Attrs& attrs, const Array& x, const Array& bias);

using Formula = std::function<Arrays(const Attrs&, const Arrays& in)>;
using Formulas = std::map<std::string, Formula>;

void AddAnalog(Formulas& formulas);
void AddElementwise(Formulas& formulas);
void AddShapes(Formulas& formulas);
void AddReductions(Formulas& formulas);
void AddProducts(Formulas& formulas);
void AddGathers(Formulas& formulas);
void AddNorms(Formulas& formulas);
void AddRandom(Formulas& formulas);
void AddUpdatesAndChecks(Formulas& formulas);
// From the formulas of the others.
void AddAttention(Formulas& formulas);

}  // namespace gr::testing::reference
