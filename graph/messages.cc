#include "graphrun/graph/messages.h"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace gr {
namespace {

// Levenshtein's distance, ignoring letter case.
size_t EditDistance(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (lower(letter) == lower(b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

void RethrowAt(std::string_view place, const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const InputError& cause) {
    Fail<InputError>("{}: {}", place, cause.what());
  } catch (const NumericsError& cause) {
    Fail<NumericsError>("{}: {}", place, cause.what());
  } catch (const std::exception& cause) {
    Fail<RunError>("{}: {}", place, cause.what());
  }
}

std::string Suggestion(std::string_view word, const std::vector<std::string>& known) {
  constexpr size_t kLongestWord = 200;
  if (word.size() > kLongestWord) return "";
  const std::string* nearest = nullptr;
  size_t least = 2 + word.size() / 3;
  for (const std::string& candidate : known) {
    if (candidate.size() > kLongestWord) continue;
    if (const size_t distance = EditDistance(word, candidate); distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? fmt::format("; did you mean '{}'?", *nearest) : "";
}

std::string Join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) joined += separator;
    joined += parts[i];
  }
  return joined;
}

std::string HumanBytes(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} TiB", bytes / 1024);
}

}  // namespace gr
