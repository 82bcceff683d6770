#include "graphrun/graph/type.h"

#include <algorithm>
#include <charconv>

#include "graphrun/base/messages.h"
#include "graphrun/graph/dtypes.h"

namespace gr {
namespace {

std::string_view Trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

int64_t ParseDim(std::string_view text) {
  if (text == "batch") return kBatch;
  if (text == "?" || text == "-1") return kAnyDim;
  int64_t size = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, size);
  if (error != std::errc() || stop != end || size < 0) {
    Fail("expected a size, 'batch' or '?', but found '{}'", text);
  }
  return size;
}

}  // namespace

bool Shape::is_static() const {
  return std::all_of(begin(), end(), [](int64_t size) { return size >= 0; });
}

int64_t Shape::elements(int first, int last) const {
  // Zeros are left out of the product, so that no part of an accepted shape can overflow.
  int64_t product = 1;
  bool symbolic = false;
  bool zero = false;
  for (int axis = first; axis < last; ++axis) {
    const int64_t size = (*this)[axis];
    symbolic |= size < 0;
    zero |= size == 0;
    if (size > 0 && (__builtin_mul_overflow(product, size, &product) || product > kMaxElements)) {
      Fail("the shape {} has more than {} elements", ToString(*this), kMaxElements);
    }
  }
  if (symbolic) return kAnyDim;
  return zero ? 0 : product;
}

int Shape::Axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) {
    Fail("axis {} is out of range for the shape {}", axis, ToString(*this));
  }
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

bool Compatible(const Shape& a, const Shape& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](int64_t x, int64_t y) { return Compatible(x, y); });
}

std::string ToString(DType dtype) {
  switch (dtype) {
    case kFloat32:
      return "float32";
    case kFloat64:
      return "float64";
    case kInt32:
      return "int32";
    case kInt64:
      return "int64";
    case kUInt8:
      return "uint8";
    case kBool:
      return "bool";
    case kInt8:
      return "int8";
    case kInt16:
      return "int16";
    case kFloat16:
      return "float16";
    case kBFloat16:
      return "bfloat16";
  }
  return fmt::format("dtype {}", static_cast<int>(dtype));
}

std::string ToString(const Shape& shape) {
  std::vector<std::string> dims;
  for (const int64_t size : shape) {
    dims.push_back(size == kBatch ? "batch" : size == kAnyDim ? "?" : std::to_string(size));
  }
  return "[" + Join(dims, ",") + "]";
}

std::string ToString(const TensorType& type) { return ToString(type.dtype) + ToString(type.shape); }

DType ParseDType(std::string_view text) {
  std::vector<std::string> known;
  for (const DType dtype : kDTypes) {
    if (known.emplace_back(ToString(dtype)) == text) return dtype;
  }
  Fail("unknown element type '{}'; expected one of {}", text, Join(known));
}

Shape ParseShape(std::string_view text) {
  std::string_view rest = Trimmed(text);
  if (!rest.starts_with('[') || !rest.ends_with(']')) {
    Fail("expected a shape such as [batch,28,28], but found '{}'", text);
  }
  rest = Trimmed(rest.substr(1, rest.size() - 2));
  Shape shape;
  for (size_t start = 0; !rest.empty() && start <= rest.size();) {
    const size_t comma = std::min(rest.find(',', start), rest.size());
    shape.push_back(ParseDim(Trimmed(rest.substr(start, comma - start))));
    start = comma + 1;
  }
  return shape;
}

TensorType ParseTensorType(std::string_view text) {
  const size_t bracket = text.find('[');
  if (bracket == std::string_view::npos) return {ParseDType(Trimmed(text)), {}};
  return {ParseDType(Trimmed(text.substr(0, bracket))), ParseShape(text.substr(bracket))};
}

}  // namespace gr
