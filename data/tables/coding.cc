#include "graphrun/data/tables/coding.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/base/text.h"
#include "graphrun/data/classes.h"
#include "graphrun/data/shuffle.h"
#include "graphrun/data/table_origin.h"

namespace gr {
namespace {

// The deviation is the population's, of the filled column, and 1 if that is constant.
void FitNumbers(const std::vector<double>& present, int64_t rows, bool standardizes,
                ColumnCoding& coding) {
  const auto [least, most] = std::ranges::minmax(present);
  const double mean = least == most ? least
                                    : std::accumulate(present.begin(), present.end(), 0.0) /
                                          static_cast<double>(present.size());
  if (coding.fill) coding.fill = mean;
  if (!standardizes) return;
  double squares = 0;
  for (const double value : present) squares += (value - mean) * (value - mean);
  coding.mean = mean;
  if (squares > 0) coding.deviation = std::sqrt(squares / static_cast<double>(rows));
}

// For each word its category, or -1.
std::vector<int64_t> CategoriesOf(const std::vector<std::string>& words,
                                  const ColumnCoding& coding) {
  std::map<std::string, int64_t> known;
  for (const std::string& name : coding.categories) known.emplace(Folded(name), known.size());
  std::vector<int64_t> places;
  for (const std::string& word : words) {
    const auto found = known.find(Folded(word));
    places.push_back(found == known.end() ? -1 : found->second);
  }
  return places;
}

}  // namespace

TableCoder::TableCoder(const std::string& input, const TableLayout& layout,
                       const std::vector<int64_t>& picked, const DataOptions& options)
    : options_(options),
      fills_(std::ranges::count(options.tables.fill_missing, input) > 0),
      standardizes_(std::ranges::count(options.tables.standardize, input) > 0) {
  std::vector<std::string> names;
  for (const int64_t column : picked) {
    if (!layout.names.empty()) names.push_back(layout.names[column]);
    const size_t before = named_.size();
    std::ranges::copy_if(options.tables.categorical, std::back_inserter(named_),
                         [&](const std::string& name) {
                           return name == std::to_string(column + 1) ||
                                  (!names.empty() && Folded(name) == Folded(names.back()));
                         });
    categorical_.push_back(named_.size() > before);
  }
  if (input == "labels" && changes_values()) {
    Fail(
        "the labels are taken as they stand, so that predictions need no decoding; a column of "
        "classes needs no flag");
  }
  const auto found = options.codings.find(input);
  if (found != options.codings.end() && found->second.size() == picked.size()) {
    const ColumnCodings& known = found->second;
    const auto own = options.columns.find(input);
    bool serves = names.empty() || own == options.columns.end() ||
                  std::ranges::equal(names, own->second, {}, Folded, Folded);
    serves &= (!fills_ || std::ranges::any_of(known, &ColumnCoding::fills)) &&
              (!standardizes_ || std::ranges::any_of(known, &ColumnCoding::standardizes));
    for (size_t i = 0; i < picked.size(); ++i)
      serves &= !categorical_[i] || known[i].is_categorical();
    if (serves || !options.fitting.allowed) known_ = &known;
  }
  if (known_ != nullptr) {
    fills_ = std::ranges::any_of(*known_, &ColumnCoding::fills);
    std::transform(known_->begin(), known_->end(), categorical_.begin(),
                   std::mem_fn(&ColumnCoding::is_categorical));
  } else if (changes_values() && !options.fitting.allowed) {
    Fail(
        "--categorical, --fill-missing and --standardize are fitted in training, but the model was "
        "not trained with them on these columns");
  }
}

bool TableCoder::changes_values() const {
  return known_ != nullptr || fills_ || standardizes_ ||
         std::count(categorical_.begin(), categorical_.end(), true) > 0;
}

ColumnCodings TableCoder::Fit(const std::vector<std::vector<std::string>>& words,
                              const Dataset::Array& array) const {
  const int64_t width = std::ssize(categorical_);
  const std::vector<int64_t> rows = RowsOfPart(
      array.values.shape()[0], {options_.fitting.held_out_fraction, options_.fitting.seed});
  ColumnCodings codings(width);
  for (int64_t column = 0; column < width; ++column) {
    std::vector<double> present;
    for (const int64_t row : rows) {
      const double value = array.values.data<double>()[row * width + column];
      if (!std::isnan(value)) present.push_back(value);
    }
    if (present.empty())
      Fail("column {} has no value in any training row", array.table->columns[column]);
    ColumnCoding& coding = codings[column];
    if (fills_) coding.fill = 0;
    if (!categorical_[column]) {
      FitNumbers(present, std::ssize(rows), standardizes_, coding);
      if (!std::isfinite(coding.fill.value_or(0) + coding.mean + coding.deviation))
        Fail("column {} has too large numbers", array.table->columns[column]);
      continue;
    }
    std::map<std::string, std::string> sorted;
    // Those of held-out rows too, so that the model's width does not depend on the seed.
    for (const std::string& word : words[column]) sorted.emplace(Folded(word), word);
    for (const auto& [folded, word] : sorted) coding.categories.push_back(word);
  }
  return codings;
}

void TableCoder::Code(const std::vector<std::vector<std::string>>& words,
                      Dataset::Array& array) const {
  if (!changes_values()) return;
  array.values = AsFloat64(array.values);
  TableOrigin origin = *array.table;
  origin.codings = known_ != nullptr ? *known_ : Fit(words, array);
  origin.categorical = named_;
  origin.columns.clear();
  for (size_t column = 0; column < origin.codings.size(); ++column) {
    const std::string& name = array.table->columns[column];
    if (!categorical_[column]) origin.columns.push_back(name);
    for (const std::string& category : origin.codings[column].categories)
      origin.columns.push_back(fmt::format("{} = {}", name, category));
  }
  const int64_t rows = array.values.shape()[0];
  const int64_t width = std::ssize(origin.columns);
  ExpectMemory(static_cast<double>(rows) * static_cast<double>(width) * sizeof(double),
               fmt::format("its {} features", width));
  Tensor coded(kFloat64, {rows, width});
  auto* to = coded.data<double>();
  std::fill_n(to, coded.elements(), 0.0);
  array.note += "; " + Describe(origin.codings) + (known_ != nullptr ? ", as in training" : "");
  for (size_t column = 0; column < origin.codings.size(); ++column) {
    const ColumnCoding& coding = origin.codings[column];
    const std::vector<int64_t> places = CategoriesOf(words[column], coding);
    for (int64_t row = 0; row < rows; ++row) {
      const double value = array.values.data<double>()[row * origin.codings.size() + column];
      if (!categorical_[column]) {
        to[row * width] =
            ((std::isnan(value) ? coding.fill.value_or(coding.mean) : value) - coding.mean) /
            coding.deviation;
      } else if (const int64_t place = std::isnan(value) ? -1 : places[static_cast<size_t>(value)];
                 place >= 0) {
        to[row * width + place] = 1;
      }
    }
    if (const auto unknown = std::ranges::find(places, -1); unknown != places.end()) {
      array.note +=
          fmt::format("; warning: '{}' in column {} was not in the training table, and gets zeros",
                      words[column][unknown - places.begin()], array.table->columns[column]);
    }
    to += std::max<size_t>(coding.categories.size(), 1);
  }
  array.values = coded;
  array.table = std::make_shared<TableOrigin>(std::move(origin));
}

}  // namespace gr
