#include "graphrun/graph/attrs.h"

#include <algorithm>
#include <array>
#include <bit>

#include "graphrun/base/messages.h"

namespace gr {
namespace {

template <typename T>
const T& Get(const Attrs& attrs, std::string_view name) {
  const Attr* attr = attrs.Find(name);
  if (attr == nullptr) Fail("attribute '{}' is missing", name);
  const T* value = std::get_if<T>(attr);
  if (value == nullptr) {
    Fail("attribute '{}' is of kind {}, not {}", name, KindName(*attr), KindName(Attr(T{})));
  }
  return *value;
}

// The bytes that tell most values of an attribute apart.
struct TellingBytes {
  static std::string_view Of(const void* data, size_t bytes) {
    constexpr size_t kEnough = 256;
    return {static_cast<const char*>(data), std::min(bytes, kEnough)};
  }
  template <typename Number>
  std::string_view operator()(const Number& value) const requires std::is_arithmetic_v<Number> {
    return Of(&value, sizeof value);
  }
  std::string_view operator()(const std::string& text) const { return text; }
  std::string_view operator()(const Ints& ints) const {
    return Of(ints.data(), ints.size() * sizeof(int64_t));
  }
  std::string_view operator()(const TensorType& type) const { return (*this)(type.shape); }
  std::string_view operator()(const Tensor& value) const { return Of(value.raw(), value.bytes()); }
  std::string_view operator()(const Subgraph& /*body*/) const { return {}; }
};

}  // namespace

std::string_view KindName(const Attr& attr) {
  constexpr std::array<std::string_view, std::variant_size_v<Attr>> kNames = {
      "int", "float", "bool", "string", "ints", "shape", "type", "tensor", "graph"};
  return kNames[attr.index()];
}

bool Same(const Attr& a, const Attr& b) {
  const double* x = std::get_if<double>(&a);
  const double* y = std::get_if<double>(&b);
  if (x == nullptr || y == nullptr) return a == b;
  return std::bit_cast<uint64_t>(*x) == std::bit_cast<uint64_t>(*y);
}

Attrs::Attrs() = default;
Attrs::Attrs(const Attrs&) = default;
Attrs::Attrs(Attrs&&) noexcept = default;
Attrs& Attrs::operator=(const Attrs&) = default;
Attrs& Attrs::operator=(Attrs&&) noexcept = default;
Attrs::~Attrs() = default;

Attrs::Attrs(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) Set(name, value);
}

void Attrs::Set(std::string_view name, Attr value) {
  const auto place = std::partition_point(entries_.begin(), entries_.end(),
                                          [&](const Entry& entry) { return entry.first < name; });
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, name, std::move(value));
  }
}

const Attr* Attrs::Find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

int64_t Attrs::GetInt(std::string_view name) const { return Get<int64_t>(*this, name); }
double Attrs::GetFloat(std::string_view name) const { return Get<double>(*this, name); }
bool Attrs::GetBool(std::string_view name) const { return Get<bool>(*this, name); }
const std::string& Attrs::GetString(std::string_view name) const {
  return Get<std::string>(*this, name);
}
const Ints& Attrs::GetInts(std::string_view name) const { return Get<Ints>(*this, name); }
const Shape& Attrs::GetShape(std::string_view name) const { return Get<Shape>(*this, name); }
const TensorType& Attrs::GetType(std::string_view name) const {
  return Get<TensorType>(*this, name);
}
const Tensor& Attrs::GetTensor(std::string_view name) const { return Get<Tensor>(*this, name); }

const Subgraph& Attrs::GetGraph(std::string_view name) const { return Get<Subgraph>(*this, name); }

bool Attrs::operator==(const Attrs& other) const {
  return std::equal(entries_.begin(), entries_.end(), other.entries_.begin(), other.entries_.end(),
                    [](const Entry& a, const Entry& b) {
                      return a.first == b.first && Same(a.second, b.second);
                    });
}

size_t Attrs::Hash() const {
  size_t hash = 0;
  for (const Entry& entry : entries_) {
    hash = hash * 31 + std::hash<std::string_view>()(std::visit(TellingBytes(), entry.second));
  }
  return hash;
}

}  // namespace gr
