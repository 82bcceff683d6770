// Adds the nodes that take a value from one mark to another: collectives, slices and sizes. Not
// part of the public API.
#pragma once

#include <map>
#include <string>

#include "graphrun/graph/sharding.h"

namespace gr {

// `tower` starts as a copy of the sharding's graph, whose nodes keep their numbers. Each value that
// is asked about must have its final type there.
class Conversions {
 public:
  Conversions(const Sharding& sharding, GraphDef& tower, bool has_micro_batches);

  // New nodes stand beside this one, and new collectives give `reason`.
  void Serve(int node, std::string reason);
  ValueId Add(std::string_view op, std::vector<ValueId> inputs, Attrs attrs = {});

  // With `broadcasts`, an open size may have to be stretched first.
  ValueId As(ValueId value, const Mark& wanted, bool broadcasts = false);
  // Anything that has the type which the value would have.
  ValueId TypeAs(ValueId value, const Mark& wanted);
  // One copy for all towers and micro-batches of a whole value.
  ValueId Shared(ValueId whole);
  // Where the tower's piece starts along an axis, times `scale`, as an int64 scalar.
  ValueId StartOf(const Cut& cut, const Size& scale = 1);

 private:
  // One size of a shape: a number, or a scalar and what a Shape says for it.
  struct Length {
    int64_t dim = 0;
    ValueId scalar;
  };
  using Lengths = std::vector<Length>;
  // A value as [before, factor, after], with one piece's and the others' parts of the last two.
  struct Stretches {
    Length before;
    Length ahead;
    Length own;
    Length behind;
  };

  ValueId Whole(ValueId value);
  ValueId Recompute(int n);
  ValueId Total(ValueId partial);
  ValueId Gather(ValueId split);
  ValueId Slice(ValueId value, const Mark& wanted, bool broadcasts);
  ValueId Collective(std::string_view op, ValueId input, Attrs attrs = {});

  ValueId Reserved(std::string_view base, const Size& rows);
  ValueId Scalar(const Size& size, bool shared);
  ValueId Times(ValueId scalar, const Size& size);
  Length WholeLength(const Size& size, bool shared);
  Length OwnLength(const Size& rest, const Size& factor);
  Lengths LengthsOf(const Sizes& sizes, const Mark& mark, bool shared);
  Stretches StretchesOf(const Sizes& sizes, const Mark& mark);
  ValueId Zeros(const Lengths& lengths, DType dtype = kFloat32);
  ValueId Reshaped(ValueId value, const Lengths& lengths);

  const Sharding& sharding_;
  SizeTable& sizes_;
  GraphDef& tower_;
  const bool has_micro_batches_;
  int served_ = 0;
  std::string reason_;
  std::map<std::string, ValueId, std::less<>> reserved_;
  std::map<ValueId, ValueId> wholes_;
  std::map<ValueId, ValueId> shared_;
  std::map<int, ValueId> recomputed_;
  std::map<int, ValueId> measured_;
  std::multimap<ValueId, std::pair<Mark, ValueId>> slices_;
};

}  // namespace gr
