// Declares flags as plain data, from which the command line, its completion and the options of the
// bindings all come. Nothing in this folder is part of the public API.
#pragma once

#include <charconv>
#include <cmath>
#include <functional>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "graphrun/base/messages.h"
#include "graphrun/base/text.h"

namespace gr {

enum class Takes : uint8_t { kNothing, kText, kWord, kFile, kFolder };

struct FlagInfo {
  // Such as "--feed" and "--data". None for an argument.
  std::vector<std::string> names;
  // Such as "FILE".
  std::string placeholder;
  std::string help;
  Takes takes = Takes::kNothing;
  // The words to choose from, or the endings of the files; none stands for any file.
  std::vector<std::string> choices;
  bool takes_many = false;
  bool splits_at_commas = false;
  bool counts_from_one = false;
  std::string group;
  const FlagInfo* excludes = nullptr;
  const FlagInfo* needs = nullptr;

  // It has one of these.
  std::function<void(const std::string&)> store;
  std::function<void(bool)> turn;
  std::vector<std::string>* list = nullptr;
};

struct CommandInfo {
  std::string name;
  std::string summary;
  // A list, so that each stays where it is while more are declared.
  std::list<FlagInfo> flags;
  std::string footer;
};

// Plain decimal only: CLI11 by itself would read 010 as 8, and let -1 wrap around.
template <typename T>
T ParseNumber(const std::string& flag, const std::string& text, T least) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc::result_out_of_range) Fail("{}: {} is out of range", flag, text);
  if (error != std::errc() || stop != end || !std::isfinite(value) || value < least) {
    Fail("{}: expected a {}number of at least {}, got '{}'", flag,
         std::is_integral_v<T> ? "whole " : "", least, text);
  }
  return value;
}

// The number of `text` among the words, or else it throws.
size_t FindChoice(const std::string& flag, const std::string& text,
                  const std::vector<std::string>& words);

// A flag that has been declared.
class Flag {
 public:
  explicit Flag(FlagInfo* info) : info_(info) {}

  Flag Excludes(Flag other) const;
  Flag Needs(Flag other) const;
  // For a list: it takes all the words that follow, or splits each at commas.
  Flag TakesMany() const;
  Flag SplitsAtCommas() const;
  // These only tell the shell what to complete. FILE, SRC and DIR in a usage need neither.
  Flag Offers(const std::vector<std::string>& words) const;
  Flag OffersFiles(const std::vector<std::string>& endings = {}) const;

 private:
  FlagInfo* info_;
};

// Each `usage` is such as "--epochs N". The fields must outlive the parsing.
class Flags {
 public:
  explicit Flags(CommandInfo* info) : info_(info) {}

  // The heading for the flags that follow.
  void Group(const std::string& name);
  void Footer(const std::string& text);

  // If it is given more than once, the last counts.
  Flag Value(const std::string& usage, const std::string& help,
             const std::function<void(const std::string&)>& store);
  // `field` is a T, or an optional one.
  template <typename T, typename Field>
  Flag Number(const std::string& usage, Field& field, T least, const std::string& help) {
    const Flag declared =
        Value(usage, help, [&field, flag = NameIn(usage), least](const std::string& text) {
          field = ParseNumber(flag, text, least);
        });
    info_->flags.back().counts_from_one = least == 1;
    return declared;
  }
  // Takes one of the words, and stores the value beside it.
  template <typename T, typename Field>
  Flag Choice(const std::string& usage, Field& field,
              const std::vector<std::pair<std::string, T>>& choices, const std::string& help) {
    std::vector<std::string> words(choices.size());
    for (size_t i = 0; i < words.size(); ++i) words[i] = choices[i].first;
    const auto store = [&field, choices, words, flag = NameIn(usage)](const std::string& text) {
      field = choices[FindChoice(flag, text, words)].second;
    };
    return Value(usage, help, store).Offers(words);
  }
  Flag Text(const std::string& usage, std::string& field, const std::string& help);
  // Takes one value each time it is given.
  Flag List(const std::string& usage, std::vector<std::string>& field, const std::string& help);
  Flag Action(const std::string& flag, const std::string& help, const std::function<void()>& act);
  Flag Switch(const std::string& flag, bool& field, const std::string& help);
  Flag SwitchOff(const std::string& flag, bool& field, const std::string& help);
  Flag Argument(const std::string& name, std::string& field, const std::string& help);

 private:
  static std::string NameIn(const std::string& usage) { return usage.substr(0, usage.find(' ')); }
  Flag Declare(const std::string& usage, const std::string& help, FlagInfo flag);

  CommandInfo* info_;
  std::string group_ = "Options";
};

}  // namespace gr
