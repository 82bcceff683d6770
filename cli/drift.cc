#include "graphrun/cli/drift.h"

#include <algorithm>

#include "graphrun/cli/json_lines.h"
#include "graphrun/cli/output.h"
#include "graphrun/train/options/flags.h"

namespace gr::cli {
namespace {

struct Unit {
  std::string_view name;
  double seconds;
};
constexpr Unit kUnits[] = {{"y", 365 * 86400}, {"d", 86400}, {"h", 3600}, {"min", 60}, {"s", 1}};

double ParseTime(std::string_view text) {
  double number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  std::string_view name = stop == end ? "s" : std::string_view(stop, end);
  while (name.starts_with(' ')) name.remove_prefix(1);
  const auto* unit = std::ranges::find(kUnits, name, &Unit::name);
  if (error != std::errc() || unit == std::end(kUnits) || !std::isfinite(number) || number < 0) {
    Fail("--drift-times: expected a time such as 20s, 5min, 1.5h, 30d or 1y, got '{}'", text);
  }
  return number * unit->seconds;
}

std::vector<double> ParseTimes(std::string_view list) {
  std::vector<double> seconds;
  for (const std::string& time : SplitList(list, ',')) seconds.push_back(ParseTime(time));
  return seconds;
}

// In the largest unit that gives a whole number.
std::string TimeText(double seconds) {
  for (const Unit& unit : kUnits) {
    if (seconds < unit.seconds || std::fmod(seconds, unit.seconds) != 0) continue;
    return fmt::format("{} {}", seconds / unit.seconds, unit.name);
  }
  return fmt::format("{} s", seconds);
}

void PrintDriftTable(const std::vector<DriftPoint>& points) {
  const auto programmings = static_cast<int64_t>(points[0].runs.size());
  std::vector<std::string> names = LossFirst(points[0].runs[0]);
  std::erase(names, "num_samples_in_batch");
  TextTable rows = {{"time"}};
  rows[0].insert(rows[0].end(), names.begin(), names.end());
  for (const DriftPoint& point : points) {
    std::vector<std::string>& row = rows.emplace_back(1, TimeText(point.seconds));
    for (const std::string& name : names) {
      const Spread& spread = point.spreads.at(name);
      row.push_back(fmt::format("{:.4f}", spread.mean));
      if (programmings > 1) row.back() += fmt::format(" +/- {:.4f}", spread.stddev);
    }
  }
  Print("after {}{}:", Count(programmings, "programming"),
        programmings > 1 ? ", mean +/- standard deviation" : "");
  PrintTable(rows);
}

}  // namespace

void AddDriftFlags(Flags& flags, DriftFlags& drift) {
  flags.Group("Analog layers");
  const Flag wanted = flags.Switch(
      "--drift", drift.wanted, "Evaluate on phase-change memory, at times after its programming");
  flags
      .Value("--drift-times LIST", "Those times (default 1s,1min,1h,1d,30d,1y)",
             [&drift](const std::string& list) { drift.options.seconds = ParseTimes(list); })
      .Needs(wanted);
  flags
      .Number("--programmings N", drift.options.programmings, 1,
              "How many programmings to average over (default 5)")
      .Needs(wanted);
}

void PrintDrift(Session& session, const Dataset& data, const DriftOptions& options, bool json) {
  const std::vector<DriftPoint> points = EvaluateDrift(session, data, options);
  if (!json) return PrintDriftTable(points);
  for (const DriftPoint& point : points) PrintLine(DriftLine(point));
}

}  // namespace gr::cli
