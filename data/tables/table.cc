#include "graphrun/data/tables/table.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graphrun/base/files.h"
#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/classes.h"
#include "graphrun/data/input_file.h"
#include "graphrun/data/other_formats.h"
#include "graphrun/data/reserve.h"
#include "graphrun/data/table_cells.h"
#include "graphrun/data/table_origin.h"
#include "graphrun/data/tables/coding.h"
#include "graphrun/data/tables/columns.h"
#include "graphrun/data/tables/decode.h"

namespace gr {
namespace {

std::string ReadText(const std::string& path, const DataOptions& options) {
  InputFile file(path, InputFile::Gzip::kIfMarked);
  return DecodeText(file.ReadRest(options.most_unpacked_bytes));
}

std::string Counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void CheckShape(const Record& row, const TableLayout& layout) {
  const int64_t cells = std::ssize(row.cells);
  if (cells < layout.width || row.filled() > layout.width) {
    const bool too_many = row.filled() > layout.width;
    Fail("row {} has {}, but {} {}; {}", row.line, Counted(too_many ? row.filled() : cells, "cell"),
         layout.names.empty() ? "most rows have" : "the header has", layout.width,
         too_many ? "a cell with the separator in it needs quotes"
                  : "column " + layout.Describe(cells) + " is missing");
  }
  if (!layout.names.empty() &&
      std::equal(layout.names.begin(), layout.names.end(), row.cells.begin())) {
    Fail("row {} repeats the header; remove it", row.line);
  }
}

// Hands over each row of data, with the line of an empty row that comes before it, or 0. Returns
// the number of blank rows.
template <typename Visit>
int64_t VisitDataRows(std::string_view text, const TableLayout& layout, const Visit& visit) {
  // What is made of the cells comes in pieces that are each too small to be checked.
  constexpr size_t kCellsBetweenChecks = 1 << 16;
  constexpr double kMostBytesPerCell = 256;
  size_t unchecked = 0;
  RecordReader reader(text, layout.separator);
  int64_t blank_rows = 0;
  int64_t last_line = layout.heading_lines;
  for (Record row; reader.Next(row);) {
    const bool follows_blank = std::exchange(blank_rows, reader.blank_rows()) < reader.blank_rows();
    if (row.line < layout.first_data_line) continue;
    // An empty line is no row, unless the table has one column and so no separators.
    const int64_t gap =
        layout.width == 1 && follows_blank ? row.line - 1 : reader.last_line_of_empty_cells();
    CheckShape(row, layout);
    unchecked += row.cells.size();
    if (unchecked >= kCellsBetweenChecks) {
      ExpectMemory(static_cast<double>(std::exchange(unchecked, 0)) * kMostBytesPerCell,
                   "more rows");
    }
    visit(row, gap > std::exchange(last_line, row.line) ? gap : 0);
  }
  return reader.blank_rows();
}

// Classes have short names, or come again and again.
bool AreSentences(const std::vector<std::string>& names, int64_t rows) {
  const auto long_ones = std::ranges::count_if(
      names, [](const std::string& name) { return std::ranges::count(name, ' ') >= 2; });
  return 2 * long_ones > std::ssize(names) && 2 * std::ssize(names) > rows;
}

// Turns the picked cells into numbers, row by row.
class TableReader {
 public:
  TableReader(const TableLayout& layout, std::vector<int64_t> columns, const TableOptions& options,
              const std::vector<std::string>* classes, bool listed = false,
              const TableCoder* coder = nullptr)
      : layout_(layout),
        columns_(std::move(columns)),
        mark_(options.decimal_mark),
        coder_(coder != nullptr && coder->changes_values() ? coder : nullptr),
        words_(columns_.size()),
        places_of_words_(columns_.size()) {
    origin_.listed = listed;
    origin_.may_start_with_header = layout.may_start_with_header;
    origin_.doubtful_title = layout.doubtful_title;
    if (layout.doubtful_title > 0) origin_.gaps.emplace(0, layout.doubtful_title);
    for (const int64_t column : columns_) {
      origin_.columns.push_back(layout.Describe(column));
      if (!layout.names.empty()) origin_.names.push_back(layout.names[column]);
    }
    if (classes != nullptr) {
      names_ = *classes;
      known_.emplace(names_);
    }
  }

  void Add(const Record& row, int64_t gap = 0) {
    if (gap > 0) origin_.gaps.emplace(origin_.lines.size(), gap);
    if (origin_.lines.empty())
      holds_names_ = coder_ == nullptr && columns_.size() == 1 && IsName(row.cells[columns_[0]]);
    ReserveMore(origin_.lines, 1, "its rows");
    ReserveMore(values_, columns_.size(), "its values");
    origin_.lines.push_back(row.line);
    for (size_t i = 0; i < columns_.size(); ++i) {
      values_.push_back(coder_ != nullptr ? ValueToCode(row, i)
                        : holds_names_    ? ClassOf(row, columns_[i])
                                          : NumberOf(row, columns_[i]));
    }
  }

  // For each categorical column, what its numbers stand for.
  const std::vector<std::vector<std::string>>& words() const { return words_; }

  Dataset::Array Finish() {
    if (origin_.lines.empty()) Fail("the table has no rows below its header");
    CheckDecimalMarks();
    if (holds_names_ && !known_) {
      SortNames();
      origin_.holds_sentences = AreSentences(names_, std::ssize(origin_.lines));
    }
    const Shape shape = {std::ssize(origin_.lines), std::ssize(columns_)};
    return {.values = TakeValues(shape),
            .classes = shape[1] == 1 ? std::move(names_) : std::vector<std::string>(),
            .table = std::make_shared<TableOrigin>(std::move(origin_))};
  }

 private:
  // The cells that have one decimal mark.
  struct MarkUse {
    // Its place and text, or "".
    std::string first;
    bool all_may_be_thousands = true;
  };

  std::string Place(const Record& row, int64_t column) const {
    return fmt::format("row {}, column {}", row.line, layout_.Describe(column));
  }

  bool IsName(const std::string& cell) const {
    if (!known_) return IsWord(cell);
    return !ParseCell(cell) || std::ranges::any_of(names_, [](const std::string& name) {
      return ParseCell(name).has_value();
    });
  }

  double ValueToCode(const Record& row, size_t place) {
    const int64_t column = columns_[place];
    const std::string& cell = row.cells[column];
    all_are_integers_ = false;
    if (IsMissing(cell) && coder_->MayBeMissing()) {
      if (origin_.lines.size() == 1 && layout_.width > 1 &&
          std::ranges::all_of(row.cells, IsMissing)) {
        Fail("row {} has no value at all, so it seems to hold units or a rule; remove it",
             row.line);
      }
      return NAN;
    }
    if (IsMissing(cell) || !coder_->IsCategorical(place)) return NumberOf(row, column);
    // A code is the same category as 3 and as 3.0, which pandas writes once one is missing.
    const std::optional<CellNumber> code = ParseCell(cell);
    const bool has_zeros_added = code && code->mark != 0 && !code->may_be_thousands &&
                                 code->value == std::trunc(code->value);
    const std::string word = has_zeros_added ? fmt::format("{}", code->value) : Tidied(cell);
    const auto [entry, is_new] = places_of_words_[place].emplace(word, words_[place].size());
    if (is_new) words_[place].push_back(word);
    return static_cast<double>(entry->second);
  }

  double NumberOf(const Record& row, int64_t column) {
    const std::string& cell = row.cells[column];
    const std::optional<CellNumber> number = ParseCell(cell);
    if (!number) {
      const bool below_header = origin_.lines.size() == 1 && layout_.header_line > 0 &&
                                std::ranges::all_of(row.cells, IsWord);
      Fail("{}: {}{}", Place(row, column), WhyNoNumber(cell),
           below_header ? fmt::format("; if that row is the header, say --header {}", row.line)
           : columns_.size() == 1 ? ""
           : IsMissing(cell)      ? "; --fill-missing fills such cells of features"
           : origin_.lines.size() == 1
               ? "; if the column holds categories, name it with --categorical"
               : "");
    }
    if (number->mark != 0) {
      MarkUse& use = number->mark == ',' ? commas_ : points_;
      if (use.first.empty()) use.first = fmt::format("{}: '{}'", Place(row, column), cell);
      use.all_may_be_thousands &= number->may_be_thousands;
    }
    if (number->large_integer) {
      ReserveMore(large_integers_, 1, "its values");
      large_integers_.emplace_back(values_.size(), *number->large_integer);
    } else if (number->value != std::trunc(number->value) ||
               std::abs(number->value) >= kFirstInexact) {
      all_are_integers_ = false;
    }
    return number->value;
  }

  Tensor TakeValues(const Shape& shape) {
    if (large_integers_.empty() || !all_are_integers_) {
      const auto values = std::make_shared<std::vector<double>>(std::move(values_));
      return Tensor::View({kFloat64, shape}, values->data(), values);
    }
    Tensor integers(kInt64, shape);
    auto* cells = integers.data<int64_t>();
    std::ranges::transform(values_, cells, [](double value) {
      return std::abs(value) < kFirstInexact ? static_cast<int64_t>(value) : 0;
    });
    for (const auto& [index, value] : large_integers_) cells[index] = value;
    return integers;
  }

  double ClassOf(const Record& row, int64_t column) {
    const std::string cell = Tidied(row.cells[column]);
    if (known_) {
      try {
        if (cell.empty()) throw InputError(WhyNoNumber(cell));
        return static_cast<double>(known_->NumberOf(cell));
      } catch (const Error&) {
        RethrowAt(Place(row, column), std::current_exception());
      }
    }
    if (names_.empty()) origin_.first_name = cell;
    const auto [entry, is_new] = seen_.emplace(Folded(cell), names_.size());
    if (is_new) {
      if (IsMissing(cell)) Fail("{}: {}", Place(row, column), WhyNoNumber(cell));
      if (ParseCell(cell)) {
        Fail("{}: {}, but row {} holds the number {}; if both are classes, list all with --classes",
             origin_.Place(0, 0), WhyNoNumber(names_[0]), row.line, cell);
      }
      names_.push_back(cell);
    } else if (names_[entry->second] != cell) {
      Fail(
          "{}: '{}' differs only in letter case from '{}' above; --classes lists the classes, and "
          "so says whether they are one or two",
          Place(row, column), cell, names_[entry->second]);
    }
    return static_cast<double>(entry->second);
  }

  // So that the numbers do not depend on the order of the rows.
  void SortNames() {
    std::vector<std::string> sorted;
    std::vector<double> new_numbers(names_.size());
    for (const auto& [folded, number] : seen_) {
      new_numbers[number] = static_cast<double>(sorted.size());
      sorted.push_back(std::move(names_[number]));
    }
    names_ = std::move(sorted);
    for (double& value : values_) value = new_numbers[static_cast<size_t>(value)];
  }

  void CheckDecimalMarks() const {
    const bool commas = !commas_.first.empty();
    const bool points = !points_.first.empty();
    if (mark_) {
      const MarkUse& other = *mark_ == ',' ? points_ : commas_;
      if (other.first.empty()) return;
      Fail("{} is not a number with the decimal mark '{}'", other.first, *mark_);
    }
    if (commas && points) {
      Fail("{} has a comma, but {} has a point; use one decimal mark, and none between thousands",
           commas_.first, points_.first);
    }
    const bool commas_usual = layout_.has_decimal_commas;
    const MarkUse& use = commas ? commas_ : points_;
    const bool doubtful =
        commas ? !commas_usual && layout_.separator != ';' : points && commas_usual;
    if (doubtful && use.all_may_be_thousands) {
      Fail(
          "{} may have a decimal mark or a separator between thousands; remove such separators, "
          "or say --decimal {}",
          use.first, commas ? "comma" : "point");
    }
  }

  const TableLayout& layout_;
  const std::vector<int64_t> columns_;
  const std::optional<char> mark_;
  const TableCoder* coder_;
  std::vector<std::vector<std::string>> words_;
  std::vector<std::map<std::string, size_t>> places_of_words_;
  std::vector<double> values_;
  // Each with its place among the values.
  std::vector<std::pair<size_t, int64_t>> large_integers_;
  bool all_are_integers_ = true;
  TableOrigin origin_;
  MarkUse commas_;
  MarkUse points_;

  bool holds_names_ = false;
  std::vector<std::string> names_;
  std::optional<KnownClasses> known_;
  // Without known classes: each name so far, in lower case, and its place in names_.
  std::map<std::string, size_t> seen_;
};

// A last row that sums up the others would pass for data if its first column were not picked.
void RefuseTotals(const Record& last, const std::vector<int64_t>& columns, std::string_view text,
                  char separator) {
  constexpr std::string_view kWords[] = {"total", "totals", "total:", "grand total", "sum"};
  if (std::ranges::count(kWords, Folded(last.cells[0])) == 0) return;
  if (columns.size() == 1 && columns[0] == 0) return;
  // A word that starts other rows too is a class.
  RecordReader reader(text, separator);
  for (Record row; reader.Next(row) && row.line < last.line;) {
    if (row.cells[0] == last.cells[0]) return;
  }
  Fail("row {} starts with '{}', so it seems to hold totals; remove it", last.line, last.cells[0]);
}

std::string Summary(const TableLayout& layout, int64_t rows, int64_t blank_rows,
                    bool without_index = false) {
  std::string text = Counted(rows, "row") + " of " + Counted(layout.width, "column");
  text +=
      layout.names.empty() ? ", no header" : fmt::format(", header in row {}", layout.header_line);
  std::vector<std::string> passed;
  if (layout.title_rows > 0) passed.push_back(Counted(layout.title_rows, "title row"));
  if (without_index) passed.emplace_back("the unnamed index");
  if (blank_rows > 0) passed.push_back(Counted(blank_rows, "blank row"));
  return passed.empty() ? text : text + "; passed over " + Join(passed, " and ");
}

}  // namespace

bool IsTable(const std::string& path) {
  const std::string ending =
      Extension(Extension(path) == ".gz" ? path.substr(0, path.size() - 3) : path);
  return ending == ".csv" || ending == ".tsv" || ending == ".tab" || ending == ".txt";
}

Dataset::Array ReadTable(const std::string& path, const std::string& columns,
                         const std::string& input, const DataOptions& options) {
  try {
    const std::string text = ReadText(path, options);
    const std::vector<std::string> picks = SplitPicks(columns);
    const auto classes = options.classes.find(input);
    const auto* names = classes == options.classes.end() ? nullptr : &classes->second;
    const auto known = names ? std::make_unique<KnownClasses>(*names) : nullptr;
    const std::vector<std::string> wanted =
        options.columns.contains(input) ? options.columns.at(input) : std::vector<std::string>();
    const TableLayout layout = FindLayout(text, options.tables, picks, wanted, known.get());
    const std::vector<int64_t> picked = OrderColumns(PickColumns(picks, layout), wanted, layout);

    const TableCoder coder(input, layout, picked, options);
    TableReader table(layout, picked, options.tables, coder.changes_values() ? nullptr : names,
                      ListsColumns(picks), &coder);
    Record last;
    const int64_t blank_rows = VisitDataRows(text, layout, [&](Record& row, int64_t gap) {
      table.Add(row, gap);
      std::swap(row, last);
    });
    Dataset::Array array = table.Finish();
    RefuseTotals(last, picked, text, layout.separator);
    array.file = path;
    array.note = Summary(layout, array.values.shape()[0], blank_rows,
                         !ListsColumns(picks) && CountIndexColumns(layout) > 0);
    coder.Code(table.words(), array);
    return array;
  } catch (const std::exception&) {
    RefuseOtherFormat(path);
    RethrowAt(path, std::current_exception());
  }
}

TableColumns ReadEachColumn(const std::string& path, const DataOptions& options) {
  try {
    const std::string text = ReadText(path, options);
    const TableLayout layout = FindLayout(text, options.tables, {}, {}, nullptr);
    TableColumns result;
    std::vector<TableReader> tables;
    ReserveMore(tables, layout.width, "its columns");
    for (int64_t column = 0; column < layout.width; ++column) {
      result.columns.push_back({layout.Describe(column)});
      tables.emplace_back(layout, std::vector{column}, options.tables, nullptr);
    }
    const auto for_each_column = [&](const auto& action) {
      for (int64_t index = 0; index < layout.width; ++index) {
        TableColumns::Column& column = result.columns[index];
        try {
          if (column.problem.empty()) action(tables[index], column);
        } catch (const InputError& error) {
          column.problem = error.what();
        }
      }
    };
    int64_t rows = 0;
    const int64_t blank_rows = VisitDataRows(text, layout, [&](const Record& row, int64_t /*gap*/) {
      for_each_column([&](TableReader& table, auto& /*column*/) { table.Add(row); });
      ++rows;
    });
    for_each_column([](TableReader& table, auto& column) { column.array = table.Finish(); });
    result.summary = Summary(layout, rows, blank_rows);
    return result;
  } catch (const std::exception&) {
    RefuseOtherFormat(path);
    RethrowAt(path, std::current_exception());
  }
}

}  // namespace gr
