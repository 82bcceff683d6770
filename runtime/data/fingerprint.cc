#include <zlib.h>

#include <algorithm>

#include "graphrun/graph/messages.h"
#include "graphrun/runtime/data/row_source.h"

namespace gr {
namespace {

// Checkpoints store fingerprints, so these must stay as they are.
constexpr int64_t kLargestCheckedWhole = 1 << 30;
constexpr int64_t kSampleBytes = 64 << 20;
constexpr int64_t kMostSamples = 256;

uLong ChecksumOfValues(const Dataset::Array& array) {
  uLong sum = 0;
  const auto add = [&](const Tensor& rows) {
    sum = crc32_z(sum, static_cast<const Bytef*>(rows.raw()), rows.bytes());
  };
  const TensorType type = TypeOf(array);
  if (type.shape.empty()) {
    add(array.values);
  } else if (type.bytes() <= kLargestCheckedWhole) {
    VisitRows(array, 0, type.shape[0], add);
  } else {
    const int64_t rows = type.shape[0];
    const auto row_bytes = static_cast<int64_t>(type.bytes()) / rows;
    const int64_t samples = std::clamp<int64_t>(kSampleBytes / row_bytes, 2, kMostSamples);
    const int64_t count = std::max<int64_t>(kSampleBytes / samples / row_bytes, 1);
    for (int64_t sample = 0; sample < samples; ++sample) {
      VisitRows(array, (rows - count) * sample / (samples - 1), count, add);
    }
  }
  return sum;
}

std::string FingerprintOf(const Dataset::Array& array) {
  if (std::string own = array.source ? array.source->Fingerprint() : ""; !own.empty()) return own;
  return fmt::format("{} #{:08x}", ToString(TypeOf(array)), ChecksumOfValues(array));
}

}  // namespace

std::string Fingerprint(const Dataset& data) {
  std::vector<std::string> parts;
  for (const auto& [name, array] : data.arrays()) {
    try {
      parts.push_back(name + " " + FingerprintOf(array));
    } catch (const Error&) {
      RethrowAt(array.file, std::current_exception());
    }
  }
  for (const Dataset::Part& part : data.parts()) {
    parts.push_back(fmt::format("{} the {} held out by seed {}", part.held_out ? "only" : "without",
                                part.fraction, part.seed));
  }
  return Join(parts, "; ");
}

}  // namespace gr
