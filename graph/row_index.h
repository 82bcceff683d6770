// Proves of indices that each points into the row that it belongs to, as those of
// x[arange(batch), place] do. Such a lookup needs no other piece. Not part of the public API.
#pragma once

#include <map>

#include "graphrun/graph/sharding.h"

namespace gr {

class RowIndices {
 public:
  explicit RowIndices(const Sharding& sharding) : sharding_(sharding) {}

  // For each node in turn, once it has its marks.
  void Visit(int n);
  // `cut` is that of the axis which they index.
  bool StayInOwnRow(ValueId indices, const Cut& cut) const;

 private:
  // Each element is its row's number times `stride`, plus a multiple of `unit` in [0, bound).
  // Zeros have a bound of 0.
  struct Form {
    Size stride;
    Size unit;
    Size bound;
  };

  std::optional<Form> FormOf(ValueId value) const;
  std::optional<Form> Operand(int n, int i) const;
  std::optional<Form> Follow(int n) const;
  std::optional<Form> OfSlice(int n) const;
  std::optional<Form> OfProduct(int n) const;
  std::optional<Form> OfSum(int n) const;

  const Sharding& sharding_;
  std::map<ValueId, Form> forms_;
};

}  // namespace gr
