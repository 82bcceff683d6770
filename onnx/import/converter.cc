#include "graphrun/onnx/import/converter.h"

#include <algorithm>
#include <deque>

#include "graphrun/graph/kernel.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

using Inputs = std::vector<Binding*>;
using Outputs = std::vector<Call::Output>;

// Larger tensors are left to the graph, unless a shape depends on them.
constexpr int64_t kLargestFolded = 4096;
constexpr int64_t kLargestDeciding = 1 << 22;
// For all of a model's folding, which bounds the time and memory that a small file can ask for.
constexpr int64_t kMostFoldedElements = 1 << 25;
constexpr double kMostFoldedFlops = 1 << 30;
constexpr size_t kMostScratchBytes = size_t{64} << 20;
// Functions and sequences let a few bytes stand for many nodes, so these must stay in proportion.
constexpr int64_t kWorkOfAnyModel = 1 << 18;
constexpr int64_t kWorkPerEdge = 32;
constexpr size_t kLongestScopeName = 200;

// Without the sizes of 0, which leave a tensor empty but not a kernel's loops short.
int64_t ExtentOf(Shape shape) {
  std::erase(shape, 0);
  return shape.elements();
}

// A window's pads can ask for any amount, however small the tensors are.
size_t ScratchBytesOf(const OpContext& context) {
  const OpDef& op = *context.node().op;
  if (!op.flops || !CpuKernels().Has(op.name) || !NeedsKernel(context)) return 0;
  const Kernel kernel = CpuKernels().Make(context);
  return std::max(kernel.scratch_bytes, kernel.piece_scratch_bytes);
}

// The outputs of each node, if the graph is made of constants alone.
std::optional<std::vector<std::vector<Tensor>>> Evaluate(const GraphDef& graph) {
  std::vector<std::vector<Tensor>> results;
  for (const Node& node : graph.nodes) {
    if (node.Is("Constant")) {
      results.push_back({node.attrs.GetTensor("value")});
      continue;
    }
    if (node.op->impure) return std::nullopt;
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(results[input.node][input.output]);
    results.push_back(RunKernel(CpuKernels(), {graph, node}, inputs));
  }
  return results;
}

// That of the first float, whose type the results of nearly all operators have.
std::optional<DType> HalfAmong(const Inputs& inputs) {
  for (const Binding* input : inputs) {
    if (input != nullptr && IsFloat(input->dtype())) return input->half;
  }
  return std::nullopt;
}

class Converter {
 public:
  Converter(const Program& program, Graph graph, Bindings& bindings, GradientRules* gradients,
            BatchFreer* freer, bool local_batch_norm)
      : program_(program),
        graph_(std::move(graph)),
        bindings_(bindings),
        gradients_(gradients),
        freer_(freer),
        local_batch_norm_(local_batch_norm),
        most_work_(kWorkOfAnyModel + kWorkPerEdge * program.edges_in_file),
        work_(-std::ssize(graph_.def().nodes)) {}

  void Add(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      try {
        Add(step);
      } catch (const Error&) {
        RethrowAt(Describe(step.node), std::current_exception());
      }
    }
  }

 private:
  void Add(const Step& step) {
    Spend(step.node.input_size() + step.node.output_size());
    std::string name = step.node.name().empty() ? step.node.output(0) : step.node.name();
    name.erase(0, name.find_first_not_of("/$"));
    const NameScope scope(graph_, name.substr(0, kLongestScopeName));
    if (local_batch_norm_ && step.op->name == "BatchNormalization") graph_.scope().local = true;
    const std::optional<Step> simpler = AsLayerNorm(step, producers_, bindings_);
    Outputs outputs = Run(simpler ? *simpler : step);
    for (int i = 0; i < step.node.output_size(); ++i) {
      const std::string& output = step.node.output(i);
      std::optional<Binding>& binding = outputs[i].binding;
      if (output.empty() || !binding) continue;
      if (const Sizes* elements = binding->elements()) Spend(std::ssize(*elements));
      if (const auto* sequence = binding->sequence()) Spend(std::ssize(*sequence));
      bindings_.emplace(output, std::move(*binding));
      producers_[output] = &step;
    }
  }

  // A body may be converted several times, so its names go afterwards.
  std::vector<Binding> RunBody(const Body& body, std::vector<Binding> arguments) {
    if (arguments.size() != body.inputs.size())
      Fail("its {} must have {} inputs, not {}", body.attribute, arguments.size(),
           body.inputs.size());
    Spend(1 + std::ssize(arguments) + std::ssize(body.outputs));
    for (size_t i = 0; i < arguments.size(); ++i)
      bindings_.emplace(body.inputs[i], std::move(arguments[i]));
    Add(body.steps);
    std::vector<Binding> results;
    results.reserve(body.outputs.size());
    for (const std::string& name : body.outputs) results.push_back(BindingOf(name));
    for (const std::string& name : body.inputs) bindings_.erase(name);
    for (const Step& step : body.steps) {
      for (const std::string& name : step.node.output()) {
        bindings_.erase(name);
        producers_.erase(name);
      }
    }
    return results;
  }

  Binding& BindingOf(const std::string& name) {
    const auto found = bindings_.find(name);
    if (found == bindings_.end()) Fail("the node that should give '{}' has no such output", name);
    return found->second;
  }

  // A few integers from the data become sizes where shape arithmetic first takes them. Later they
  // would be joined with what is known, such as a -1, and hide it.
  void TakeAsSizes(Binding& x) {
    const Size count = ProductOf(x.sizes());
    const bool is_integer = x.dtype() == kInt32 || x.dtype() == kInt64;
    if (x.settled || !is_integer || !count.known() || count.number() > int64_t{2} * kMaxRank)
      return;
    const Value vector = Cast(x.In(graph_).Reshaped({count}).Plain(), kInt64);
    Sizes elements;
    for (int64_t i = 0; i < count.number(); ++i)
      elements.push_back(DataSize(Squeeze(Slice(vector, 0, i, i + 1), {0})));
    x = Binding({x.dtype(), ShapeOf(x.sizes())}, elements);
  }

  // Counts work that is about that of a node. The graph's own nodes count too.
  void Spend(int64_t work) {
    work_ += work;
    if (work_ + std::ssize(graph_.def().nodes) <= most_work_) return;
    Fail("the model comes to more than {} nodes and values, which is too much for its size",
         most_work_);
  }

  std::optional<Sizes> ElementsOf(const Binding& binding) {
    // Each element of an array takes nodes.
    Spend(0);
    return binding.AsSizes();
  }

  Outputs Run(const Step& step) {
    Inputs inputs;
    for (const std::string& name : step.node.input()) {
      inputs.push_back(name.empty() ? nullptr : &BindingOf(name));
      if (program_.sizing.contains(name)) TakeAsSizes(*inputs.back());
    }
    if (freer_ != nullptr) freer_->Adapt(step, inputs);
    const auto convert = [&](const Inputs& changed) { return Run(step, changed); };
    Outputs outputs =
        gradients_ != nullptr ? gradients_->Apply(step, inputs, convert) : convert(inputs);
    if (freer_ != nullptr) freer_->ExpectRowsApart(step, inputs, outputs);
    return outputs;
  }

  Outputs Run(const Step& step, const Inputs& inputs) {
    if (!step.bodies.empty()) return CallOn(graph_, step, inputs);
    bool settled = !step.op->is_random;
    bool constant = settled;
    bool has_sizes = false;
    for (int i = 0; i < std::ssize(inputs) && i < step.op->types_from; ++i) {
      if (inputs[i] == nullptr) continue;
      settled &= inputs[i]->settled;
      constant &= inputs[i]->constant() != nullptr;
      has_sizes |= inputs[i]->elements() != nullptr;
    }
    std::optional<Outputs> outputs;
    if (constant && step.op->name != "Identity") outputs = Fold(step, inputs);
    if (has_sizes && step.op->moves > 0) outputs = MoveSizes(step, inputs);
    if (has_sizes && step.op->on_sizes) outputs = ComputeSizes(step, inputs);
    if (!outputs) outputs = CallOn(graph_, step, inputs);
    for (int i = 0; i < step.node.output_size(); ++i) {
      std::optional<Binding>& binding = (*outputs)[i].binding;
      if (!binding || binding->sequence() != nullptr) continue;
      const bool names_type = step.op->name.starts_with("Cast") ||
                              step.op->attributes.find("dtype") != std::string::npos;
      if (binding->dtype() == kFloat32)
        binding->half = names_type ? std::nullopt : HalfAmong(inputs);
      binding = Widened(std::move(*binding), graph_);
      binding->settled = settled;
    }
    return std::move(*outputs);
  }

  Outputs CallOn(const Graph& graph, const Step& step, const Inputs& inputs) {
    Outputs outputs;
    for (const std::string& name : step.node.output()) {
      outputs.push_back({program_.read.contains(name), program_.needed.contains(name)});
    }
    const auto body = [&](std::string_view attribute) -> const Body& {
      const auto found = std::ranges::find(step.bodies, attribute, &Body::attribute);
      if (found == step.bodies.end()) Fail("attribute '{}' must be a graph", attribute);
      return *found;
    };
    const Call::Surroundings around = {
        [&](std::string_view attribute, std::vector<Binding> arguments) {
          return RunBody(body(attribute), std::move(arguments));
        },
        [&](std::string_view attribute) {
          return std::ranges::any_of(body(attribute).inputs, [&](const std::string& name) {
            return program_.sizing.contains(name);
          });
        },
        program_.is_from_pytorch};
    return Call(step.node, step.opset, graph, inputs, outputs, around).Convert(*step.op);
  }

  // Converts a step on constants into a graph of its own, and runs that.
  std::optional<Outputs> Fold(const Step& step, Inputs inputs) {
    const bool decides = std::ranges::any_of(step.node.output(), [&](const std::string& name) {
      return program_.deciding.contains(name);
    });
    const int64_t largest = decides ? kLargestDeciding : kLargestFolded;
    // Copies, since a binding keeps the node that it gets.
    std::deque<Binding> copies;
    for (int i = 0; i < std::ssize(inputs) && i < step.op->types_from; ++i) {
      if (inputs[i] == nullptr) continue;
      if (!Afford(inputs[i]->constant()->elements(), largest)) return std::nullopt;
      inputs[i] = &copies.emplace_back(*inputs[i]->constant());
    }
    const Graph scratch;
    Outputs outputs = CallOn(scratch, step, inputs);
    Spend(std::ssize(scratch.def().nodes));
    std::map<size_t, ValueId> results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::optional<Binding>& binding = outputs[i].binding;
      if (!binding || binding->constant() != nullptr || binding->elements() != nullptr) continue;
      if (binding->sequence() != nullptr) return std::nullopt;
      results[i] = binding->In(scratch).Plain().id();
    }
    for (const Node& node : scratch.def().nodes) {
      if (!Afford({scratch.def(), node}, largest)) return std::nullopt;
    }
    const auto values = Evaluate(scratch.def());
    if (!values) return std::nullopt;
    for (const auto& [i, id] : results) outputs[i].binding = (*values)[id.node][id.output];
    return outputs;
  }

  bool Afford(int64_t elements, int64_t largest) {
    if (elements < 0 || elements > std::min(largest, kMostFoldedElements - folded_)) return false;
    folded_ += elements;
    return true;
  }

  bool Afford(const OpContext& context, int64_t largest) {
    for (const TensorType& type : context.node().types) {
      if (!Afford(type.shape.elements(), largest)) return false;
      if (ExtentOf(type.shape) > kLargestDeciding) return false;
    }
    const double flops = Flops(context);
    if (flops > kMostFoldedFlops - flops_ || ScratchBytesOf(context) > kMostScratchBytes)
      return false;
    flops_ += flops;
    return true;
  }

  // Moves the numbers of the elements, as constants, and then looks them up.
  std::optional<Outputs> MoveSizes(const Step& step, Inputs inputs) {
    Sizes table;
    std::deque<Binding> numbered;
    if (std::ranges::count(inputs, nullptr) > 0 && step.op->moves > 1) return std::nullopt;
    if (inputs[0] == nullptr) return std::nullopt;
    const DType dtype = inputs[0]->dtype();
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (i >= step.op->moves) {
        if (inputs[i] != nullptr && inputs[i]->constant() == nullptr) return std::nullopt;
        continue;
      }
      const std::optional<Sizes> elements = ElementsOf(*inputs[i]);
      if (!elements || inputs[i]->dtype() != dtype) return std::nullopt;
      const Ints numbers = Span(std::ssize(table), std::ssize(table) + std::ssize(*elements));
      table.insert(table.end(), elements->begin(), elements->end());
      inputs[i] = &numbered.emplace_back(Tensor::Of(ShapeOf(inputs[i]->sizes()), numbers));
    }
    std::optional<Outputs> outputs = Fold(step, inputs);
    if (!outputs) return std::nullopt;
    for (Call::Output& output : *outputs) {
      const Tensor* numbers = output.binding ? output.binding->constant() : nullptr;
      if (numbers == nullptr || numbers->elements() > Binding::kMostElements) return std::nullopt;
      Sizes elements;
      for (const int64_t number : IntegersOf(*numbers)) elements.push_back(table[number]);
      output.binding = Binding({dtype, numbers->shape()}, elements);
    }
    return outputs;
  }

  // For operands of one shape, or of one element.
  std::optional<Outputs> ComputeSizes(const Step& step, const Inputs& inputs) {
    if (std::ranges::count(inputs, nullptr) > 0) return std::nullopt;
    const DType dtype = inputs.back()->dtype();
    std::vector<Sizes> operands;
    Shape shape;
    for (const Binding* input : inputs) {
      const std::optional<Sizes> elements = ElementsOf(*input);
      const bool is_condition = step.op->name == "Where" && operands.empty();
      if (!elements || input->dtype() != (is_condition ? kBool : dtype)) return std::nullopt;
      operands.push_back(*elements);
      Shape own = ShapeOf(input->sizes());
      if (own.rank() > 1 || dtype == kBool) return std::nullopt;
      if (shape.elements() != 1 && own.elements() != 1 && own != shape) return std::nullopt;
      if (shape.empty() || own.elements() != 1) shape = std::move(own);
    }
    Sizes results;
    for (int64_t i = 0; i < shape.elements(); ++i) {
      Sizes arguments;
      for (const Sizes& operand : operands) {
        arguments.push_back(operand[operand.size() == 1 ? 0 : i]);
      }
      const std::optional<Size> result = step.op->on_sizes(dtype, arguments);
      if (!result) return std::nullopt;
      results.push_back(*result);
    }
    return Outputs{{.binding = Binding({step.op->gives_bools ? kBool : dtype, shape}, results)}};
  }

  const Program& program_;
  Graph graph_;
  Bindings& bindings_;
  GradientRules* gradients_;
  BatchFreer* freer_;
  const bool local_batch_norm_;
  std::unordered_map<std::string, const Step*> producers_;
  const int64_t most_work_;
  int64_t work_;
  int64_t folded_ = 0;
  double flops_ = 0;
};

}  // namespace

void Convert(const Program& program, const Graph& graph, Bindings& bindings,
             GradientRules* gradients, BatchFreer* freer, bool local_batch_norm) {
  Converter(program, graph, bindings, gradients, freer, local_batch_norm).Add(program.steps);
}

}  // namespace gr::onnx_import
