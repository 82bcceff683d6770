// RNN, GRU and LSTM.
#include <algorithm>
#include <cctype>

#include "graphrun/nn/recurrence.h"
#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

using nn::Recurrence;

// The activations of all directions. Each takes the next alpha and beta only if it has such.
class ActivationReader {
 public:
  explicit ActivationReader(const Call& call)
      : alphas_(call.has("activation_alpha") ? call.FloatList("activation_alpha")
                                             : std::vector<float>()),
        betas_(call.has("activation_beta") ? call.FloatList("activation_beta")
                                           : std::vector<float>()) {}

  Recurrence::Activation Next(std::string name) {
    std::ranges::transform(name, name.begin(),
                           [](unsigned char letter) { return std::tolower(letter); });
    if (name == "sigmoid") return Sigmoid;
    if (name == "tanh") return Tanh;
    if (name == "relu") return Relu;
    if (name == "softsign") return Softsign;
    if (name == "softplus") return Softplus;
    if (name == "leakyrelu")
      return [a = Take(alphas_, 0.01F)](const Value& x) { return LeakyRelu(x, a); };
    if (name == "thresholdedrelu")
      return [a = Take(alphas_, 1)](const Value& x) { return Where(x > a, x, 0); };
    if (name == "elu") return [a = Take(alphas_, 1)](const Value& x) { return Elu(x, a); };
    const bool is_hard = name == "hardsigmoid";
    const double a = Take(alphas_, is_hard ? 0.2F : 1);
    const double b = Take(betas_, is_hard ? 0.5F : name == "affine" ? 0 : 1);
    if (is_hard) return [=](const Value& x) { return Clip(x * a + b, 0, 1); };
    if (name == "affine") return [=](const Value& x) { return x * a + b; };
    if (name == "scaledtanh") return [=](const Value& x) { return Tanh(x * b) * a; };
    Fail("there is no activation '{}'", name);
  }

 private:
  static double Take(std::vector<float>& values, float otherwise) {
    if (values.empty()) return otherwise;
    const double value = values[0];
    values.erase(values.begin());
    return value;
  }

  std::vector<float> alphas_, betas_;
};

std::vector<Recurrence::Activation> ActivationsOf(const Call& call, Recurrence::Cell cell,
                                                  size_t directions) {
  std::vector<std::string> usual = {"Sigmoid", "Tanh", "Tanh"};
  usual.resize(cell - 1);
  if (cell == Recurrence::kSimple) usual = {"Tanh"};
  const std::vector<std::string> given =
      call.has("activations") ? call.WordList("activations") : usual;
  if (given.empty() || given.size() % usual.size() != 0)
    Fail("it needs {} activations for each direction", usual.size());
  ActivationReader reader(call);
  std::vector<Recurrence::Activation> all;
  for (size_t i = 0; i < directions * usual.size(); ++i) {
    all.push_back(reader.Next(given[i % given.size()]));
    // The cell itself is not clipped on its way out.
    if (!call.has("clip") || i % usual.size() == 2) continue;
    all.back() = [plain = all.back(), bound = call.Float("clip")](const Value& x) {
      return plain(Clip(x, -bound, bound));
    };
  }
  return all;
}

Binding ConvertRecurrent(Call& call, Recurrence::Cell cell) {
  const std::string direction = call.Word("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const bool batch_first = call.Flag("layout");
  const Array x = call.input().Transposed(batch_first ? Ints{1, 0, 2} : Ints{0, 1, 2});
  const int64_t units =
      call.has("hidden_size") ? call.Int("hidden_size") : call.input(2).size(-1).number();
  if (units < 1 || units > kMaxElements) Fail("it cannot have {} units", units);
  const int64_t width = cell * units;
  const std::vector<Recurrence::Activation> activations = ActivationsOf(call, cell, directions);
  const Value steps = x.Plain();

  std::vector<Array> results[3];
  for (int d = 0; d < directions; ++d) {
    // This direction's part of an input, which must then have these sizes.
    const auto own = [&](int input, const Sizes& sizes, int axis = 0) {
      const Array& all = call.input(input);
      if (all.rank() != std::ssize(sizes) + 1 ||
          (all.size(axis).known() && all.size(axis) != directions)) {
        Fail("input {} is {}, which does not fit {} directions", input, ToString(all.sizes()),
             directions);
      }
      return Part(all, axis, d, 1).Reshaped(sizes);
    };
    const auto state = [&](int input) {
      return call.has_input(input)
                 ? own(input, {call.input(input).size(batch_first ? 0 : 1), units}, batch_first)
                       .Plain()
                 : Value();
    };
    const Value biases = call.has_input(3) ? own(3, {2 * width}).Plain() : Value();
    const size_t each = activations.size() / directions;
    const Recurrence how = {
        .cell = cell,
        .input_kernel = own(1, {width, x.size(2)}).InOrder({1, 0}),
        .state_kernel = own(2, {width, units}).InOrder({1, 0}),
        .input_bias = biases ? Slice(biases, 0, 0, width) : Value(),
        .state_bias = biases ? Slice(biases, 0, width) : Value(),
        .peepholes = call.has_input(7) ? own(7, {3 * units}).Plain() : Value(),
        .first_state = state(5),
        .first_cell = state(6),
        .lengths = call.has_input(4) ? call.input(4).Plain() : Value(),
        .activations = {activations.data() + d * each, activations.data() + (d + 1) * each},
        .reverse = d == 1 || direction == "reverse",
        .couples_gates = call.Flag("input_forget"),
        .resets_after = call.Flag("linear_before_reset")};
    const nn::RecurrentResult result = nn::Recur(steps, how);
    // The directions lie side by side, as the next layer takes them.
    results[0].push_back(Unsqueezed({result.sequence, {x.size(0), x.size(1), units}}, 2));
    results[1].push_back(Unsqueezed({result.state, {x.size(1), units}}, 1));
    if (result.cell) results[2].push_back(Unsqueezed({result.cell, {x.size(1), units}}, 1));
  }
  for (int k = 1; k < 3 && !results[k].empty(); ++k) {
    call.Give(k, Joined(results[k], 1).Transposed(batch_first ? Ints{0, 1, 2} : Ints{1, 0, 2}));
  }
  return Joined(results[0], 2).Transposed(batch_first ? Ints{1, 0, 2, 3} : Ints{0, 2, 1, 3});
}

}  // namespace

std::vector<Operator> RecurrentOperators() {
  return {
      {"RNN", [](Call& call) { return ConvertRecurrent(call, Recurrence::kSimple); }, 3, 6, 2,
       "activation_alpha activation_beta activations clip direction hidden_size layout"},
      {"GRU", [](Call& call) { return ConvertRecurrent(call, Recurrence::kGru); }, 3, 6, 2,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "linear_before_reset"},
      {"LSTM", [](Call& call) { return ConvertRecurrent(call, Recurrence::kLstm); }, 3, 8, 3,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget "
       "layout"},
  };
}

}  // namespace gr::onnx_import
