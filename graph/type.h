// Element types and shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "graphrun/base/limits.h"
#include "graphrun/graph/half.h"

#pragma GCC visibility push(default)
namespace gr {

enum class DType : uint8_t {
  kFloat32,
  kFloat64,
  kInt32,
  kInt64,
  kUInt8,
  kBool,
  kInt8,
  kInt16,
  kFloat16,
  kBFloat16
};
inline constexpr DType kFloat32 = DType::kFloat32;
inline constexpr DType kFloat64 = DType::kFloat64;
inline constexpr DType kInt32 = DType::kInt32;
inline constexpr DType kInt64 = DType::kInt64;
inline constexpr DType kUInt8 = DType::kUInt8;
inline constexpr DType kBool = DType::kBool;
inline constexpr DType kInt8 = DType::kInt8;
inline constexpr DType kInt16 = DType::kInt16;
inline constexpr DType kFloat16 = DType::kFloat16;
inline constexpr DType kBFloat16 = DType::kBFloat16;

// Without a default, a switch that leaves a dtype out does not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"

// Calls `visit` with a zero of the C++ type that `dtype` stands for.
template <typename Visit>
constexpr decltype(auto) VisitDType(DType dtype, Visit&& visit) {
  switch (dtype) {
    case kFloat32:
      return visit(float{});
    case kFloat64:
      return visit(double{});
    case kInt32:
      return visit(int32_t{});
    case kInt64:
      return visit(int64_t{});
    case kUInt8:
      return visit(uint8_t{});
    case kInt8:
      return visit(int8_t{});
    case kInt16:
      return visit(int16_t{});
    case kFloat16:
      return visit(Float16{});
    case kBFloat16:
      return visit(BFloat16{});
    case kBool:
      break;
  }
  return visit(bool{});
}

#pragma GCC diagnostic pop

constexpr bool IsHalf(DType dtype) { return dtype == kFloat16 || dtype == kBFloat16; }
constexpr bool IsFloat(DType dtype) {
  return dtype == kFloat32 || dtype == kFloat64 || IsHalf(dtype);
}

constexpr size_t SizeOf(DType dtype) {
  return VisitDType(dtype, [](auto zero) { return sizeof(zero); });
}

template <typename T, typename... Ts>
inline constexpr bool kIsOneOf = (std::is_same_v<T, Ts> || ...);

template <typename T>
constexpr DType DTypeOf() {
  if (std::is_same_v<T, float>) return kFloat32;
  if (std::is_same_v<T, double>) return kFloat64;
  if (std::is_same_v<T, int32_t>) return kInt32;
  if (std::is_same_v<T, int64_t>) return kInt64;
  if (std::is_same_v<T, uint8_t>) return kUInt8;
  if (std::is_same_v<T, int8_t>) return kInt8;
  if (std::is_same_v<T, int16_t>) return kInt16;
  if (std::is_same_v<T, Float16>) return kFloat16;
  if (std::is_same_v<T, BFloat16>) return kBFloat16;
  static_assert(kIsOneOf<T, float, double, int32_t, int64_t, uint8_t, bool, int8_t, int16_t,
                         Float16, BFloat16>,
                "tensors hold float, double, gr::Float16, gr::BFloat16, int8_t, int16_t, int32_t, "
                "int64_t, uint8_t or bool");
  return kBool;
}

// A size that is known only once the graph is fed. Reshape works it out from the others.
inline constexpr int64_t kAnyDim = -1;
// The number of rows that a tower is fed.
inline constexpr int64_t kBatch = -2;

// Sizes, outermost first. Tensors are dense and row-major.
class Shape : public std::vector<int64_t> {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : vector(dims) {}
  explicit Shape(std::vector<int64_t> dims) : vector(std::move(dims)) {}

  int rank() const { return static_cast<int>(size()); }
  bool is_static() const;
  // The product of the sizes, or kAnyDim if one is symbolic. Throws above kMaxElements.
  int64_t elements() const { return elements(0, rank()); }
  // The same over the axes [first, last).
  int64_t elements(int first, int last) const;
  // Counts a negative axis from the end. Throws if it is out of range.
  int Axis(int64_t axis) const;
};

struct TensorType {
  DType dtype = kFloat32;
  Shape shape;

  // Of a static shape.
  size_t bytes() const { return static_cast<size_t>(shape.elements()) * SizeOf(dtype); }
  bool operator==(const TensorType&) const = default;
};

// Whether two sizes, or shapes, can turn out equal once the graph is fed.
constexpr bool Compatible(int64_t a, int64_t b) { return a == b || a < 0 || b < 0; }
bool Compatible(const Shape& a, const Shape& b);

// "float32", "[batch,?,3]" and "float32[batch,?,3]".
std::string ToString(DType dtype);
std::string ToString(const Shape& shape);
std::string ToString(const TensorType& type);
DType ParseDType(std::string_view text);
Shape ParseShape(std::string_view text);
TensorType ParseTensorType(std::string_view text);

}  // namespace gr
#pragma GCC visibility pop
