#include "graphrun/runtime/data/tables/origin.h"

#include <cmath>
#include <limits>

#include "graphrun/graph/messages.h"

namespace gr {
namespace {

bool Holds(DType dtype, double value) {
  // From here on, the digits of a whole number may have been rounded away.
  constexpr double kFirstInexact = 0x1p53;
  if (!IsFloat(dtype) && (value != std::trunc(value) || std::abs(value) >= kFirstInexact)) {
    return false;
  }
  return VisitDType(dtype, [&]<typename T>(T) {
    return value >= static_cast<double>(std::numeric_limits<T>::lowest()) &&
           value <= static_cast<double>(std::numeric_limits<T>::max());
  });
}

}  // namespace

std::string TableOrigin::Place(int64_t row, int64_t column) const {
  return fmt::format("row {}, column {}", lines[row], columns[column]);
}

std::string TableOrigin::ListColumns() const {
  std::vector<std::string> shown = columns;
  if (shown.size() > 12) {
    shown.erase(shown.begin() + 10, shown.end() - 1);
    shown[9] = "...";
  }
  return Join(shown);
}

void TableOrigin::Check(const Tensor& values, const TensorType& input) const {
  const auto width = std::ssize(columns);
  // The caller may have put other values in the array.
  if (values.dtype() != kFloat64 || values.elements() != std::ssize(lines) * width) return;
  if (!first_name.empty() && IsFloat(input.dtype)) {
    Fail("{}: '{}' is not a number; if the column holds class names, list them with --classes",
         Place(0, 0), first_name);
  }
  const std::span<const double> cells = values.values<double>();
  for (int64_t index = 0; index < std::ssize(cells); ++index) {
    if (Holds(input.dtype, cells[index])) continue;
    Fail("{}: the input is {}, which cannot take {}", Place(index / width, index % width),
         ToString(input.dtype), cells[index]);
  }
}

}  // namespace gr
