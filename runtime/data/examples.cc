#include "graphrun/runtime/data/examples.h"

#include <algorithm>

#include "graphrun/graph/messages.h"

namespace gr {
namespace {

bool HasRows(const Shape& input) { return !input.empty() && input[0] == kBatch; }

std::string Describe(const std::string& name, const Dataset::Array& array) {
  return fmt::format("'{}'{}{}", name, array.file.empty() ? "" : " in ", array.file);
}

template <typename Map>
std::vector<std::string> KeysOf(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

[[noreturn]] void RefuseMissing(const Dataset& data, const std::string& input,
                                const TensorType& type) {
  std::vector<std::string> present;
  for (const auto& [name, array] : data.arrays()) present.push_back(Describe(name, array));
  Fail("no data for the input '{}', of type {}{}{}", input, ToString(type),
       present.empty() ? "" : "; there is only ", Join(present));
}

// Whether both shapes hold the same elements in an order that cannot be mistaken: they differ in
// axes of size 1 only, or one of them is flat. Channels first and channels last do not qualify.
bool SameLayout(Shape a, Shape b) {
  if (!b.is_static() || a.elements() != b.elements()) return false;
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b || a.rank() == 1 || b.rank() == 1;
}

Tensor FitShape(const Tensor& values, const Shape& input) {
  const Shape& given = values.shape();
  if (Compatible(given, input)) return values;
  if (!HasRows(input) && SameLayout(given, input)) return values.Reshaped(input);
  if (HasRows(input) && !given.empty()) {
    const auto row = [](const Shape& all) { return Shape(Ints(all.begin() + 1, all.end())); };
    Shape wanted = input;
    wanted[0] = given[0];
    if (SameLayout(row(given), row(input))) return values.Reshaped(wanted);
  }
  Fail("it has the shape {}, but the input expects {}", ToString(given), ToString(input));
}

Tensor Fit(const std::string& name, const Dataset::Array& array, const TensorType& input) {
  try {
    Tensor values = FitShape(array.values, input.shape);
    const bool stays_bytes =
        HasRows(input.shape) && values.dtype() == kUInt8 && input.dtype != kBool;
    return stays_bytes ? values : values.ConvertedTo(input.dtype);
  } catch (const Error&) {
    RethrowAt("array " + Describe(name, array), std::current_exception());
  }
}

}  // namespace

Feeds Examples::Slice(int64_t first, int64_t count) const {
  Feeds feeds = whole;
  for (const Column& column : columns) {
    feeds.emplace_back(column.input, column.values.Rows(first, count));
  }
  return feeds;
}

int64_t Examples::CountBatches(int64_t batch) const {
  return columns.empty() ? 1 : rows / batch + (rows % batch != 0 ? 1 : 0);
}

Examples MatchInputs(const Dataset& data, const std::map<std::string, TensorType>& inputs,
                     const std::vector<std::string>& needed) {
  for (const auto& [name, array] : data.arrays()) {
    if (inputs.contains(name) || array.may_be_unused) continue;
    const std::string nearest = Suggestion(name, KeysOf(inputs));
    Fail("array {}: the graph has no such input{}", Describe(name, array),
         nearest.empty() && !inputs.empty() ? "; it has " + Join(KeysOf(inputs)) : nearest);
  }
  for (const std::string& name : needed) {
    if (!data.arrays().contains(name)) RefuseMissing(data, name, inputs.at(name));
  }

  Examples examples;
  std::string first_column;
  for (const auto& [name, array] : data.arrays()) {
    const auto input = inputs.find(name);
    if (input == inputs.end()) continue;
    Tensor values = Fit(name, array, input->second);
    if (!HasRows(input->second.shape)) {
      examples.whole.emplace_back(name, std::move(values));
      continue;
    }
    const int64_t rows = values.shape()[0];
    if (examples.columns.empty()) {
      examples.rows = rows;
      first_column = Describe(name, array);
    } else if (rows != examples.rows) {
      Fail("expected the same number of rows in every array, but {} has {} and {} has {}",
           first_column, examples.rows, Describe(name, array), rows);
    }
    examples.columns.push_back({name, std::move(values), input->second.dtype});
  }
  return examples;
}

}  // namespace gr
