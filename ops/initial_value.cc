#include "graphrun/ops/initial_value.h"

#include <algorithm>

#include "graphrun/graph/core_ops.h"
#include "graphrun/ops/philox.h"
#include "graphrun/ops/scalar.h"

namespace gr {
namespace {

// FNV-1a. Unlike std::hash, it is the same in every build.
uint64_t HashOf(const std::string& name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : name) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return hash;
}

// Hands out a row's random numbers one after another.
class Draws {
 public:
  Draws(const RandomKey& key, int64_t row) : key_(key), row_(row) {}

  double Uniform() {
    const int lane = Advance();
    return UniformOf<float>(block_.words[lane]);
  }
  double Normal() {
    const int lane = Advance();
    return NormalOf<double>(block_, lane);
  }
  double TruncatedNormal() {
    double value = Normal();
    while (std::abs(value) > 2) value = Normal();
    return value;
  }

 private:
  int Advance() {
    if (index_ % 4 == 0) block_ = DrawBlock(key_, row_, index_ / 4);
    return static_cast<int>(index_++ % 4);
  }

  RandomKey key_;
  int64_t row_;
  int64_t index_ = 0;
  RandomBlock block_{};
};

}  // namespace

Tensor InitialValue(const Node& variable, uint64_t seed, int tower) {
  if (!variable.attrs.GetString("values_forgotten").empty()) return ReadInitialValues(variable);
  const Initializer start = InitializerOf(variable);
  const TensorType& type = variable.attrs.GetType("type");
  if (start.values.elements() > 0) {
    return start.values.ConvertedTo(type.dtype).Reshaped(type.shape).Clone();
  }

  const uint64_t hash = HashOf(PublicName(variable));
  Draws draws({seed, static_cast<uint32_t>(hash), static_cast<uint32_t>(hash >> 32)}, tower);
  Tensor tensor(type);
  const auto fill = [&](const auto& next) {
    VisitDType(type.dtype, [&]<typename T>(T) {
      std::generate_n(tensor.data<T>(), tensor.elements(), [&] { return scalar::Cast<T>(next()); });
    });
  };
  if (start.kind == "uniform") {
    fill([&] { return start.a + (start.b - start.a) * draws.Uniform(); });
  } else if (start.kind != "constant") {
    const bool cut = start.kind == "truncated_normal";
    fill([&] { return start.a + start.b * (cut ? draws.TruncatedNormal() : draws.Normal()); });
  } else if (start.a != 0) {
    fill([&] { return start.a; });
  }
  return tensor;
}

}  // namespace gr
