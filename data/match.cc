// Matches the arrays of a data set with a graph's inputs.
#include <algorithm>
#include <cmath>

#include "graphrun/base/files.h"
#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/ragged.h"
#include "graphrun/data/shuffle.h"
#include "graphrun/data/table_origin.h"
#include "graphrun/data/table_row_checks.h"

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

// Whether both shapes hold the same elements in an order that cannot be mistaken: they differ in
// axes of size 1 only, or one of them is flat. Channels first and channels last do not qualify.
bool SameLayout(Shape a, Shape b) {
  if (!b.is_static() || a.elements() != b.elements()) return false;
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b || a.rank() == 1 || b.rank() == 1;
}

Shape FitShape(const Shape& given, const Shape& input, const TableOrigin* table) {
  if (Compatible(given, input)) return given;
  if (!HasRows(input) && SameLayout(given, input)) return input;
  if (HasRows(input) && !given.empty()) {
    const auto row = [](const Shape& all) { return Shape(Ints(all.begin() + 1, all.end())); };
    if (SameLayout(row(given), row(input))) return WithRows(input, given[0]);
  }
  std::string advice;
  if (table != nullptr) {
    advice = fmt::format("; the columns taken are {}; pick others as INPUT=FILE:COLUMNS",
                         table->ListColumns());
  }
  Fail("it has the shape {}, but the input expects {}{}", ToString(given), ToString(input), advice);
}

// For an input without rows, the values are in memory and have its type.
Examples::Column Fit(const std::string& name, const Dataset::Array& array,
                     const TensorType& input) {
  Examples::Column column{name, array.values, input.dtype, array.source,
                          "array " + Describe(name, array)};
  try {
    if (column.source) {
      if (auto settled = column.source->For(input)) column.source = std::move(settled);
      const TensorType type = column.source->type();
      const Shape shape = FitShape(type.shape, input.shape, nullptr);
      if (HasRows(input.shape)) {
        column.values = Tensor(input.dtype, WithRows(shape, 0));
        return column;
      }
      column.values = ReadRows(*column.source, 0, type.shape[0]);
    }
    if (array.table) array.table->CheckWords(input);
    Tensor values =
        column.values.Reshaped(FitShape(column.values.shape(), input.shape, array.table.get()));
    if (array.table) values = array.table->ValuesFor(values, input.dtype);
    const bool stays_bytes =
        HasRows(input.shape) && values.dtype() == kUInt8 && input.dtype != kBool;
    column.values = stays_bytes ? values : values.ConvertedTo(input.dtype);
    return column;
  } catch (const Error&) {
    RethrowAt(column.place, std::current_exception());
  }
}

// A file of a few bytes may claim any number of empty rows, and each would be shuffled and run.
void ExpectRowsBackedByValues(const Examples& examples, const std::string& first_column) {
  constexpr int64_t kMostEmptyRows = 1 << 24;
  const auto is_empty = [](const Examples::Column& column) {
    return RowElements(column.values.shape()) == 0;
  };
  if (examples.rows > kMostEmptyRows && std::ranges::all_of(examples.columns, is_empty)) {
    Fail("array {} has {} rows without any values; the limit is {}", first_column, examples.rows,
         kMostEmptyRows);
  }
}

void Choose(const Dataset::Part& part, Examples& examples) {
  std::vector<int64_t> rows = RowsOfPart(examples.rows, part);
  for (int64_t& row : rows) row = examples.RowOf(row);
  examples.rows = std::ssize(rows);
  auto [rest, held_out] = examples.used.HoldOut(part.fraction, part.seed);
  examples.used = std::move(part.held_out ? held_out : rest);
  examples.chosen = std::make_shared<const std::vector<int64_t>>(std::move(rows));
}

}  // namespace

std::string InputFor(const std::string& name, const Dataset& data,
                     const std::map<std::string, TensorType>& inputs) {
  const Dataset::Array& array = data.arrays().at(name);
  if (name != "images" || !array.may_be_unused || inputs.contains(name)) return name;
  std::vector<std::string> candidates;
  for (const auto& [input, type] : inputs) {
    if (!data.arrays().contains(input) && type.shape.rank() > 2) candidates.push_back(input);
  }
  return candidates.size() == 1 && !TypeOf(array).shape.is_static() ? candidates[0] : name;
}

void RefuseMissing(const Dataset& data, const std::string& input, const TensorType& type) {
  std::vector<std::string> present;
  for (const auto& [name, array] : data.arrays()) present.push_back(Describe(name, array));
  const auto is_in_npz = [](const auto& entry) { return Extension(entry.second.file) == ".npz"; };
  Fail(
      "no data for the input '{}', of type {}{}{}{}", input, ToString(type),
      present.empty() ? "" : "; there is only ", Join(present),
      std::ranges::any_of(data.arrays(), is_in_npz) ? "; pick one as " + input + "=FILE:NAME" : "");
}

Examples MatchInputs(const Dataset& data, const std::map<std::string, TensorType>& inputs,
                     const std::vector<std::string>& needed) {
  const DefaultFloatMode float_mode;
  std::map<std::string, Dataset::Array> arrays;
  for (const auto& [name, array] : data.arrays()) arrays[InputFor(name, data, inputs)] = array;
  Examples examples;
  std::map<std::string, Examples::Column> ragged;
  for (const auto& [name, type] : inputs) {
    if (!IsRagged(name, data, inputs)) continue;
    for (Examples::Column& column : RaggedColumns(name, data, inputs, Fit))
      ragged[column.input] = std::move(column);
    for (const char* ending : {"", "_offsets", "_padding"}) {
      if (auto part = arrays.extract(name + ending))
        examples.used.Add(part.key(), std::move(part.mapped()));
    }
  }
  for (const auto& [name, array] : arrays) {
    if (inputs.contains(name) || array.may_be_unused) continue;
    const std::string nearest = Suggestion(name, KeysOf(inputs));
    Fail("array {}: the graph has no such input{}", Describe(name, array),
         nearest.empty() && !inputs.empty() ? "; it has " + Join(KeysOf(inputs)) : nearest);
  }
  for (const std::string& name : needed) {
    if (!arrays.contains(name) && !ragged.contains(name))
      RefuseMissing(data, name, inputs.at(name));
  }

  Dataset by_rows;
  for (const auto& [name, array] : arrays) {
    const auto input = inputs.find(name);
    if (input == inputs.end() || TypeOf(array).shape.empty()) continue;
    if (HasRows(input->second.shape)) by_rows.Add(name, array);
  }
  ExpectRowsInStep(by_rows);

  std::string first_column;
  const auto add = [&](Examples::Column column) {
    const int64_t rows = column.ragged   ? std::ssize(column.ragged->offsets) - 1
                         : column.source ? column.source->type().shape[0]
                                         : column.values.shape()[0];
    const std::string name = column.place.substr(column.place.find(' ') + 1);
    if (examples.columns.empty()) {
      examples.rows = rows;
      first_column = name;
    } else if (rows != examples.rows) {
      Fail("expected the same number of rows in every array, but {} has {} and {} has {}",
           first_column, examples.rows, name, rows);
    }
    examples.columns.push_back(std::move(column));
  };
  for (auto& [name, column] : ragged) add(std::move(column));
  for (auto& [name, array] : arrays) {
    const auto input = inputs.find(name);
    if (input == inputs.end()) continue;
    Examples::Column column = Fit(name, array, input->second);
    array.source = column.source;
    examples.used.Add(name, array);
    if (!HasRows(input->second.shape)) {
      examples.whole.emplace_back(name, std::move(column.values));
      continue;
    }
    add(std::move(column));
  }
  ExpectRowsBackedByValues(examples, first_column);
  for (const Dataset::Part& part : data.parts()) Choose(part, examples);
  return examples;
}

}  // namespace gr
