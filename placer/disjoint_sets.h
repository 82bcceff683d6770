// Not part of the public API.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace gr {

// The numbers below `size`, each in a set of its own until it is joined with others.
class DisjointSets {
 public:
  explicit DisjointSets(size_t size) : earlier_(size) {
    std::iota(earlier_.begin(), earlier_.end(), 0);
  }

  // The lowest number in the set of `n`.
  int First(int n) {
    while (earlier_[n] != n) n = earlier_[n] = earlier_[earlier_[n]];
    return n;
  }

  void Join(int a, int b) {
    const auto [low, high] = std::minmax({First(a), First(b)});
    earlier_[high] = low;
  }

 private:
  std::vector<int> earlier_;
};

}  // namespace gr
