#include "graphrun/data/examples.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/ragged.h"

namespace gr {
namespace {

template <typename From, typename To>
void CopyRows(const From* from, std::span<const int64_t> rows, int64_t row_elements, To* to) {
  // Shuffled rows defeat the processor's own prefetching.
  constexpr size_t kRowsAhead = 4;
  constexpr size_t kCacheLine = 64;
  const size_t bytes_ahead = std::min(row_elements * sizeof(From), 16 * kCacheLine);
  for (size_t i = 0; i < rows.size(); ++i) {
    const From* later = from + rows[std::min(i + kRowsAhead, rows.size() - 1)] * row_elements;
    for (size_t at = 0; at < bytes_ahead; at += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(later) + at);
    }
    const auto* row = from + rows[i] * row_elements;
    to = std::transform(row, row + row_elements, to, [](auto x) {
      return static_cast<std::remove_reference_t<decltype(*to)>>(x);
    });
  }
}

void GatherFromMemory(const Tensor& from, std::span<const int64_t> rows, Tensor& to) {
  VisitDType(to.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto copy = [&](const auto* all) {
      CopyRows(all, rows, RowElements(from.shape()), to.data<T>());
    };
    if (from.dtype() == kUInt8) return copy(from.data<uint8_t>());
    copy(from.data<T>());
  });
}

// `stored` holds `rows` of its array.
void Convert(const Tensor& stored, std::span<const int64_t> rows, Tensor& to) {
  try {
    std::memcpy(to.raw(), stored.ConvertedTo(to.dtype()).raw(), to.bytes());
  } catch (const InputError&) {
    for (int64_t index = 0; index < std::ssize(rows); ++index) {
      try {
        stored.Rows(index, 1).ConvertedTo(to.dtype());
      } catch (const InputError&) {
        RethrowAt(fmt::format("row {}", rows[index]), std::current_exception());
      }
    }
    throw;
  }
}

}  // namespace

Shape Examples::Column::ShapeFor(std::span<const int64_t> batch, int64_t count) const {
  Shape shape = WithRows(values.shape(), count);
  if (!width_follows_batch) return shape;
  shape[1] = 1;
  for (const int64_t row : batch) shape[1] = std::max(shape[1], ragged->length(row));
  return shape;
}

void Examples::Column::Gather(std::span<const int64_t> rows, const ReadContext& context,
                              Tensor& to) const {
  const DefaultFloatMode float_mode;
  if (to.elements() == 0) return;
  if (ragged) return ragged->Gather(rows, context, to);
  if (!source) return GatherFromMemory(values, rows, to);
  try {
    const DType dtype = source->type().dtype;
    if (dtype == to.dtype()) return source->Read(rows, context, to);
    Tensor stored(dtype, to.shape());
    source->Read(rows, context, stored);
    Convert(stored, rows, to);
  } catch (const Error&) {
    RethrowAt(place, std::current_exception());
  }
}

Feeds Examples::Slice(int64_t first, int64_t count) const {
  if (chosen ||
      std::ranges::any_of(columns, [](const Column& one) { return one.source || one.ragged; })) {
    std::vector<int64_t> examples(count);
    std::iota(examples.begin(), examples.end(), first);
    return Gather(examples);
  }
  Feeds feeds = whole;
  for (const Column& column : columns) {
    feeds.emplace_back(column.input, column.values.Rows(first, count));
  }
  return feeds;
}

Feeds Examples::Gather(std::span<const int64_t> examples, const ReadContext& context) const {
  std::vector<int64_t> wanted;
  wanted.reserve(examples.size());
  for (const int64_t example : examples) wanted.push_back(RowOf(example));
  Feeds feeds = whole;
  for (const Column& column : columns) {
    Tensor values(column.input_dtype, column.ShapeFor(wanted, std::ssize(wanted)));
    column.Gather(wanted, context, values);
    feeds.emplace_back(column.input, std::move(values));
  }
  return feeds;
}

int64_t Examples::CountBatches(int64_t batch) const {
  return columns.empty() ? 1 : rows / batch + (rows % batch != 0 ? 1 : 0);
}

}  // namespace gr
