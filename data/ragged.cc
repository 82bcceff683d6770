#include "graphrun/data/ragged.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"

namespace gr {
namespace {

Tensor AllOf(const Dataset::Array& array) {
  if (!array.source) return array.values;
  array.source->For(array.source->type());
  return ReadRows(*array.source, 0, TypeOf(array).shape[0]);
}

std::vector<int64_t> CheckedOffsets(const Dataset::Array& array, int64_t places) {
  const Tensor given = AllOf(array).ConvertedTo(kInt64);
  if (given.shape().empty() || given.elements() == 0 || RowElements(given.shape()) != 1) {
    Fail("expected one offset for each row and one more, but it is {}", ToString(given.shape()));
  }
  std::vector<int64_t> offsets(given.values<int64_t>().begin(), given.values<int64_t>().end());
  if (const auto drop = std::ranges::adjacent_find(offsets, std::greater());
      drop != offsets.end()) {
    Fail("the offsets are out of order: number {} is {}, but the next is {}",
         drop - offsets.begin(), drop[0], drop[1]);
  }
  if (offsets.front() != 0 || offsets.back() != places) {
    Fail("the offsets must run from 0 to the {} values, but run from {} to {}", places,
         offsets.front(), offsets.back());
  }
  return offsets;
}

// `column` gives the name and the types; its values' shape is that of one place.
Examples::Column Padded(Examples::Column column, RaggedRows rows, const TensorType& input) {
  int64_t longest = 0;
  for (int64_t row = 0; row + 1 < std::ssize(rows.offsets); ++row) {
    longest = std::max(longest, rows.length(row));
    if (input.shape[1] < 0 || longest <= input.shape[1]) continue;
    Fail("{}: row {} has the length {}, but the input is {}", column.place, row, longest,
         ToString(input));
  }
  Shape shape = column.values.shape();
  shape[0] = input.shape[1] < 0 ? std::max<int64_t>(longest, 1) : input.shape[1];
  shape.insert(shape.begin(), 0);
  return {.input = column.input,
          .values = Tensor(input.dtype, shape),
          .input_dtype = input.dtype,
          .place = column.place,
          .ragged = std::make_shared<const RaggedRows>(std::move(rows)),
          .width_follows_batch = input.shape[1] < 0};
}

}  // namespace

void RaggedRows::Gather(std::span<const int64_t> rows, const ReadContext& context,
                        Tensor& to) const {
  const int64_t width = to.shape()[1];
  Tensor flat = to.Reshaped({std::ssize(rows) * width, to.shape().elements(2, to.shape().rank())});
  VisitDType(to.dtype(), [&]<typename T>(T) {
    std::fill_n(to.data<T>(), to.elements(), padding.data<T>()[0]);
    std::vector<int64_t> numbers;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      Tensor own = flat.Rows(i * width, length(rows[i]));
      numbers.resize(length(rows[i]));
      std::iota(numbers.begin(), numbers.end(), offsets[rows[i]]);
      if (places) {
        places->Gather(numbers, context, own);
      } else {
        std::fill_n(own.data<T>(), own.elements(), static_cast<T>(1));
      }
    }
  });
}

bool IsRagged(const std::string& name, const Dataset& data,
              const std::map<std::string, TensorType>& inputs) {
  return inputs.contains(name) && data.arrays().contains(name) &&
         data.arrays().contains(name + "_offsets") && !inputs.contains(name + "_offsets");
}

std::vector<Examples::Column> RaggedColumns(const std::string& name, const Dataset& data,
                                            const std::map<std::string, TensorType>& inputs,
                                            const ColumnFitter& fit) {
  const auto type_with_places = [&](const std::string& input) {
    const TensorType& type = inputs.at(input);
    if (type.shape.rank() < 2 || type.shape[0] != kBatch) {
      Fail(
          "the array '{}' has offsets, so the input '{}' must be [batch, length, ...], but it is "
          "{}",
          name, input, ToString(type));
    }
    return type;
  };
  const TensorType input = type_with_places(name);
  TensorType flat = input;
  flat.shape.erase(flat.shape.begin() + 1);
  const Dataset::Array& values = data.arrays().at(name);
  const Examples::Column places = fit(name, values, flat);
  RaggedRows rows = {.places = places, .padding = Tensor::Scalar(0, input.dtype)};
  std::string part = name + "_offsets";
  try {
    rows.offsets = CheckedOffsets(data.arrays().at(part), TypeOf(values).shape[0]);
    part = name + "_padding";
    if (data.arrays().contains(part))
      rows.padding = AllOf(data.arrays().at(part)).Reshaped({}).ConvertedTo(input.dtype);
  } catch (const Error&) {
    const std::string& file = data.arrays().at(part).file;
    RethrowAt(fmt::format("array '{}'{}{}", part, file.empty() ? "" : " in ", file),
              std::current_exception());
  }
  if (name == "labels" && !inputs.contains("labels_mask") && !inputs.contains("labels_lengths")) {
    if (IsFloat(input.dtype)) {
      Fail(
          "the labels are ragged, and their padding would count in the loss; give the model an "
          "input 'labels_mask', weigh its loss by that, and train with --loss output");
    }
    if (!data.arrays().contains(part)) {
      Fail(
          "the labels are ragged, and padding of zeros would count in the loss; add a scalar "
          "'labels_padding' of -100, and give --ignore-label -100");
    }
  }

  std::vector<Examples::Column> columns = {Padded(places, rows, input)};
  const auto is_wanted = [&](const std::string& more) {
    return inputs.contains(more) && !data.arrays().contains(more);
  };
  if (const std::string mask = name + "_mask"; is_wanted(mask)) {
    const TensorType type = type_with_places(mask);
    const Tensor one_place(type.dtype, Shape(Ints(type.shape.rank() - 1, 1)));
    columns.push_back(Padded({.input = mask, .values = one_place, .place = places.place},
                             {rows.offsets, {}, Tensor::Scalar(0, type.dtype)}, type));
  }
  if (const std::string lengths = name + "_lengths"; is_wanted(lengths)) {
    std::vector<int64_t> counts;
    for (int64_t row = 0; row + 1 < std::ssize(rows.offsets); ++row)
      counts.push_back(rows.length(row));
    columns.push_back(
        fit(lengths, {Tensor::Of({std::ssize(counts)}, counts), values.file}, inputs.at(lengths)));
  }
  return columns;
}

}  // namespace gr
