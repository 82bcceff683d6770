// The few functions of HDF5 that reading needs. The library and the thirty that it links to are
// loaded only for a program that opens such a file. These are the same from version 1.10 on.
// Not part of the public API.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

namespace gr::hdf5 {

using Id = int64_t;
using Count = uint64_t;

// The library's own numbers.
inline constexpr Id kDefault = 0;
inline constexpr int kGroup = 2, kDataSet = 5;
inline constexpr int kInteger = 0, kFloat = 1, kEnum = 8;
inline constexpr int kVirtualLayout = 3;

#define GRAPHRUN_HDF5_FUNCTIONS(F)                                                    \
  F(int, H5get_libversion, unsigned*, unsigned*, unsigned*)                           \
  F(int, H5Eget_auto2, Id, void**, void**)                                            \
  F(int, H5Eset_auto2, Id, void*, void*)                                              \
  F(int, H5Idec_ref, Id)                                                              \
  F(int, H5Iget_type, Id)                                                             \
  F(Id, H5Fopen, const char*, unsigned, Id)                                           \
  F(int64_t, H5Lget_name_by_idx, Id, const char*, int, int, Count, char*, size_t, Id) \
  F(int, H5Lget_val, Id, const char*, void*, size_t, Id)                              \
  F(Id, H5Oopen, Id, const char*, Id)                                                 \
  F(Id, H5Dget_type, Id)                                                              \
  F(Id, H5Dget_space, Id)                                                             \
  F(Id, H5Dget_create_plist, Id)                                                      \
  F(Count, H5Dget_storage_size, Id)                                                   \
  F(int, H5Dread, Id, Id, Id, Id, Id, void*)                                          \
  F(int, H5Pget_chunk, Id, int, Count*)                                               \
  F(int, H5Pget_layout, Id)                                                           \
  F(int, H5Pget_external_count, Id)                                                   \
  F(int, H5Pall_filters_avail, Id)                                                    \
  F(int, H5Tget_class, Id)                                                            \
  F(size_t, H5Tget_size, Id)                                                          \
  F(size_t, H5Tget_precision, Id)                                                     \
  F(size_t, H5Tget_ebias, Id)                                                         \
  F(int, H5Tget_sign, Id)                                                             \
  F(int, H5Tget_order, Id)                                                            \
  F(int, H5Sget_simple_extent_ndims, Id)                                              \
  F(int, H5Sget_simple_extent_dims, Id, Count*, Count*)                               \
  F(int64_t, H5Sget_simple_extent_npoints, Id)                                        \
  F(Id, H5Screate_simple, int, const Count*, const Count*)                            \
  F(int, H5Sselect_hyperslab, Id, int, const Count*, const Count*, const Count*, const Count*)

struct Functions {
#define GRAPHRUN_DECLARE(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  GRAPHRUN_HDF5_FUNCTIONS(GRAPHRUN_DECLARE)
#undef GRAPHRUN_DECLARE
};

// While it lives, this thread alone uses the library, which then prints no errors. Throws, with the
// remedy, if that is not installed.
class Library {
 public:
  Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  const Functions* operator->() const { return &functions_; }

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  const Functions& functions_;
  void* printer_ = nullptr;
  void* printer_data_ = nullptr;
};

// Owns an open file, group, data set, type or the like. Throws if the call that gave it failed.
class Handle {
 public:
  explicit Handle(Id id);
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  operator Id() const { return id_; }

 private:
  Id id_;
  int (*release_)(Id);
};

}  // namespace gr::hdf5
