#include "graphrun/train/options/flags.h"

#include <algorithm>

namespace gr {

size_t FindChoice(const std::string& flag, const std::string& text,
                  const std::vector<std::string>& words) {
  const auto found = std::find(words.begin(), words.end(), text);
  if (found != words.end()) return found - words.begin();
  Fail("{}: expected {} or {}, got '{}'{}", flag, Join({words.begin(), words.end() - 1}),
       words.back(), text, Suggestion(text, words));
}

Flag Flag::Excludes(Flag other) const {
  info_->excludes = other.info_;
  return *this;
}

Flag Flag::Needs(Flag other) const {
  info_->needs = other.info_;
  return *this;
}

Flag Flag::SplitsAtCommas() const {
  info_->splits_at_commas = true;
  return *this;
}

Flag Flag::TakesMany() const {
  info_->takes_many = true;
  return *this;
}

Flag Flag::Offers(const std::vector<std::string>& words) const {
  info_->takes = Takes::kWord;
  info_->choices = words;
  return *this;
}

Flag Flag::OffersFiles(const std::vector<std::string>& endings) const {
  info_->takes = Takes::kFile;
  info_->choices = endings;
  return *this;
}

Flag Flags::Declare(const std::string& usage, const std::string& help, FlagInfo flag) {
  if (usage.starts_with("--")) flag.names = SplitList(NameIn(usage), ',');
  flag.help = help;
  flag.group = group_;
  if (!flag.turn) {
    flag.placeholder = usage.substr(usage.find(' ') + 1);
    const bool is_file = flag.placeholder == "FILE" || flag.placeholder.starts_with("SRC");
    flag.takes = is_file ? Takes::kFile : flag.placeholder == "DIR" ? Takes::kFolder : Takes::kText;
  }
  return Flag(&info_->flags.emplace_back(std::move(flag)));
}

void Flags::Group(const std::string& name) { group_ = name; }
void Flags::Footer(const std::string& text) { info_->footer = text; }

Flag Flags::Value(const std::string& usage, const std::string& help,
                  const std::function<void(const std::string&)>& store) {
  return Declare(usage, help, {.store = store});
}

Flag Flags::Text(const std::string& usage, std::string& field, const std::string& help) {
  return Value(usage, help, [&field, usage](const std::string& text) {
    if (text.empty()) Fail("{} is empty", usage);
    field = text;
  });
}

Flag Flags::List(const std::string& usage, std::vector<std::string>& field,
                 const std::string& help) {
  return Declare(usage, help, {.list = &field});
}

Flag Flags::Action(const std::string& flag, const std::string& help,
                   const std::function<void()>& act) {
  return Declare(flag, help, {.turn = [act](bool on) {
                   if (on) act();
                 }});
}

Flag Flags::Switch(const std::string& flag, bool& field, const std::string& help) {
  return Declare(flag, help, {.turn = [&field](bool on) { field = on; }});
}

Flag Flags::SwitchOff(const std::string& flag, bool& field, const std::string& help) {
  return Declare(flag, help, {.turn = [&field](bool on) { field = !on; }});
}

Flag Flags::Argument(const std::string& name, std::string& field, const std::string& help) {
  return Value(name, help, [&field](const std::string& text) { field = text; });
}

}  // namespace gr
