#include "graphrun/graph/tensor.h"

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"

namespace gr {
namespace {

void ExpectStatic(const Shape& shape) {
  if (!shape.is_static()) Fail("a tensor needs known sizes, not {}", ToString(shape));
}

// Whether casting `value` to To is defined and, for a whole-number type, keeps its whole part.
template <typename To, typename From>
bool InRange(From value) {
  if constexpr (IsFloat(DTypeOf<To>())) {
    return true;
  } else {
    // long double holds every int64 and every double exactly.
    const auto wide = static_cast<long double>(value);
    return wide >= std::numeric_limits<To>::lowest() && wide <= std::numeric_limits<To>::max();
  }
}

template <typename To, typename From>
void Convert(const From* from, To* to, int64_t count) {
  constexpr bool kAlwaysFits =
      (IsFloat(DTypeOf<From>()) && IsFloat(DTypeOf<To>())) ||
      (std::is_integral_v<From> && std::is_signed_v<From> <= std::is_signed_v<To> &&
       std::numeric_limits<From>::digits <= std::numeric_limits<To>::digits);
  for (int64_t i = 0; i < count; ++i) {
    const From value = from[i];
    if constexpr (!kAlwaysFits) {
      if (!InRange<To>(value) ||
          static_cast<long double>(static_cast<To>(value)) != static_cast<long double>(value)) {
        Fail("element {} is {}, which {} cannot hold", i, +value, ToString(DTypeOf<To>()));
      }
    }
    to[i] = static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

// The bytes of AllocateHost() that are in use, and how many those were at the last look for room.
std::atomic<size_t> live_bytes = 0;
std::atomic<size_t> live_at_last_look = 0;

// Blocks that are each too small for a look can fill the memory together.
void ExpectMemoryForBlock(size_t bytes) {
  constexpr size_t kBytesBetweenLooks = 32 << 20;
  ExpectMemory(static_cast<double>(bytes), "");
  const size_t live = live_bytes;
  if (live < live_at_last_look) live_at_last_look = live;
  if (live < live_at_last_look + kBytesBetweenLooks || bytes >= kBytesBetweenLooks) return;
  ExpectMemory(kBytesBetweenLooks, fmt::format("more tensors, beside {} of them",
                                               HumanBytes(static_cast<double>(live))));
  live_at_last_look = live;
}

}  // namespace

std::shared_ptr<void> AllocateHost(size_t bytes) {
  ExpectMemoryForBlock(bytes);
  // calloc leaves large blocks untouched, so they cost no memory until they are used.
  constexpr size_t kAlignment = 256;
  size_t space = bytes + kAlignment;
  void* start = std::calloc(space, 1);
  if (start == nullptr) {
    Fail<OutOfMemory>("out of memory: {} are needed", HumanBytes(static_cast<double>(bytes)));
  }
  live_bytes += bytes;
  const std::shared_ptr<void> block(start, [bytes](void* memory) {
    live_bytes -= bytes;
    std::free(memory);
  });
  return {block, std::align(kAlignment, bytes, start, space)};
}

Tensor::Tensor(DType dtype, Shape shape) : type_{dtype, std::move(shape)} {
  ExpectStatic(type_.shape);
  const std::shared_ptr<void> memory = AllocateHost(bytes());
  data_ = memory.get();
  owner_ = memory;
}

Tensor Tensor::View(TensorType type, const void* data, std::shared_ptr<const void> owner) {
  ExpectStatic(type.shape);
  if (data == nullptr && type.shape.elements() > 0) Fail("a view of {} is null", ToString(type));
  Tensor tensor;
  tensor.type_ = std::move(type);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::Scalar(double value, DType dtype) {
  Tensor tensor(dtype, {});
  tensor.Set(0, value);
  return tensor;
}

double Tensor::At(int64_t index) const {
  const DefaultFloatMode float_mode;
  if (index < 0 || index >= elements()) Fail("{} has no element {}", ToString(type_), index);
  return VisitDType(dtype(), [&]<typename T>(T) { return static_cast<double>(data<T>()[index]); });
}

void Tensor::Set(int64_t index, double value) {
  const DefaultFloatMode float_mode;
  if (index < 0 || index >= elements()) Fail("{} has no element {}", ToString(type_), index);
  VisitDType(dtype(), [&]<typename T>(T) {
    if (!InRange<T>(value)) Fail("{} cannot hold {}", ToString(dtype()), value);
    data<T>()[index] = static_cast<T>(value);
  });
}

std::vector<double> Tensor::ToDoubles() const {
  const DefaultFloatMode float_mode;
  return VisitDType(dtype(), [&]<typename T>(T) {
    return std::vector<double>(data<T>(), data<T>() + elements());
  });
}

Tensor Tensor::Clone() const {
  Tensor copy(type_);
  if (bytes() > 0) std::memcpy(copy.data_, data_, bytes());
  return copy;
}

Tensor Tensor::Reshaped(Shape shape) const {
  if (shape.elements() != elements()) {
    Fail("cannot reshape {} to {}", ToString(type_.shape), ToString(shape));
  }
  return View({dtype(), std::move(shape)}, data_, owner_);
}

Tensor Tensor::Rows(int64_t first, int64_t count) const {
  if (shape().empty() || first < 0 || count < 0 || count > shape()[0] - first) {
    Fail("{} has no {} rows from row {}", ToString(type_), count, first);
  }
  TensorType type = type_;
  type.shape[0] = count;
  const size_t row_bytes = shape().elements(1, shape().rank()) * SizeOf(dtype());
  return View(std::move(type), static_cast<const char*>(data_) + first * row_bytes, owner_);
}

Tensor Tensor::ConvertedTo(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  const DefaultFloatMode float_mode;
  Tensor result(dtype, shape());
  VisitDType(type_.dtype, [&]<typename From>(From) {
    VisitDType(dtype,
               [&]<typename To>(To) { Convert(data<From>(), result.data<To>(), elements()); });
  });
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  return type_ == other.type_ &&
         (data_ == other.data_ || bytes() == 0 || std::memcmp(data_, other.data_, bytes()) == 0);
}

void Tensor::ExpectDType(DType dtype) const {
  if (dtype != type_.dtype) Fail("the tensor is {}, not {}", ToString(type_), ToString(dtype));
}

void Tensor::ExpectElements(size_t count) const {
  if (count != static_cast<size_t>(elements())) {
    Fail("{} needs {} values, but got {}", ToString(type_), elements(), count);
  }
}

}  // namespace gr
