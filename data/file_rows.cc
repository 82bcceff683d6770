#include "graphrun/data/file_rows.h"

#include <algorithm>
#include <cstring>

#include "graphrun/base/messages.h"
#include "graphrun/data/reserve.h"

namespace gr {
namespace {

constexpr std::string_view kForFortranOrder = "reading an array in Fortran order";

class UnreadableRows : public RowSource {
 public:
  explicit UnreadableRows(std::string cause) : cause_(std::move(cause)) {}

  TensorType type() const override { return {kUInt8, {kAnyDim}}; }
  void Read(std::span<const int64_t> /*rows*/, const ReadContext& /*context*/,
            Tensor& /*to*/) const override {
    throw InputError(cause_);
  }
  std::shared_ptr<const RowSource> For(const TensorType& /*input*/) const override {
    throw InputError(cause_);
  }
  std::string Fingerprint(Coverage /*coverage*/) const override { return "unreadable"; }

 private:
  std::string cause_;
};

class FileRows : public RowSource {
 public:
  FileRows(std::shared_ptr<const RandomAccessFile> file, int64_t offset, ArrayHeader header)
      : file_(std::move(file)), offset_(offset), header_(std::move(header)) {}

  TensorType type() const override { return {DTypeFor(header_.encoding), header_.shape}; }

  void Read(std::span<const int64_t> rows, const ReadContext& /*context*/,
            Tensor& to) const override {
    if (rows.empty()) return;
    const bool by_column = header_.fortran_order && RowElements(header_.shape) > 1;
    const auto read = [&](char* stored) {
      by_column ? ReadColumns(rows, stored) : ReadWholeRows(rows, stored);
      file_->ExpectUnchanged();
    };
    DecodeElements(header_.encoding, read, to);
  }

 private:
  // Unlike a memory map, these reads leave no pages in the process's own memory.
  void ReadWholeRows(std::span<const int64_t> rows, char* to) const {
    const int64_t row_bytes = RowElements(header_.shape) * header_.encoding.bytes;
    for (int64_t first = 0; first < std::ssize(rows);) {
      const int64_t count = RunLength(rows, first);
      file_->Read(offset_ + rows[first] * row_bytes, count * row_bytes, to + first * row_bytes);
      first += count;
    }
  }

  void ReadColumns(std::span<const int64_t> rows, char* to) const {
    // From here on, a call of its own for each column is cheaper than the memory map.
    constexpr int64_t kLongRun = 64;
    const int size = header_.encoding.bytes;
    const int64_t count = std::ssize(rows);
    const std::vector<int64_t> columns = FortranColumns(header_.shape);
    const auto offset_of = [&](int64_t column, int64_t row) {
      return offset_ + (column * header_.shape[0] + row) * size;
    };
    if (count >= kLongRun && RunLength(rows, 0) == count) {
      std::vector<char> run(count * size);
      for (size_t place = 0; place < columns.size(); ++place) {
        file_->Read(offset_of(columns[place], rows[0]), count * size, run.data());
        for (int64_t row = 0; row < count; ++row) {
          std::memcpy(to + (row * columns.size() + place) * size, &run[row * size], size);
        }
      }
      return;
    }
    std::vector<int64_t> offsets;
    ReserveMore(offsets, count * columns.size(), kForFortranOrder);
    for (const int64_t row : rows) {
      for (const int64_t column : columns) offsets.push_back(offset_of(column, row));
    }
    file_->Gather(offsets, size, to);
  }

  std::shared_ptr<const RandomAccessFile> file_;
  int64_t offset_;
  ArrayHeader header_;
};

}  // namespace

int64_t RunLength(std::span<const int64_t> rows, int64_t first) {
  int64_t count = 1;
  while (first + count < std::ssize(rows) && rows[first + count] == rows[first] + count) ++count;
  return count;
}

Dataset::Array UnreadableArray(const std::string& name, const std::string& cause) {
  return {.note = fmt::format("'{}' is passed over: {}", name, cause),
          .source = std::make_shared<UnreadableRows>(cause)};
}

bool StaysInFile(const ArrayHeader& header, const DataOptions& options) {
  return !header.shape.empty() &&
         header.bytes() > std::max<int64_t>(options.most_bytes_in_memory, 0);
}

std::shared_ptr<const RowSource> RowsInFile(std::shared_ptr<const RandomAccessFile> file,
                                            int64_t offset, const ArrayHeader& header) {
  return std::make_shared<FileRows>(std::move(file), offset, header);
}

std::vector<int64_t> FortranColumns(const Shape& shape) {
  std::vector<int64_t> columns = {0};
  for (int axis = 1; axis < shape.rank(); ++axis) {
    const int64_t stride = std::ssize(columns);
    std::vector<int64_t> longer;
    ReserveMore(longer, stride * shape[axis], kForFortranOrder);
    for (const int64_t column : columns) {
      for (int64_t index = 0; index < shape[axis]; ++index) {
        longer.push_back(column + index * stride);
      }
    }
    columns = std::move(longer);
  }
  return columns;
}

}  // namespace gr
