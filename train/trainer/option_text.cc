#include "graphrun/train/trainer/option_text.h"

#include <algorithm>
#include <map>

#include "graphrun/base/float_mode.h"

namespace gr {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

// Up to the first blank outside quotes. Within them, a quote that is doubled stands for itself.
std::string TakeOptionValue(std::string_view& text, const std::string& name) {
  std::string value;
  const char quote = text[0] == '"' || text[0] == '\'' ? text[0] : '\0';
  if (quote == '\0') {
    value = text.substr(0, text.find_first_of(kBlanks));
    text.remove_prefix(value.size());
    return value;
  }
  for (bool doubled = false; text.starts_with(quote); doubled = true) {
    const size_t end = text.find(quote, 1);
    if (end == std::string_view::npos) Fail("option {}: its quote {} is never closed", name, quote);
    value += text.substr(doubled ? 0 : 1, doubled ? end : end - 1);
    text.remove_prefix(end + 1);
  }
  if (!text.empty() && kBlanks.find(text[0]) == std::string_view::npos) {
    Fail("option {}: expected a space after its closing quote", name);
  }
  return value;
}

using OptionValues = std::map<std::string, std::vector<std::string>>;

OptionValues SplitOptions(std::string_view text) {
  OptionValues values;
  while (text.find_first_not_of(kBlanks) != std::string_view::npos) {
    text.remove_prefix(text.find_first_not_of(kBlanks));
    const std::string_view word = text.substr(0, text.find_first_of(kBlanks));
    const size_t equals = word.find('=');
    if (equals == std::string_view::npos || equals + 1 == word.size()) {
      Fail("expected an option as name=value, got '{}'; put a value with spaces in quotes", word);
    }
    std::string name(word.substr(0, equals));
    std::ranges::replace(name, '_', '-');
    text.remove_prefix(equals + 1);
    values[name].push_back(TakeOptionValue(text, name));
  }
  return values;
}

bool IsNegated(const FlagInfo& flag) { return flag.names[0].starts_with("--no-"); }

// So --no-shuffle is shuffle=0.
std::string OptionName(const FlagInfo& flag) {
  return flag.names[0].substr(IsNegated(flag) ? 5 : 2);
}

void StoreOption(const FlagInfo& flag, const std::vector<std::string>& values, bool negated) {
  if (flag.list != nullptr) {
    *flag.list = flag.splits_at_commas ? SplitList(Join(values, ","), ',') : values;
  } else if (values.size() > 1) {
    Fail("option {} is given twice", OptionName(flag));
  } else if (flag.turn) {
    flag.turn((FindChoice(flag.names[0], values[0], {"0", "1"}) == 1) != negated);
  } else if (!flag.counts_from_one || values[0] != "0") {
    flag.store(values[0]);
  }
}

void ReadOptions(const std::string& text, const CommandInfo& table) {
  const DefaultFloatMode float_mode;
  std::map<const FlagInfo*, std::string> given;
  for (const auto& [name, values] : SplitOptions(text)) {
    const std::string spelled = "--" + name;
    const auto flag = std::ranges::find_if(table.flags, [&](const FlagInfo& one) {
      return one.names[0] == spelled || "--" + OptionName(one) == spelled;
    });
    if (flag == table.flags.end()) {
      std::vector<std::string> known;
      for (const FlagInfo& one : table.flags) known.push_back(OptionName(one));
      const std::string nearest = Suggestion(name, known);
      Fail("there is no option '{}'{}", name,
           nearest.empty() ? "; the options are " + Join(known) : nearest);
    }
    StoreOption(*flag, values, flag->names[0] != spelled);
    given[&*flag] = name;
  }
  for (const auto& [flag, name] : given) {
    if (given.contains(flag->excludes))
      Fail("option {} excludes {}", name, OptionName(*flag->excludes));
    if (flag->needs != nullptr && !given.contains(flag->needs)) {
      Fail("option {} needs {}", name, OptionName(*flag->needs));
    }
  }
}

}  // namespace

void ReadOptionsToOpen(const std::string& text, TrainerSettings& settings) {
  CommandInfo table;
  Flags flags(&table);
  for (const auto add : {AddLayout, AddHead, AddTraining, AddRecipe, AddStart, AddDataAndStop,
                         AddRunDirFlags, AddPlacer, AddEngine}) {
    add(flags, settings);
  }
  flags.Number<int64_t>("--reservoir ROWS", settings.reservoir, 1, "What each rank remembers");
  const Flag alone = flags.Switch("--alone", settings.session.trains_alone, "Ignore the launcher");
  flags.Switch("--join", settings.join, "Join the launcher's job over TCP").Excludes(alone);
  flags.Number("--timeout SECONDS", settings.timeout_seconds, 0.1, "How long a rank may be late");
  ReadOptions(text, table);
}

void ReadOptionsOfData(const std::string& text, TrainerSettings& settings) {
  CommandInfo table;
  Flags flags(&table);
  TrainerSettings before = settings;
  settings.batch = settings.batch_per_tower = 0;
  settings.epochs = settings.steps = std::nullopt;
  for (const auto add : {AddDataAndStop, AddRecipe}) add(flags, settings);
  table.flags.remove_if([](const FlagInfo& flag) { return flag.names[0] == "--lr"; });
  ReadOptions(text, table);
  // Of two ways to say one thing, the call's replaces the other too.
  if (settings.batch == 0 && settings.batch_per_tower == 0) {
    std::tie(settings.batch, settings.batch_per_tower) =
        std::tie(before.batch, before.batch_per_tower);
  }
  if (!settings.epochs && !settings.steps) {
    std::tie(settings.epochs, settings.steps) = std::tie(before.epochs, before.steps);
  }
}

}  // namespace gr
