#include "graphrun/data/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"

namespace gr {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are written as they lie");

using Kind = Encoding::Kind;

int64_t FromUInt64(uint64_t value) {
  if (value > std::numeric_limits<int64_t>::max()) Fail("the value {} is beyond int64", value);
  return static_cast<int64_t>(value);
}

template <typename From, typename To>
To Widen(From value) {
  return static_cast<To>(value);
}

template <typename From, typename To, To (*kConvert)(From) = Widen<From, To>>
void Decode(const Tensor& stored, Tensor& to) {
  const auto* from = static_cast<const From*>(stored.raw());
  std::transform(from, from + to.elements(), to.data<To>(), kConvert);
}

struct Decoder {
  Kind kind;
  int bytes;
  DType dtype;
  // Null where the stored bytes are the tensor's.
  void (*decode)(const Tensor& stored, Tensor& to) = nullptr;
};

constexpr Decoder kDecoders[] = {
    {Kind::kFloat, 4, kFloat32},
    {Kind::kFloat, 8, kFloat64},
    {Kind::kSigned, 4, kInt32},
    {Kind::kSigned, 8, kInt64},
    {Kind::kUnsigned, 1, kUInt8},
    {Kind::kBool, 1, kBool, Decode<uint8_t, bool>},
    {Kind::kFloat, 2, kFloat32, Decode<Float16, float>},
    {Kind::kBrainFloat, 2, kFloat32, Decode<BFloat16, float>},
    {Kind::kSigned, 1, kInt32, Decode<int8_t, int32_t>},
    {Kind::kSigned, 2, kInt32, Decode<int16_t, int32_t>},
    {Kind::kUnsigned, 2, kInt32, Decode<uint16_t, int32_t>},
    {Kind::kUnsigned, 4, kInt64, Decode<uint32_t, int64_t>},
    {Kind::kUnsigned, 8, kInt64, Decode<uint64_t, int64_t, FromUInt64>},
};

const Decoder* FindDecoder(Encoding encoding) {
  for (const Decoder& decoder : kDecoders) {
    if (decoder.kind == encoding.kind && decoder.bytes == encoding.bytes) return &decoder;
  }
  return nullptr;
}

void ReverseEach(char* data, size_t total_bytes, int element_bytes) {
  for (size_t at = 0; at < total_bytes; at += element_bytes) {
    std::reverse(data + at, data + at + element_bytes);
  }
}

}  // namespace

Encoding EncodingOf(DType dtype) {
  const int bytes = static_cast<int>(SizeOf(dtype));
  if (IsFloat(dtype)) return {dtype == kBFloat16 ? Kind::kBrainFloat : Kind::kFloat, bytes};
  if (dtype == kUInt8) return {Kind::kUnsigned, bytes};
  return {dtype == kBool ? Kind::kBool : Kind::kSigned, bytes};
}

bool IsReadable(Encoding encoding) { return FindDecoder(encoding) != nullptr; }

DType DTypeFor(Encoding encoding) { return FindDecoder(encoding)->dtype; }

void DecodeElements(Encoding encoding, const std::function<void(char*)>& read, Tensor& to) {
  const Decoder& decoder = *FindDecoder(encoding);
  const int64_t bytes = to.elements() * encoding.bytes;
  // Neither tensor is in memory until it is written, so each alone might seem to fit.
  if (decoder.decode)
    ExpectMemory(static_cast<double>(bytes + to.bytes()), "widening the elements");
  Tensor stored = decoder.decode ? Tensor(kUInt8, {bytes}) : to;
  read(static_cast<char*>(stored.raw()));
  if (encoding.big_endian && encoding.bytes > 1) {
    ReverseEach(static_cast<char*>(stored.raw()), bytes, encoding.bytes);
  }
  if (decoder.decode) decoder.decode(stored, to);
}

void ExpectRankWithinLimit(const Shape& shape) {
  if (shape.rank() > kMaxRank)
    Fail("the array has {} axes; the limit is {}", shape.rank(), kMaxRank);
}

Tensor ReadElements(ByteStream& file, Encoding encoding, const Shape& shape,
                    std::string_view what) {
  const int64_t bytes = shape.elements() * encoding.bytes;
  const std::string part = fmt::format("{} of shape {}", what, ToString(shape));
  file.ExpectAtLeast(bytes, part);
  Tensor result(DTypeFor(encoding), shape);
  DecodeElements(
      encoding, [&](char* to) { file.Read(to, bytes, part); }, result);
  return result;
}

}  // namespace gr
