#include "graphrun/data/table_origin.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graphrun/base/messages.h"
#include "graphrun/data/table_cells.h"
#include "graphrun/graph/dtypes.h"

namespace gr {
namespace {

bool Holds(DType dtype, double value) {
  if (!IsFloat(dtype) && (value != std::trunc(value) || std::abs(value) >= kFirstInexact)) {
    return false;
  }
  if (IsHalf(dtype)) return std::isfinite(Tensor::Scalar(value, dtype).At(0));
  return VisitArithmetic(dtype, [&]<typename T>(T) {
    return value >= static_cast<double>(std::numeric_limits<T>::lowest()) &&
           value <= static_cast<double>(std::numeric_limits<T>::max());
  });
}

}  // namespace

std::string TableOrigin::Place(int64_t row, int64_t column) const {
  return fmt::format("row {}, column {}", lines[row], columns[column]);
}

std::string TableOrigin::ListColumns() const { return ShortList(columns); }

void TableOrigin::CheckWords(const TensorType& input) const {
  if (first_name.empty()) return;
  const Shape& shape = input.shape;
  const bool takes_sequences = shape.rank() > 1 && shape.back() != 1 && !IsFloat(input.dtype);
  if (holds_sentences || takes_sequences) {
    Fail(
        "column {} holds text, but the input takes numbers, so the text needs tokenizing; save the "
        "token ids as .npy or .safetensors, or if these are classes, list them with --classes",
        columns[0]);
  }
  if (IsFloat(input.dtype)) {
    Fail("{}: '{}' is not a number; if the column holds class names, list them with --classes",
         Place(0, 0), first_name);
  }
}

Tensor TableOrigin::ValuesFor(const Tensor& values, DType dtype) const {
  const auto width = std::ssize(columns);
  // The caller may have put other values in the array.
  const bool are_ours = (values.dtype() == kFloat64 || values.dtype() == kInt64) &&
                        values.elements() == std::ssize(lines) * width;
  if (!are_ours || values.dtype() == dtype) return values;
  Tensor numbers = AsFloat64(values);
  const auto* cells = numbers.data<double>();
  for (int64_t index = 0; index < numbers.elements(); ++index) {
    if (Holds(dtype, cells[index])) continue;
    Fail("{}: the input is {}, which cannot take {}", Place(index / width, index % width),
         ToString(dtype), cells[index]);
  }
  return numbers;
}

std::string ShortList(std::vector<std::string> names) {
  if (names.size() > 12) {
    names.erase(names.begin() + 10, names.end() - 1);
    names[9] = "...";
  }
  return Join(names);
}

std::string Describe(const ColumnCodings& codings) {
  std::vector<std::string> parts;
  if (const auto count = std::ranges::count_if(codings, &ColumnCoding::is_categorical))
    parts.push_back(fmt::format("{} categorical", count));
  if (std::ranges::any_of(codings, &ColumnCoding::fills))
    parts.emplace_back("missing values filled");
  if (std::ranges::any_of(codings, &ColumnCoding::standardizes)) parts.emplace_back("standardised");
  return parts.empty() ? "unchanged" : Join(parts);
}

Tensor AsFloat64(const Tensor& values) {
  return values.dtype() == kFloat64 ? values : Tensor::Of(values.shape(), values.ToDoubles());
}

}  // namespace gr
