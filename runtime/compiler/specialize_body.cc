#include "graphrun/runtime/compiler/specialize_body.h"

#include <algorithm>

namespace gr {

InputBinding ArgumentOf(const OpContext& context, int input) {
  InputBinding binding{context.input(input)};
  if (const Tensor* constant = context.constant(input)) binding.constant = *constant;
  return binding;
}

std::vector<InputBinding> TurnArguments(const OpContext& loop, int carries, int sequences) {
  std::vector<InputBinding> arguments;
  for (int i = 0; i < loop.input_count(); ++i) {
    InputBinding& argument = arguments.emplace_back(ArgumentOf(loop, i));
    if (i < carries + sequences) argument.constant.reset();
    if (i >= carries && i < carries + sequences)
      argument.type.shape.erase(argument.type.shape.begin());
  }
  return arguments;
}

GraphDef SpecializeBody(const Subgraph& body, const std::vector<InputBinding>& arguments,
                        const Ints& unused, Specialization how) {
  GraphDef graph = body.def();
  for (size_t i = 0; i < arguments.size(); ++i) {
    graph.nodes[i] = {
        .name = std::to_string(i), .op = &FindOp("Input"), .attrs = {{"type", arguments[i].type}}};
  }
  for (Node& node : graph.nodes) InferNode(graph, node);
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    const bool is_unused = std::ranges::count(unused, k) > 0;
    graph.outputs[k].name = is_unused ? "" : std::to_string(arguments.size() + k);
  }
  std::erase_if(graph.outputs, [](const OutputDef& output) { return output.name.empty(); });
  how.bind = [&](const Node& input) { return arguments[std::stoi(input.name)]; };
  return Specialize(std::move(graph), how);
}

}  // namespace gr
