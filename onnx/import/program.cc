#include "graphrun/onnx/import/program.h"

#include <algorithm>
#include <map>

#include "graphrun/base/limits.h"
#include "graphrun/base/memory.h"

namespace gr::onnx_import {
namespace {

using onnx_proto::AttributeProto;
using onnx_proto::NodeProto;

// A message may name one node many times.
std::string Shortened(std::string_view name) {
  constexpr size_t kLongestShown = 300;
  return fmt::format("{}{}", name.substr(0, kLongestShown),
                     name.size() > kLongestShown ? "..." : "");
}

// Collects what cannot be imported, so that the user learns of all of it at once.
class Gaps {
 public:
  void Add(const std::string& what, const std::string& where) {
    Gap& gap = gaps_[what];
    if (gap.count++ == 0) gap.first = where;
  }

  void AddUnlessKnown(int64_t data_type, const std::string& where) {
    if (!DTypeFromOnnx(data_type)) Add("element type " + OnnxTypeName(data_type), where);
  }

  void ThrowIfAny() const {
    if (gaps_.empty()) return;
    std::vector<std::string> list;
    list.reserve(gaps_.size());
    for (const auto& [what, gap] : gaps_) {
      const std::string more = gap.count > 1 ? fmt::format(" and {} more", gap.count - 1) : "";
      list.push_back(fmt::format("{}: {}{}", what, gap.first, more));
    }
    Fail("the model uses what is not supported (see docs/onnx-operators.md): {}", Join(list, "; "));
  }

 private:
  struct Gap {
    std::string first;
    int64_t count = 0;
  };
  std::map<std::string, Gap> gaps_;
};

void CheckDeclared(const onnx_proto::ValueInfoProto& value, std::string_view role, Gaps& gaps) {
  const std::string where = fmt::format("{} '{}'", role, value.name());
  const onnx_proto::TypeProto& type = value.type();
  if (type.has_tensor_type()) {
    const int data_type = type.tensor_type().elem_type();
    if (data_type != 0 || role == "input") gaps.AddUnlessKnown(data_type, where);
    if (type.tensor_type().shape().dim_size() > kMaxRank) {
      gaps.Add(fmt::format("more than {} axes", kMaxRank), where);
    }
  } else if (type.value_case() != onnx_proto::TypeProto::VALUE_NOT_SET || role == "input") {
    gaps.Add("a type other than a dense tensor", where);
  }
}

bool Lists(std::string_view words, const std::string& word) {
  return !word.empty() && word.find(' ') == std::string::npos &&
         fmt::format(" {} ", words).find(" " + word + " ") != std::string::npos;
}

// Returns null if the operator is not supported.
const Operator* CheckNode(const NodeProto& node, Gaps& gaps) {
  const std::string where = Describe(node);
  const std::string& type = node.op_type();
  const bool is_standard = IsDefaultDomain(node.domain());
  const std::string full_name = is_standard ? type : node.domain() + "." + type;
  const Operator* op = FindOperator(full_name);
  if (op == nullptr) gaps.Add("operator " + full_name, where);
  Names seen;
  for (const AttributeProto& attribute : node.attribute()) {
    const std::string& name = attribute.name();
    if (!seen.insert(name).second) Fail("{} has the attribute '{}' twice", where, name);
    if (op == nullptr) continue;
    if (!Lists(op->attributes, name)) {
      gaps.Add(fmt::format("attribute '{}' of {}", name, type), where);
    }
    if (attribute.has_t()) gaps.AddUnlessKnown(attribute.t().data_type(), where);
    if (type == "Cast" && name == "to") gaps.AddUnlessKnown(attribute.i(), where);
  }
  return op;
}

void FindOperators(std::vector<Step>& steps, Gaps& gaps) {
  for (Step& step : steps) {
    step.op = CheckNode(step.node, gaps);
    for (Body& body : step.bodies) FindOperators(body.steps, gaps);
    if (step.op == nullptr || !IsDefaultDomain(step.node.domain()) ||
        (step.opset >= kOldestOpset && step.opset <= kNewestOpset))
      continue;
    const std::string opset = step.opset == 0 ? "no opset" : fmt::format("opset {}", step.opset);
    const bool is_old = step.opset > 0 && step.opset < kOldestOpset;
    gaps.Add(fmt::format("{}, not one from {} to {}{}", opset, kOldestOpset, kNewestOpset,
                         is_old ? " (export it again, or raise it with "
                                  "onnx.version_converter.convert_version(model, 13))"
                                : ""),
             Describe(step.node));
  }
}

void CheckSupport(const onnx_proto::GraphProto& graph, std::vector<Step>& steps) {
  Gaps gaps;
  for (const auto& input : graph.input()) CheckDeclared(input, "input", gaps);
  for (const auto& output : graph.output()) CheckDeclared(output, "output", gaps);
  for (const auto& tensor : graph.initializer()) {
    gaps.AddUnlessKnown(tensor.data_type(), fmt::format("initialiser '{}'", tensor.name()));
  }
  for (const auto& sparse : graph.sparse_initializer()) {
    gaps.Add("sparse tensors", fmt::format("initialiser '{}'", sparse.values().name()));
  }
  FindOperators(steps, gaps);
  gaps.ThrowIfAny();
}

void CheckEdges(const std::vector<Step>& steps, Names& defined) {
  for (const auto& [node, opset, op, bodies] : steps) {
    if (node.input_size() < op->min_inputs || node.input_size() > op->max_inputs) {
      Fail("{} cannot have {} inputs", Describe(node), node.input_size());
    }
    if (node.output_size() < 1 || node.output_size() > op->max_outputs) {
      Fail("{} cannot have {} outputs", Describe(node), node.output_size());
    }
    for (const std::string& input : node.input()) {
      if (input.empty() || defined.contains(input)) continue;
      Fail("{} reads '{}', which no input, initialiser or earlier node gives", Describe(node),
           input);
    }
    for (const Body& body : bodies) {
      defined.insert(body.inputs.begin(), body.inputs.end());
      CheckEdges(body.steps, defined);
      for (const std::string& output : body.outputs) {
        if (!defined.contains(output))
          Fail("nothing gives the output '{}' in {}", output, Describe(node));
      }
      for (const std::string& input : body.inputs) defined.erase(input);
      for (const Step& step : body.steps) {
        for (const std::string& output : step.node.output()) defined.erase(output);
      }
    }
    for (const std::string& output : node.output()) {
      if (output.empty() || defined.insert(output).second) continue;
      Fail("{} gives '{}', which already has a value", Describe(node), output);
    }
  }
}

void CheckEdges(const onnx_proto::GraphProto& graph, const std::vector<Step>& steps) {
  Names defined;
  for (const auto& tensor : graph.initializer()) {
    if (defined.insert(tensor.name()).second) continue;
    Fail("two initialisers are named '{}'", tensor.name());
  }
  Names inputs;
  for (const auto& input : graph.input()) {
    if (!inputs.insert(input.name()).second) Fail("two inputs are named '{}'", input.name());
  }
  defined.merge(inputs);
  if (defined.contains("")) Fail("an input or initialiser has no name");
  CheckEdges(steps, defined);
  for (const std::string& name : defined) {
    if (std::ssize(name) <= kMaxNameBytes) continue;
    Fail("the name '{}' has more than {} bytes", Shortened(name), kMaxNameBytes);
  }
  if (graph.output().empty()) Fail("the model has no outputs");
  for (const auto& output : graph.output()) {
    if (!defined.contains(output.name())) Fail("nothing gives the output '{}'", output.name());
  }
}

// The values that follow from the data of a step, or from chance.
Names VaryingValues(const onnx_proto::GraphProto& graph, const std::vector<Step>& steps,
                    const TensorMap& feeds) {
  Names varying;
  for (const auto& input : graph.input()) {
    if (!feeds.contains(input.name())) varying.insert(input.name());
  }
  for (const auto& tensor : graph.initializer()) varying.erase(tensor.name());
  ForEachStep(steps, [&](const Step& step) {
    bool varies = step.op->is_random;
    for (int i = 0; i < step.node.input_size() && i < step.op->types_from; ++i)
      varies |= varying.contains(step.node.input(i));
    for (const Body& body : step.bodies) {
      for (const std::string& output : body.outputs) varies |= varying.contains(output);
    }
    if (varies) varying.insert(step.node.output().begin(), step.node.output().end());
    varying.erase("");
  });
  return varying;
}

// Goes from the outputs back to the inputs.
void TraceUses(const std::vector<Step>& steps, const Names& varying, Program& program) {
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const NodeProto& node = step->node;
    const auto gives_one_of = [&](const Names& names) {
      return std::ranges::any_of(node.output(), [&](auto& name) { return names.contains(name); });
    };
    const bool is_needed = gives_one_of(program.needed);
    bool decides = gives_one_of(program.deciding);
    const bool sizes = gives_one_of(program.sizing) && step->op->DoesShapeArithmetic();
    for (const Body& body : step->bodies) {
      for (const std::string& output : body.outputs) {
        program.read.insert(output);
        if (is_needed) program.needed.insert(output);
        if (decides && !varying.contains(output)) program.deciding.insert(output);
      }
      TraceUses(body.steps, varying, program);
      for (const std::string& input : body.inputs) decides |= program.sizing.contains(input);
    }
    for (int i = 0; i < node.input_size(); ++i) {
      const std::string& input = node.input(i);
      if (input.empty()) continue;
      program.read.insert(input);
      if (is_needed) program.needed.insert(input);
      const bool is_setting = std::ranges::count(step->op->settings, i) > 0;
      const bool is_value = i < step->op->types_from;
      if ((is_setting || (decides && is_value)) && !varying.contains(input))
        program.deciding.insert(input);
      if (is_setting || (sizes && is_value)) program.sizing.insert(input);
    }
  }
}

template <typename Owner>
int64_t EdgesOf(const Owner& owner) {
  int64_t edges = 0;
  for (const NodeProto& node : owner.node()) {
    edges += node.input_size() + node.output_size();
    for (const AttributeProto& attribute : node.attribute()) edges += EdgesOf(attribute.g());
  }
  return edges;
}

}  // namespace

void ForEachStep(const std::vector<Step>& steps, const std::function<void(const Step&)>& visit) {
  for (const Step& step : steps) {
    for (const Body& body : step.bodies) ForEachStep(body.steps, visit);
    visit(step);
  }
}

Program ProgramOf(const onnx_proto::ModelProto& model, const TensorMap& feeds) {
  // A step, the binding of its output and one node of the graph.
  constexpr double kLeastBytesOfANode = 2048;
  const int nodes = model.graph().node_size();
  if (nodes > kMaxNodes) Fail("the model has {} nodes, but may have {}", nodes, kMaxNodes);
  ExpectMemory(nodes * kLeastBytesOfANode, fmt::format("a model of {} nodes", nodes));

  Program program{.steps = InlineFunctions(model),
                  .is_from_pytorch = model.producer_name() == "pytorch",
                  .edges_in_file = EdgesOf(model.graph())};
  for (const auto& function : model.functions()) program.edges_in_file += EdgesOf(function);
  CheckSupport(model.graph(), program.steps);
  CheckEdges(model.graph(), program.steps);
  for (const auto& output : model.graph().output()) program.needed.insert(output.name());
  program.read = program.needed;
  TraceUses(program.steps, VaryingValues(model.graph(), program.steps, feeds), program);
  return program;
}

std::string Describe(const NodeProto& node) {
  const std::string op = Shortened(node.op_type());
  if (!node.name().empty()) return fmt::format("node '{}' ({})", Shortened(node.name()), op);
  const std::string output = node.output().empty() ? "" : Shortened(node.output(0));
  return fmt::format("the {} node that gives '{}'", op, output);
}

}  // namespace gr::onnx_import
