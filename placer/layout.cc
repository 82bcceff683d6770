// The small functions of placer.h that describe a layout.
#include <algorithm>
#include <array>
#include <charconv>

#include "graphrun/base/limits.h"
#include "graphrun/base/messages.h"
#include "graphrun/placer/placer.h"

namespace gr {
namespace {

// In the order of the enum.
constexpr std::array<std::string_view, 4> kRoutings = {"sliced", "hierarchical", "one-device",
                                                       "nccl"};

[[noreturn]] void RefuseList(const std::string& text, const std::string& cause) {
  Fail("bad device list '{}': {}; expected one such as 'cpu:0-3' or 'gpu:0,2'", text, cause);
}

int ParseId(const std::string& list, std::string_view text) {
  int id = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  if (error != std::errc() || end != text.data() + text.size() || id < 0) {
    RefuseList(list, fmt::format("'{}' is not a device's number", text));
  }
  return id;
}

}  // namespace

std::string ToString(Routing routing) { return std::string(kRoutings[static_cast<int>(routing)]); }

Routing ParseRouting(std::string_view text) {
  const auto found = std::ranges::find(kRoutings, text);
  if (found == kRoutings.end()) {
    Fail("expected the routing 'sliced', 'hierarchical', 'one-device' or 'nccl', got '{}'", text);
  }
  return static_cast<Routing>(found - kRoutings.begin());
}

DeviceList ParseDeviceList(const std::string& text) {
  std::string lower = text;
  // std::tolower() would follow the host's locale.
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (lower == "cpu" || lower == "gpu") return {lower == "gpu"};
  if (!lower.starts_with("cpu:") && !lower.starts_with("gpu:")) {
    RefuseList(text, "it starts with neither 'cpu:' nor 'gpu:'");
  }
  const std::string_view kind = std::string_view(lower).substr(0, 4);
  DeviceList list{kind == "gpu:", {}};
  for (size_t start = 0; start <= lower.size();) {
    const size_t end = std::min(lower.find(',', start), lower.size());
    std::string_view item = std::string_view(lower).substr(start, end - start);
    start = end + 1;
    if (item.starts_with(kind)) item.remove_prefix(kind.size());
    if (item.starts_with(list.gpu ? "cpu:" : "gpu:")) RefuseList(text, "it mixes CPUs and GPUs");

    const size_t dash = item.find('-', 1);
    const int first = ParseId(text, item.substr(0, dash));
    const int last = dash == std::string_view::npos ? first : ParseId(text, item.substr(dash + 1));
    if (last < first) RefuseList(text, fmt::format("the range {} runs backwards", item));
    if (last - first >= kMaxProcessDevices - std::ssize(list.ids)) {
      RefuseList(text, fmt::format("it names more than {} devices", kMaxProcessDevices));
    }
    for (int i = 0; i <= last - first; ++i) list.ids.push_back(first + i);
  }
  return list;
}

Range EvenPiece(int64_t total, int64_t pieces, int64_t index) {
  if (total < 0 || index < 0 || index >= pieces) {
    Fail("there is no piece {} of {} cut into {}", index, total, pieces);
  }
  const int64_t size = total / pieces;
  const int64_t larger = total % pieces;
  return {index * size + std::min(index, larger), size + (index < larger ? 1 : 0)};
}

Range EvenPieces(int64_t total, int64_t pieces, Range which) {
  const Range first = EvenPiece(total, pieces, which.first);
  const Range last = EvenPiece(total, pieces, which.first + which.count - 1);
  return {first.first, last.first + last.count - first.first};
}

}  // namespace gr
