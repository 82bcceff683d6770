#include "graphrun/bindings/c/arrays.h"

#include <algorithm>
#include <cstring>

#include "graphrun/base/messages.h"

namespace gr::c_api {
namespace {

static_assert(GRAPHRUN_MAX_RANK == kMaxRank && GRAPHRUN_BATCH == kBatch &&
              GRAPHRUN_ANY_SIZE == kAnyDim);

struct TypeCode {
  graphrun_type code;
  DType dtype;
};
constexpr TypeCode kTypeCodes[] = {{GRAPHRUN_FLOAT32, kFloat32}, {GRAPHRUN_FLOAT64, kFloat64},
                                   {GRAPHRUN_INT32, kInt32},     {GRAPHRUN_INT64, kInt64},
                                   {GRAPHRUN_UINT8, kUInt8},     {GRAPHRUN_BOOL, kBool},
                                   {GRAPHRUN_INT8, kInt8},       {GRAPHRUN_INT16, kInt16},
                                   {GRAPHRUN_FLOAT16, kFloat16}, {GRAPHRUN_BFLOAT16, kBFloat16}};

// Kernels take a bool's byte for its number.
void ExpectZerosAndOnes(const Tensor& bools) {
  const std::span bytes(static_cast<const uint8_t*>(bools.raw()), bools.bytes());
  const auto other = std::ranges::find_if(bytes, [](uint8_t byte) { return byte > 1; });
  if (other == bytes.end()) return;
  Fail("element {} is {}, but a bool is 0 or 1", other - bytes.begin(), int{*other});
}

}  // namespace

Tensor ViewOf(const graphrun_array& array, const Session* session) {
  const TypeCode* type = std::ranges::find(kTypeCodes, array.type, &TypeCode::code);
  if (type == std::end(kTypeCodes)) Fail("there is no type {}", array.type);
  if (array.rank < 0 || array.rank > GRAPHRUN_MAX_RANK) {
    Fail("its rank is {}; expected 0 to {}", array.rank, kMaxRank);
  }
  if (reinterpret_cast<uintptr_t>(array.data) % SizeOf(type->dtype) != 0) {
    Fail("its data is not aligned to {} bytes", SizeOf(type->dtype));
  }
  Tensor view = Tensor::View(
      {type->dtype, Shape(std::vector<int64_t>(array.shape, array.shape + array.rank))},
      array.data);
  // Throws if there are too many.
  const int64_t elements = view.elements();
  if (type->dtype == kBool && elements > 0 && !(session != nullptr && session->LiesOnGpu(view)))
    ExpectZerosAndOnes(view);
  return view;
}

std::vector<std::string> NamesOf(const graphrun_array* arrays, size_t count, const char* what) {
  if (arrays == nullptr && count > 0) Fail("{} is null, but its count is {}", what, count);
  std::vector<std::string> names;
  for (size_t i = 0; i < count; ++i) {
    if (arrays[i].name == nullptr) Fail("{}[{}] has no name", what, i);
    names.emplace_back(arrays[i].name);
  }
  return names;
}

Feeds FeedsOf(const Session& session, const graphrun_array* arrays, size_t count,
              const char* what) {
  const std::vector<std::string> names = NamesOf(arrays, count, what);
  Feeds feeds;
  feeds.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    try {
      if (!names[i].empty() && std::ranges::count(feeds, names[i], &Feed::name) > 0)
        Fail("it is given twice");
      feeds.emplace_back(names[i], ViewOf(arrays[i], &session));
    } catch (const Error&) {
      RethrowAt(fmt::format("the array '{}'", names[i]), std::current_exception());
    }
  }
  return feeds;
}

void CopyArray(const graphrun_array& from, const graphrun_array& like, void* to) {
  const Tensor source = ViewOf(from);
  // As bytes, since `to` holds no values yet.
  graphrun_array room = like;
  room.type = like.type == GRAPHRUN_BOOL ? GRAPHRUN_UINT8 : like.type;
  room.data = to;
  TensorType type = ViewOf(room).type();
  if (like.type == GRAPHRUN_BOOL) type.dtype = kBool;
  const auto squeezed = [](const Shape& shape) {
    std::vector<int64_t> sizes(shape.begin(), shape.end());
    std::erase(sizes, 1);
    return sizes;
  };
  if (squeezed(source.shape()) != squeezed(type.shape)) {
    Fail("'{}' is {}, which does not fit an array of {}", from.name != nullptr ? from.name : "",
         ToString(source.type()), ToString(type));
  }
  const Tensor converted = source.ConvertedTo(type.dtype);
  if (converted.bytes() > 0) std::memmove(to, converted.raw(), converted.bytes());
}

graphrun_array ArrayOf(const char* name, const TensorType& type, const void* data) {
  graphrun_array array = {
      .name = name,
      .type = std::ranges::find(kTypeCodes, type.dtype, &TypeCode::dtype)->code,
      .rank = type.shape.rank(),
      .data = data,
  };
  if (array.rank > GRAPHRUN_MAX_RANK) Fail("'{}' has more than {} axes", name, kMaxRank);
  std::ranges::copy(type.shape, array.shape);
  return array;
}

}  // namespace gr::c_api
