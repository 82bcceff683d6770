// Lets values stand for themselves in one specialisation, and for others in the next. Not part of
// the public API.
#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace gr {

// Equal values get one symbol. New values fit the symbols if they are equal, and differ, exactly
// where the first ones did.
template <typename Value, typename Hash = std::hash<Value>>
class Symbols {
 public:
  // These take the first values.
  int Add(const Value& value) {
    const auto [entry, is_new] = numbers_.try_emplace(value, static_cast<int>(symbols_.size()));
    if (is_new) symbols_.push_back({value, Hash()(value)});
    return entry->second;
  }
  std::optional<int> Find(const Value& value) const {
    const auto entry = numbers_.find(value);
    return entry == numbers_.end() ? std::nullopt : std::optional(entry->second);
  }
  // A pinned symbol keeps its first value.
  void Pin(const Value& value) { symbols_[Add(value)].pinned = true; }

  bool is_pinned(int symbol) const { return symbols_[symbol].pinned; }
  const Value& operator[](int symbol) const { return symbols_[symbol].value; }

  // To try new values: Forget(), Fit() each, and ask AreDistinct().
  void Forget() {
    for (Symbol& symbol : symbols_) symbol.known = symbol.pinned;
  }

  bool Fit(int number, const Value& value) {
    Symbol& symbol = symbols_[number];
    if (symbol.known) return symbol.value == value;
    symbol = {.value = value, .hash = Hash()(value), .known = true};
    return true;
  }

  bool AreDistinct() const {
    std::vector<std::pair<size_t, const Value*>> sorted;
    sorted.reserve(symbols_.size());
    for (const Symbol& symbol : symbols_) sorted.emplace_back(symbol.hash, &symbol.value);
    std::ranges::sort(sorted);
    for (auto a = sorted.begin(); a != sorted.end(); ++a) {
      for (auto b = std::next(a); b != sorted.end() && b->first == a->first; ++b) {
        if (*a->second == *b->second) return false;
      }
    }
    return true;
  }

 private:
  struct Symbol {
    Value value;
    size_t hash = 0;
    bool pinned = false;
    bool known = true;
  };

  std::unordered_map<Value, int, Hash> numbers_;
  std::vector<Symbol> symbols_;
};

}  // namespace gr
