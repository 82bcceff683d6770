// Loops and branches. Each calls its functions while the graph is built, and keeps what they add
// as a body, which is planned once however often it runs. A body may use any earlier value and may
// make variables. It may not write them, hold a collective or a batch norm, or decide a size. Its
// values mean nothing outside it. All three have gradients of any order.
//
//   Scan{body, carries, sequences, sums, reverse, recompute}(carries..., sequences..., others...)
//       The body takes the carries, one slice along the first axis of each sequence, and the
//       others. It gives the next carries and further results. The op gives the last carries and
//       those results stacked, but the last `sums` of them added up.
//   While{body, carries, most_turns}(carries..., others...)
//       The first carry is a bool scalar. The body gives the next carries for as long as it holds.
//   Cond{then, else}(condition, others...)
//
// In all three, `pieces` and `first_row` say how they can be cut over towers (see body_pieces.h),
// and by `unused` a plan leaves results empty.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graphrun/graph/size.h"

#pragma GCC visibility push(default)
namespace gr {

struct ScanResult {
  std::vector<Value> carries;
  // From a body, one turn's. From Scan(), those of all turns, stacked.
  std::vector<Value> outputs;
};

struct ScanOptions {
  // Along which the sequences are cut and the outputs stacked.
  int64_t axis = 0;
  // The number of turns, if there is no sequence to tell it.
  std::optional<Size> length;
  // Goes from the last slice to the first. The outputs keep the sequences' order.
  bool reverse = false;
  // Keeps only each turn's carries for the gradient, and computes its products again.
  bool recompute = false;
};

using ScanBody =
    std::function<ScanResult(const std::vector<Value>& carries, const std::vector<Value>& slices)>;

// A carry keeps its type from turn to turn. Each turn draws other random numbers.
ScanResult Scan(const std::vector<Value>& carries, const std::vector<Value>& sequences,
                const ScanBody& body, const ScanOptions& options = {});

// `goes_on` gives a bool scalar. A loop that is still going on after `most_turns` fails the call.
std::vector<Value> While(const std::vector<Value>& carries,
                         const std::function<Value(const std::vector<Value>&)>& goes_on,
                         const std::function<std::vector<Value>(const std::vector<Value>&)>& body,
                         int64_t most_turns = 100'000);

// Runs only the branch that the bool scalar picks. Both give values of the same types.
std::vector<Value> Cond(const Value& condition, const std::function<std::vector<Value>()>& if_true,
                        const std::function<std::vector<Value>()>& if_false);

}  // namespace gr
#pragma GCC visibility pop
