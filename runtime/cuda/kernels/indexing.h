// From a thread's number to the elements that it works on.
#pragma once

#include <cstdint>

#include "graphrun/base/limits.h"

namespace gr::cuda {

// Whether 0 <= index < size.
constexpr bool IsWithin(int index, int size) {
  return static_cast<uint32_t>(index) < static_cast<uint32_t>(size);
}

// Divides numbers in [0, 2^31) by a fixed one with a multiplication, as a GPU cannot divide.
class Divider {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  constexpr Divider() = default;
  // 0 counts as 1: nothing is ever divided by the size of an empty axis.
  constexpr explicit Divider(int64_t divisor)
      : divisor_(divisor > 0 ? static_cast<int>(divisor) : 1) {
    while ((int64_t{1} << shift_) < divisor_) ++shift_;
    const uint64_t excess = (uint64_t{1} << shift_) - divisor_;
    multiplier_ = static_cast<uint32_t>((excess << 32) / divisor_ + 1);
  }

  constexpr int divisor() const { return divisor_; }

  constexpr Result Divide(int n) const {
    const auto bits = static_cast<uint32_t>(n);
    const auto high = static_cast<uint32_t>(uint64_t{bits} * multiplier_ >> 32);
    const auto quotient = static_cast<int>((high + bits) >> shift_);
    return {quotient, n - quotient * divisor_};
  }

 private:
  int divisor_ = 1;
  uint32_t multiplier_ = 1;
  int shift_ = 0;
};

// Takes a row-major index over some axes to an offset, by a stride for each axis.
class IndexMap {
 public:
  // Outermost first.
  constexpr IndexMap& AddAxis(int64_t size, int64_t stride) {
    sizes_[rank_] = Divider(size);
    strides_[rank_++] = size > 1 ? static_cast<int>(stride) : 0;
    return *this;
  }

  constexpr int operator()(int index) const {
    int offset = 0;
    for (int axis = rank_ - 1; axis > 0; --axis) {
      const auto [outer, place] = sizes_[axis].Divide(index);
      offset += place * strides_[axis];
      index = outer;
    }
    return offset + index * strides_[0];
  }

 private:
  int rank_ = 0;
  Divider sizes_[kMaxRank];
  int strides_[kMaxRank] = {};
};

// Deals the blocks of one launch among several tensors, kBlockElements to a block.
struct TensorList {
  static constexpr int kMaxTensors = 32;
  static constexpr int kBlockElements = 1024;

  struct Share {
    int tensor;
    int first;
    // Of the whole tensor.
    int elements;
  };

  constexpr void Add(int64_t size) {
    elements[count] = static_cast<int>(size);
    ends[count] = blocks() + static_cast<int>((size + kBlockElements - 1) / kBlockElements);
    ++count;
  }

  constexpr int blocks() const { return count == 0 ? 0 : ends[count - 1]; }

  constexpr Share ShareOf(int block) const {
    int tensor = 0;
    while (block >= ends[tensor]) ++tensor;
    const int first_block = tensor == 0 ? 0 : ends[tensor - 1];
    return {tensor, (block - first_block) * kBlockElements, elements[tensor]};
  }

  int count = 0;
  int elements[kMaxTensors] = {};
  int ends[kMaxTensors] = {};
};

}  // namespace gr::cuda
