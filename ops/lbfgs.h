// One evaluation's worth of L-BFGS. Not part of the public API.
//
//   LbfgsStep{iterations, least_gradient, least_change}
//       (rate, loss, x, gradient, numbers, vectors, history...) -> (x, numbers, vectors, entry,
//       slot, again) Takes the loss and its gradient at x [n], and gives the next x to evaluate or,
//       once `again` is 0, the step's result. `numbers` and `vectors` are its state, and start as
//       zeros. Each entry of the history is a move and the gradient's change over it, [2, n].
//       `entry` is to replace the one at `slot`, unless that is -1. All but the int64 `slot` are
//       float64.
#pragma once

#include <cstdint>

namespace gr {

inline constexpr int64_t kLbfgsNumbers = 18;
inline constexpr int64_t kLbfgsVectors = 5;
// The first input of the history.
inline constexpr int kLbfgsHistory = 6;
enum LbfgsResult : uint8_t {
  kLbfgsNewNumbers = 1,
  kLbfgsNewVectors,
  kLbfgsEntry,
  kLbfgsSlot,
  kLbfgsAgain
};

}  // namespace gr
