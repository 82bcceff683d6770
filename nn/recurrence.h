// A recurrent layer on given weights, as ONNX specifies RNN, GRU and LSTM. Not part of the public
// API.
#pragma once

#include <functional>

#include "graphrun/nn/recurrent.h"

namespace gr::nn {

struct Recurrence {
  // By the number of their gates, which lie in the orders z, r, h and i, o, f, c.
  enum Cell : uint8_t { kSimple = 1, kGru = 3, kLstm = 4 };
  using Activation = std::function<Value(const Value&)>;

  Cell cell = kSimple;
  // [in, gates * units] and [units, gates * units].
  Value input_kernel, state_kernel;
  // From here on, each may be absent. The biases are [gates * units].
  Value input_bias, state_bias;
  // [3 * units], in the order i, o, f.
  Value peepholes;
  // [batch, units]
  Value first_state, first_cell;
  // Integers [batch].
  Value lengths;
  // Of the gates, of the candidate, and of an LSTM's output.
  std::vector<Activation> activations;
  bool reverse = false;
  bool recompute = false;
  // An LSTM forgets as much as it takes in.
  bool couples_gates = false;
  // A GRU applies its reset gate after the state's product, as PyTorch and Keras do.
  bool resets_after = false;
};

// Of x [time, batch, in]. The sequence that it gives has the time first too.
RecurrentResult Recur(const Value& x, const Recurrence& how);

}  // namespace gr::nn
