// The flags that name data, and say how to read it.
#include <limits>

#include "graphrun/train/options/settings.h"

namespace gr {
namespace {

constexpr const char* kSources = R"(
SRC is one of:
  FILE.safetensors, FILE.npz  arrays named after the graph's inputs
  FILE.h5[:GROUP]             the same, in HDF5
  INPUT=FILE                  one IDX or .npy file, gzipped or not, an ONNX tensor (.pb) or an image
  INPUT=FILE.npz:NAME         one array of an archive
  INPUT=FILE.csv[:COLUMNS]    a table; COLUMNS is such as price, age,city, 1-4 (from 1),
                              last or ^price (all but)
  FOLDER                      MNIST's files, or a folder of images for each class, for 'images'
                              and 'labels': --data takes its training set, --eval-data its test set)";

std::vector<double> ParseNumbers(const std::string& flag, const std::string& text, double least) {
  std::vector<double> numbers;
  for (const std::string& item : SplitList(text, ',')) {
    numbers.push_back(ParseNumber(flag, item, least));
  }
  return numbers;
}

char ParseSeparator(const std::string& text) {
  if (text == "tab" || text == "\\t") return '\t';
  if (text == "space") return ' ';
  if (text.size() != 1 || text.find_first_of("\"\r\n") == 0) {
    Fail("--separator: expected one character, tab or space, got '{}'", text);
  }
  return text[0];
}

int64_t ParseHeaderRow(const std::string& text) {
  if (text == "0") Fail("--header: rows count from 1; for a table without a header, say none");
  return text == "none" ? 0 : ParseNumber<int64_t>("--header", text, 1);
}

char ParseDecimalMark(const std::string& text) {
  if (text == "." || text == ",") return text[0];
  return FindChoice("--decimal", text, {"point", "comma"}) == 0 ? '.' : ',';
}

void AddImageFlags(Flags& flags, ImageOptions& images) {
  flags.Number<int64_t>(
      "--resize N", images.resize, 1,
      "Scale an image's shorter side to N, and cut\nout the middle [stretch to fit]");
  flags.Value("--image-mean LIST", "Pixels become (p / 255 - mean) / std [stay 0-255]",
              [&](const std::string& text) {
                images.mean =
                    ParseNumbers("--image-mean", text, -std::numeric_limits<float>::max());
              });
  flags.Value(
      "--image-std LIST", "Each has one number, or one per channel",
      [&](const std::string& text) { images.deviation = ParseNumbers("--image-std", text, 0); });
  flags.Value("--image-size HxW", "For an input that leaves it open [the first image's]",
              [&](const std::string& text) {
                const size_t cross = text.find('x');
                images.height = ParseNumber<int64_t>("--image-size", text.substr(0, cross), 1);
                images.width =
                    cross == std::string::npos
                        ? images.height
                        : ParseNumber<int64_t>("--image-size", text.substr(cross + 1), 1);
              });
  flags.Choice<bool>("--channels WHERE", images.channels_first, {{"first", true}, {"last", false}},
                     "first or last, if the input's shape fits both");
}

}  // namespace

void AddTableFlags(Flags& flags, TableOptions& tables) {
  flags.Value("--header ROW", "A table's row of column names, or none [found]",
              [&](const std::string& text) { tables.header_row = ParseHeaderRow(text); });
  flags
      .Value("--separator CHAR", "Between a table's cells; also tab or space [found]",
             [&](const std::string& text) { tables.separator = ParseSeparator(text); })
      .Offers({"tab", "space"});
  flags
      .Value("--decimal MARK", "A table's decimal mark: point or comma [found]",
             [&](const std::string& text) { tables.decimal_mark = ParseDecimalMark(text); })
      .Offers({"point", "comma"});
  flags.List("--categorical COLUMN", tables.categorical,
             "A column of features that gets one for each of\nits values; repeatable");
  flags.List("--fill-missing INPUT", tables.fill_missing,
             "Fill its empty cells with their column's mean;\nrepeatable");
  flags.List("--standardize INPUT", tables.standardize,
             "Give its columns the mean 0 and the deviation 1;\nrepeatable");
}

void AddData(Flags& flags, TrainingSettings& options, const std::string& help) {
  flags.Group("Data");
  flags.List("--data SRC", options.data, help + "; repeatable");
  AddReading(flags, options);
}

void AddReading(Flags& flags, TrainingSettings& options) {
  flags.Group("Tables and images");
  flags
      .List("--classes [INPUT=]LIST", options.sources.class_lists,
            "The names of classes 0, 1, ..., or a file with one\nto a line [the model's, else "
            "sorted]")
      .OffersFiles();
  AddTableFlags(flags, options.sources.reading.tables);
  AddImageFlags(flags, options.sources.reading.images);
  flags.Group("Data");
  flags.Footer(kSources);
}

void AddEvalFraction(Flags& flags, TrainingSettings& options, const std::string& help) {
  flags.Value("--eval-fraction X", help, [&](const std::string& text) {
    options.sources.eval_fraction = ParseNumber("--eval-fraction", text, 0.0);
    if (options.sources.eval_fraction >= 1) {
      Fail("--eval-fraction: expected a number below 1, got '{}'", text);
    }
  });
}

void AddTrainingData(Flags& flags, TrainingSettings& options) {
  AddEvalFraction(flags, options, "Evaluate on this share of --data, train on the rest");
  flags.Group("Tables and images");
  ImageOptions& images = options.sources.reading.images;
  flags.Number<int64_t>("--crop BORDER", images.crop, 0,
                        "In training, pad images by BORDER pixels, and\ncut at a random place");
  flags.Switch("--flip", images.flip, "In training, mirror half of the images");
  flags.Group("Data");
}

}  // namespace gr
