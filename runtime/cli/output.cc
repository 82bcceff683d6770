#include "graphrun/runtime/cli/output.h"

#include <algorithm>
#include <iostream>

namespace gr::cli {
namespace {

class Discard final : public std::streambuf {
  int overflow(int c) override { return traits_type::not_eof(c); }
};

bool muted = false;

}  // namespace

void Mute() {
  // Never destroyed, as std::cout is flushed after all else.
  static auto* const discard = new Discard;
  std::cout.rdbuf(discard);
  muted = true;
}

void PrintLine(const std::string& line) { std::cout << line + '\n' << std::flush; }

void NoteLine(const std::string& line) {
  if (!muted) std::cerr << line + '\n';
}

void PrintError(const std::string& message) { std::cerr << "graphrun: " + message + '\n'; }

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  // One very long name should not push all the other rows aside.
  constexpr size_t kWidestColumn = 60;
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t k = 0; k < row.size(); ++k) {
      widths[k] = std::max(widths[k], std::min(row[k].size(), kWidestColumn));
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t k = 0; k < row.size(); ++k) line += fmt::format("  {:{}}", row[k], widths[k]);
    PrintLine(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string Count(int64_t number, const std::string& noun, const std::string& plural_ending) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return fmt::format("{} {}{}", digits, noun, number == 1 ? "" : plural_ending);
}

}  // namespace gr::cli
