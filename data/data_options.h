// How OpenData() reads tables, images and large arrays. docs/data.md explains each setting.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/base/limits.h"

#pragma GCC visibility push(default)
namespace gr {

// For each input whose values are classes, their names in order.
using ClassNames = std::map<std::string, std::vector<std::string>>;

// For each input that comes from a table, the names of its columns in order.
using ColumnNames = std::map<std::string, std::vector<std::string>>;

// How a column of a table becomes features.
struct ColumnCoding {
  // If there are any, it gives one feature for each: 1 for its own, and else 0.
  std::vector<std::string> categories;
  // What stands for a missing number. Without it, a missing cell is an error.
  std::optional<double> fill;
  double mean = 0;
  double deviation = 1;

  bool is_categorical() const { return !categories.empty(); }
  bool fills() const { return fill.has_value(); }
  bool standardizes() const { return mean != 0 || deviation != 1; }
};
using ColumnCodings = std::vector<ColumnCoding>;

// What is not set is worked out from the file.
struct TableOptions {
  // A space stands for any run of blanks.
  std::optional<char> separator;
  // The row that names the columns, counted from 1, or 0 if there is none.
  std::optional<int64_t> header_row;
  // '.' or ','.
  std::optional<char> decimal_mark;

  // Columns, by name or by number from 1, that hold categories.
  std::vector<std::string> categorical;
  // Inputs whose missing numbers become their column's mean, and missing categories zeros.
  std::vector<std::string> fill_missing;
  // Inputs whose columns of numbers get the mean 0 and the deviation 1.
  std::vector<std::string> standardize;
};

struct ImageOptions {
  // For an input that leaves them open. Zero means the first image's.
  int64_t height = 0;
  int64_t width = 0;
  // For an input whose shape fits both.
  std::optional<bool> channels_first;
  // If not 0, the shorter side is scaled to this, and the input's size is cut from the middle.
  // Otherwise the whole image is stretched to the input's size.
  int64_t resize = 0;

  // With either, a pixel p of 0 to 255 becomes (p / 255 - mean) / deviation. Each has one number,
  // or one per channel.
  std::vector<double> mean;
  std::vector<double> deviation;

  // In training only: adds a black border this wide, and cuts at a random place.
  std::optional<int64_t> crop;
  // In training only: mirrors half of the images, left to right.
  bool flip = false;

  bool operator==(const ImageOptions&) const = default;
};

struct DataOptions {
  // By default an input's classes are the names that its own source holds, sorted. Set this to
  // number other data as the training data was numbered.
  ClassNames classes;
  TableOptions tables;
  ImageOptions images;

  // A larger array stays in its file, unless it is compressed.
  int64_t most_bytes_in_memory = int64_t{64} << 20;
  // A compressed array, or the text of a table, is refused beyond this size.
  int64_t most_unpacked_bytes = kDefaultMaxUnpackedBytes;
  // An image is refused beyond this size.
  int64_t most_pixels = kDefaultMaxPixels;

  // If all of an input's are among the columns that its source picks, it gets just those, in this
  // order.
  ColumnNames columns;
  // By input, those that a model was trained with. Others are fitted, on the rows that
  // Dataset::HoldOut() leaves for training.
  std::map<std::string, ColumnCodings> codings;
  struct Fitting {
    bool allowed = true;
    double held_out_fraction = 0;
    uint64_t seed = 0;
  } fitting;
};

}  // namespace gr
#pragma GCC visibility pop
