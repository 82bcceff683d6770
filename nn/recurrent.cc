#include "graphrun/nn/recurrent.h"

#include "graphrun/base/messages.h"
#include "graphrun/nn/initializers.h"
#include "graphrun/nn/recurrence.h"
#include "graphrun/nn/support.h"
#include "graphrun/ops/ops.h"

namespace gr::nn {
namespace {

using Values = std::vector<Value>;

// One step: from the state, and the cell if there is one, to the next. `given` is the input's part
// of the gates, with all biases that can be added beforehand.
class Cell {
 public:
  explicit Cell(const Recurrence& how) : how_(how), units_(how.state_kernel.shape()[0]) {}

  Values Next(const Values& carries, const Value& given) const {
    if (how_.cell == Recurrence::kGru) return {NextOfGru(carries[0], given)};
    const Value gates = given + MatMul(carries[0], how_.state_kernel);
    if (how_.cell == Recurrence::kSimple) return {how_.activations[0](gates)};

    const auto gate = [&](int index, const Value& cell) {
      const Value own = Gate(gates, index);
      return how_.activations[0](how_.peepholes ? own + Gate(how_.peepholes, index) * cell : own);
    };
    const Value taken = gate(0, carries[1]);
    const Value kept = how_.couples_gates ? 1 - taken : gate(2, carries[1]);
    const Value fresh = taken * how_.activations[1](Gate(gates, 3));
    const Value cell = kept * carries[1] + fresh;
    const Value shown = gate(1, cell);
    return {shown * how_.activations[2](cell), cell};
  }

 private:
  Value Gate(const Value& gates, int index, int count = 1) const {
    return Slice(gates, -1, index * units_, (index + count) * units_);
  }

  Value NextOfGru(const Value& state, const Value& given) const {
    Value own =
        MatMul(state, how_.resets_after ? how_.state_kernel : Gate(how_.state_kernel, 0, 2));
    if (how_.resets_after) own = AddPresent(own, how_.state_bias);
    const auto gate = [&](int index) {
      const Value of_input = Gate(given, index);
      return how_.activations[0](of_input + Gate(own, index));
    };
    const Value update = gate(0);
    const Value reset = gate(1);
    const Value gated = reset * (how_.resets_after ? Gate(own, 2) : state);
    const Value of_state = how_.resets_after ? gated : MatMul(gated, Gate(how_.state_kernel, 2));
    const Value candidate = how_.activations[1](Gate(given, 2) + of_state);
    return candidate + update * (state - candidate);
  }

  const Recurrence& how_;
  int64_t units_;
};

RecurrentResult RecurrentLayer(const std::string& name, const Value& x, int64_t units,
                               const RecurrentOptions& options, Recurrence how) {
  const int64_t in = ChannelsOf(x, name);
  if (x.rank() != 3 || units < 1) {
    Fail("layer '{}' needs an input [batch, time, channels] and at least 1 unit, but has {} and {}",
         name, ToString(x.type()), units);
  }
  Graph graph = x.graph();
  const NameScope scope(graph, name);
  const auto variable = [&](const std::string& part, const Shape& shape) {
    return graph.Variable(part, shape, TorchUniform({.in = units}), {x.dtype()});
  };
  const int64_t width = how.cell * units;
  how.input_kernel = variable("kernel", {in, width});
  how.state_kernel = variable("state_kernel", {units, width});
  how.input_bias = variable("bias", {width});
  how.state_bias = variable("state_bias", {width});
  how.first_state = options.first_state;
  how.first_cell = options.first_cell;
  how.lengths = options.lengths;
  how.activations = {Sigmoid, Tanh, Tanh};
  how.reverse = options.reverse;
  how.recompute = options.recompute;
  RecurrentResult result = Recur(Transpose(x, {1, 0, 2}), how);
  result.sequence = Transpose(result.sequence, {1, 0, 2});
  return result;
}

}  // namespace

RecurrentResult Recur(const Value& x, const Recurrence& how) {
  Graph graph = x.graph();
  const Value zeros = SizedZeros(graph, {SizeAlong(x, 1), how.state_kernel.shape()[0]}, x.dtype());
  Values carries = {how.first_state ? BroadcastLike(how.first_state, zeros) : zeros};
  if (how.cell == Recurrence::kLstm)
    carries.push_back(how.first_cell ? BroadcastLike(how.first_cell, zeros) : zeros);
  const Value bias = how.resets_after ? how.input_bias : AddPresent(how.input_bias, how.state_bias);
  // The inputs' part of the gates is one product for all steps, which is faster than many small
  // ones. But for few channels, storing it costs more than it saves; the bias is then one more.
  const int64_t channels = how.input_kernel.shape()[0];
  const bool by_step = bias && channels > 0 && 4 * channels <= how.state_kernel.shape()[0];
  const Value kernel =
      by_step ? Concat({how.input_kernel, ExpandDims(bias, {0})}, 0) : how.input_kernel;
  Values sequences = {by_step ? Concat({x, OnesLike(Slice(x, 2, 0, 1))}, 2)
                              : AddPresent(MatMul(x, kernel), bias)};
  if (how.lengths) {
    const Value times = ExpandDims(Iota(graph, SizeAlong(x, 0)), {1, 2});
    // Looking the lengths up refuses those that are negative or too long.
    const Value lengths = graph.Add("Gather", {Iota(graph, SizeAlong(x, 0) + 1), how.lengths},
                                    {{"axis", int64_t{0}}, {"from_end", false}}, "length");
    sequences.push_back(times < ExpandDims(lengths, {1}));
  }
  const auto step = [&](const Values& carried, const Values& slices) {
    ScanResult next = {Cell(how).Next(carried, by_step ? MatMul(slices[0], kernel) : slices[0])};
    next.outputs = {how.lengths ? Where(slices[1], next.carries[0], 0) : next.carries[0]};
    for (size_t k = 0; how.lengths && k < carried.size(); ++k)
      next.carries[k] = Where(slices[1], next.carries[k], carried[k]);
    return next;
  };
  const ScanResult all =
      Scan(carries, sequences, step, {.reverse = how.reverse, .recompute = how.recompute});
  return {all.outputs[0], all.carries[0], all.carries.size() > 1 ? all.carries[1] : Value()};
}

RecurrentResult Lstm(const std::string& name, const Value& x, int64_t units,
                     const RecurrentOptions& options) {
  return RecurrentLayer(name, x, units, options, {.cell = Recurrence::kLstm});
}

RecurrentResult Gru(const std::string& name, const Value& x, int64_t units,
                    const RecurrentOptions& options) {
  return RecurrentLayer(name, x, units, options, {.cell = Recurrence::kGru, .resets_after = true});
}

}  // namespace gr::nn
