#include "graphrun/runtime/interpreter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graphrun/base/messages.h"
#include "graphrun/graph/kernel.h"
#include "graphrun/graph/passes.h"
#include "graphrun/runtime/compiler/host_round.h"
#include "graphrun/runtime/compiler/step_float_mode.h"

namespace gr {
namespace {

class Interpreter {
 public:
  Interpreter(const GraphDef& graph, const SourceValues& sources)
      : graph_(graph), sources_(sources), values_(graph.nodes.size()) {
    for (const std::vector<int>& users : Users(graph)) uses_left_.push_back(users.size());
  }

  std::vector<int> Order() const {
    const std::vector<bool> late = LateNodes(graph_);
    std::vector<int> order;
    for (const bool wanted : {false, true}) {
      for (int n = 0; n < std::ssize(late); ++n) {
        if (late[n] == wanted) order.push_back(n);
      }
    }
    return order;
  }

  const std::vector<Tensor>& Run(int n) {
    const Node& node = graph_.nodes[n];
    if (node.is_input() || node.is_variable()) return values_[n] = {sources_(node)};
    if (node.is_constant()) return values_[n] = {*graph_.constant({n, 0})};
    if (node.is_blank()) return values_[n] = {Tensor()};
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) {
      inputs.push_back(Value(input));
      if (--uses_left_[input.node] == 0) values_[input.node].clear();
    }
    const StepFloatMode mode;
    return values_[n] = RunKernel(CpuKernels(), {graph_, node}, inputs);
  }

  // Throws a PeerFailure if another worker has failed. One that has `failed` itself sends zeros.
  const std::vector<Tensor>& Exchange(int n, Communicator& workers, bool failed) {
    const Node& node = graph_.nodes[n];
    std::vector<Tensor> sent;
    std::vector<void*> inputs;
    std::vector<void*> outputs;
    for (const ValueId input : node.inputs) {
      inputs.push_back(sent.emplace_back(failed ? Tensor(graph_.type(input)) : Value(input)).raw());
    }
    for (const TensorType& type : node.types)
      outputs.push_back(values_[n].emplace_back(type).raw());
    HostRound::Room room;
    const bool heard =
        HostRound({graph_, node}, workers, room).Run(inputs.data(), outputs.data(), failed);
    if (heard) throw PeerFailure();
    return values_[n];
  }

  const Tensor& Value(ValueId value) const { return values_[value.node][value.output]; }

 private:
  const GraphDef& graph_;
  const SourceValues& sources_;
  std::vector<std::vector<Tensor>> values_;
  std::vector<size_t> uses_left_;
};

// The first element that is NaN or infinite.
std::optional<double> NonFiniteElement(const Tensor& tensor) {
  return VisitDType(tensor.dtype(), [&]<typename T>(T) -> std::optional<double> {
    if constexpr (IsFloat(DTypeOf<T>())) {
      for (const double value : tensor.values<T>()) {
        if (!std::isfinite(value)) return value;
      }
    }
    return std::nullopt;
  });
}

// The earliest value from which bad values, or verdicts on them, lead to the node `check`. What
// arrives from another worker may have come from anything that was sent before.
std::optional<ValueId> TraceBack(const GraphDef& graph, int check,
                                 const std::map<ValueId, double>& bad) {
  std::vector<bool> on_trail(check + 1);
  on_trail[check] = true;
  std::optional<ValueId> earliest;
  bool left_the_worker = false;
  for (int n = check; n >= 0; --n) {
    const bool is_exchange = IsExchange(graph.nodes[n]);
    if (!on_trail[n] && !(is_exchange && left_the_worker)) continue;
    left_the_worker |= is_exchange;
    for (const ValueId input : graph.nodes[n].inputs) {
      if (bad.contains(input) && !IsExchange(graph.producer(input))) {
        earliest = std::min(input, earliest.value_or(input));
      }
      // Memories that each test a shard add up their verdicts as numbers.
      const auto& [dtype, shape] = graph.type(input);
      const bool is_verdict = dtype == kBool || (dtype == kInt32 && shape.elements() == 1);
      if (bad.contains(input) || is_verdict) on_trail[input.node] = true;
    }
  }
  return earliest;
}

}  // namespace

std::vector<Tensor> Interpret(const GraphDef& graph, const SourceValues& sources) {
  Interpreter interpreter(graph, sources);
  for (const int n : interpreter.Order()) interpreter.Run(n);
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const OutputDef& output : graph.outputs) outputs.push_back(interpreter.Value(output.value));
  return outputs;
}

NonFiniteCause FindFirstNonFinite(const GraphDef& graph, const SourceValues& sources,
                                  Communicator* workers) {
  Interpreter interpreter(graph, sources);
  const std::vector<bool> late = LateNodes(graph);
  std::map<ValueId, double> bad;
  bool failed = false;
  std::optional<int> check;
  for (int n = 0; n < std::ssize(late); ++n) {
    const bool is_exchange = IsExchange(graph.nodes[n]);
    if (late[n] || (failed && !is_exchange)) continue;
    try {
      int output = 0;
      for (const Tensor& value :
           is_exchange ? interpreter.Exchange(n, *workers, failed) : interpreter.Run(n)) {
        if (const std::optional<double> element = NonFiniteElement(value)) {
          bad[{n, output}] = *element;
        }
        ++output;
      }
    } catch (const Error& error) {
      // The other workers still wait for this one's exchanges.
      const bool leads_back = dynamic_cast<const NumericsError*>(&error) != nullptr ||
                              dynamic_cast<const PeerFailure*>(&error) != nullptr;
      if (!std::exchange(failed, true) && leads_back) check = n;
    }
  }
  const std::optional<ValueId> first = check ? TraceBack(graph, *check, bad) : std::nullopt;
  if (!first) return {};
  const Node& node = graph.producer(*first);
  return {fmt::format("{}{} {} {}", Describe(node),
                      node.tower >= 0 ? fmt::format(" in tower {}", node.tower) : "",
                      node.inputs.empty() ? "holds" : "first made",
                      std::isnan(bad[*first]) ? "NaN" : "an infinity"),
          RoundsBefore(graph, first->node)};
}

int RoundsBefore(const GraphDef& graph, int n) {
  while (--n >= 0) {
    if (IsExchange(graph.nodes[n])) return RoundOf({graph, graph.nodes[n]}).number + 1;
  }
  return 0;
}

}  // namespace gr
