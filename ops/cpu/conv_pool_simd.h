// The inner loops of a float32 convolution that is fused with its max pool.
#pragma once

#include <cstdint>
#include <span>

namespace gr::cpu {

// One padded image, convolved and pooled over 2x2 windows. Offsets count elements of the image.
struct PooledConvTask {
  // Where the patch of each window's first cell starts, and how far off the other three are.
  std::span<const int32_t> windows;
  int64_t right, down;
  // Where each element of a patch lies within it.
  std::span<const int32_t> patch;
  int64_t channels;
  // [block][patch element, and then the bias][channel], in blocks of two vectors of channels.
  const float* packed;
};

template <typename T>
struct SparseEntry {
  int32_t offset;
  T value;
};

struct SparseRow {
  int32_t out;
  // Into the entries.
  int32_t first, count;
};

// For each row: out[row.out + i] += the sum over its entries of value * in[offset + i], for
// `vectors` vectors of i. In `in`, those lie `in_stride` elements apart.
template <typename T>
struct SparseProduct {
  std::span<const SparseRow> rows;
  const SparseEntry<T>* entries;
  const T* in;
  T* out;
  int vectors;
  int64_t in_stride;
};

// As many as fit in registers.
inline constexpr int kMaxSparseVectors = 12;

struct ConvPoolLoops {
  int64_t lanes;
  void (*forward)(const PooledConvTask& task, const float* image, float* y, int32_t* choice);
  void (*accumulate)(const SparseProduct<float>& product);
};

const ConvPoolLoops& ConvPoolVectors();

}  // namespace gr::cpu
