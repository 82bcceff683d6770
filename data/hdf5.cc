// The data sets of an HDF5 file, each named by its path.
#include <algorithm>
#include <cstring>

#include "graphrun/base/memory.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/file_rows.h"
#include "graphrun/data/hdf5_library.h"

namespace gr {
namespace {

using hdf5::Handle;
using hdf5::kDefault;

Encoding EncodingOfType(const hdf5::Library& h5, hdf5::Id type) {
  using Kind = Encoding::Kind;
  constexpr size_t kBiasOfBfloat16 = 127;
  const int family = h5->H5Tget_class(type);
  const size_t bytes = h5->H5Tget_size(type);
  // h5py stores bools as an enumeration.
  const bool is_whole = family == hdf5::kInteger || family == hdf5::kEnum;
  if ((!is_whole && family != hdf5::kFloat) || bytes > 8 || h5->H5Tget_precision(type) != 8 * bytes)
    Fail("it holds no plain numbers");
  const Kind kind = is_whole ? (h5->H5Tget_sign(type) == 0 ? Kind::kUnsigned : Kind::kSigned)
                    : bytes == 2 && h5->H5Tget_ebias(type) == kBiasOfBfloat16 ? Kind::kBrainFloat
                                                                              : Kind::kFloat;
  const Encoding encoding = {kind, static_cast<int>(bytes),
                             bytes > 1 && h5->H5Tget_order(type) == 1};
  if (!IsReadable(encoding)) Fail("it holds no plain numbers");
  return encoding;
}

Shape ShapeOfSpace(const hdf5::Library& h5, hdf5::Id space) {
  const int rank = h5->H5Sget_simple_extent_ndims(space);
  if (rank < 0 || rank > kMaxRank) Fail("it may have up to {} axes", kMaxRank);
  hdf5::Count sizes[kMaxRank] = {};
  h5->H5Sget_simple_extent_dims(space, sizes, nullptr);
  Shape shape;
  for (int axis = 0; axis < rank; ++axis)
    shape.push_back(static_cast<int64_t>(std::min<hdf5::Count>(sizes[axis], INT64_MAX)));
  if (shape.elements() != h5->H5Sget_simple_extent_npoints(space)) Fail("it has no shape");
  return shape;
}

class DataSetRows : public RowSource {
 public:
  DataSetRows(std::shared_ptr<const RandomAccessFile> file, std::unique_ptr<Handle> set,
              const DataOptions& options)
      : file_(std::move(file)), set_(std::move(set)) {
    const hdf5::Library h5;
    const Handle storage(h5->H5Dget_create_plist(*set_));
    // Such a data set could name any file on the machine.
    if (h5->H5Pget_layout(storage) == hdf5::kVirtualLayout ||
        h5->H5Pget_external_count(storage) != 0) {
      Fail("its values lie in other files; copy them into this one, as h5repack does");
    }
    if (h5->H5Pall_filters_avail(storage) <= 0)
      Fail("the HDF5 library lacks its filter, such as lzf; compress it with gzip");
    header_ = {EncodingOfType(h5, Handle(h5->H5Dget_type(*set_))),
               ShapeOfSpace(h5, Handle(h5->H5Dget_space(*set_)))};
    // Beyond what gzip reaches. A small file may claim any shape, and store nothing.
    constexpr int64_t kMostRatio = 2048;
    const auto stored =
        static_cast<int64_t>(std::min<hdf5::Count>(h5->H5Dget_storage_size(*set_), file_->size()));
    if (header_.bytes() > 0 &&
        (stored == 0 || (header_.bytes() > options.most_bytes_in_memory / 2 &&
                         header_.bytes() / kMostRatio > stored))) {
      Fail("it is {}, but only {} bytes of it were written", ToString(header_.shape), stored);
    }
    // One row costs as much as all the rows of its chunks, and h5py's are tall by default.
    constexpr int64_t kTallChunk = 16;
    hdf5::Count chunk[kMaxRank] = {};
    const bool is_tall = h5->H5Pget_chunk(storage, kMaxRank, chunk) > 0 && chunk[0] > kTallChunk;
    is_small_ = header_.bytes() / (is_tall ? 32 : 1) <= options.most_bytes_in_memory;
    if (is_tall && !is_small_) slow_chunk_ = chunk[0];
  }

  std::string Warning(const std::string& path) const {
    if (slow_chunk_ == 0) return "";
    return fmt::format(
        "warning: '{}' has chunks of {} rows, so shuffling it is slow; store it in chunks of one "
        "row, or give --no-shuffle",
        path, slow_chunk_);
  }

  TensorType type() const override { return {DTypeFor(header_.encoding), header_.shape}; }

  Tensor ReadAll() const {
    ExpectMemory(static_cast<double>(type().bytes()), "its values");
    Tensor all(type());
    if (all.elements() > 0)
      DecodeElements(
          header_.encoding,
          [&](char* to) { ReadRun(0, header_.shape.empty() ? 1 : header_.shape[0], to); }, all);
    return all;
  }

  void Read(std::span<const int64_t> rows, const ReadContext& /*context*/,
            Tensor& to) const override {
    if (to.elements() == 0) return;
    if (is_small_) return CopyFromMemory(rows, to);
    const int64_t row_bytes = RowElements(header_.shape) * header_.encoding.bytes;
    const auto read = [&](char* stored) {
      for (int64_t first = 0, count = 0; first < std::ssize(rows); first += count) {
        count = RunLength(rows, first);
        ReadRun(rows[first], count, stored + first * row_bytes);
      }
    };
    DecodeElements(header_.encoding, read, to);
  }

 private:
  void CopyFromMemory(std::span<const int64_t> rows, Tensor& to) const {
    std::unique_lock lock(mutex_);
    if (!all_) all_ = ReadAll();
    const auto* from = static_cast<const char*>(all_->raw());
    lock.unlock();
    const size_t bytes = to.bytes() / rows.size();
    for (size_t i = 0; i < rows.size(); ++i)
      std::memcpy(static_cast<char*>(to.raw()) + i * bytes, from + rows[i] * bytes, bytes);
  }

  // In the file's own type, which the library then need not convert.
  void ReadRun(int64_t first, int64_t count, char* to) const {
    const hdf5::Library h5;
    const Handle type(h5->H5Dget_type(*set_));
    const Handle in_file(h5->H5Dget_space(*set_));
    hdf5::Count starts[kMaxRank] = {static_cast<hdf5::Count>(first)};
    hdf5::Count sizes[kMaxRank] = {};
    std::ranges::copy(header_.shape, sizes);
    sizes[0] = count;
    const Handle in_memory(h5->H5Screate_simple(header_.shape.rank(), sizes, nullptr));
    if (!header_.shape.empty())
      h5->H5Sselect_hyperslab(in_file, 0, starts, nullptr, sizes, nullptr);
    const int result = h5->H5Dread(*set_, type, in_memory, in_file, kDefault, to);
    file_->ExpectUnchanged();
    if (result < 0) Fail("its values from row {} on are damaged", first);
  }

  std::shared_ptr<const RandomAccessFile> file_;
  std::unique_ptr<Handle> set_;
  ArrayHeader header_;
  // A small one is read whole when it is first used.
  bool is_small_ = false;
  hdf5::Count slow_chunk_ = 0;
  mutable std::mutex mutex_;
  mutable std::optional<Tensor> all_;
};

class GroupReader {
 public:
  GroupReader(const std::string& path, const DataOptions& options)
      : file_(std::make_shared<const RandomAccessFile>(path)), options_(options) {}

  // Links to other names and files are passed over.
  void Add(hdf5::Id group, const std::string& prefix) {
    constexpr int kMostObjects = 10'000;
    constexpr size_t kLongestPath = 1024;
    const hdf5::Library h5;
    char name[kLongestPath + 1] = {};
    for (hdf5::Count i = 0;
         h5->H5Lget_name_by_idx(group, ".", 0, 0, i, name, sizeof(name), kDefault) >= 0; ++i) {
      const std::string path = prefix + name;
      if (++objects_ > kMostObjects || path.size() >= kLongestPath) {
        Fail(
            "it may have {} groups and data sets, with paths of under {} bytes; keep all rows of "
            "an array in one data set",
            kMostObjects, kLongestPath);
      }
      if (h5->H5Lget_val(group, name, nullptr, 0, kDefault) >= 0) continue;
      auto object = std::make_unique<Handle>(h5->H5Oopen(group, name, kDefault));
      const int kind = h5->H5Iget_type(*object);
      if (kind == hdf5::kGroup) Add(*object, path + "/");
      if (kind == hdf5::kDataSet) arrays[path] = ArrayOf(path, std::move(object));
    }
  }

  NamedArrays arrays;

 private:
  Dataset::Array ArrayOf(const std::string& path, std::unique_ptr<Handle> set) const {
    try {
      const auto rows = std::make_shared<const DataSetRows>(file_, std::move(set), options_);
      const bool is_wanted_now =
          rows->type().shape.empty() ||
          options_.most_bytes_in_memory == AllInMemory().most_bytes_in_memory;
      return is_wanted_now ? Dataset::Array{rows->ReadAll()}
                           : Dataset::Array{.note = rows->Warning(path), .source = rows};
    } catch (const InputError& error) {
      return UnreadableArray(path, error.what());
    }
  }

  std::shared_ptr<const RandomAccessFile> file_;
  const DataOptions& options_;
  int objects_ = 0;
};

}  // namespace

NamedArrays OpenHdf5(const std::string& path, const DataOptions& options) {
  try {
    GroupReader reader(path, options);
    const hdf5::Library h5;
    reader.Add(Handle(h5->H5Fopen(path.c_str(), 0, kDefault)), "");
    return std::move(reader.arrays);
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
}

}  // namespace gr
