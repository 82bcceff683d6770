#include "graphrun/runtime/cuda/unroll_scans.h"

#include "graphrun/base/messages.h"
#include "graphrun/graph/passes.h"
#include "graphrun/placer/writer.h"
#include "graphrun/runtime/compiler/missing_kernels.h"
#include "graphrun/runtime/compiler/specialize_body.h"

namespace gr {
namespace {

int64_t TurnsOf(const OpContext& scan) {
  return scan.input(static_cast<int>(scan.attrs().GetInt("carries"))).shape[0];
}

GraphDef BodyOf(const OpContext& scan) {
  const Attrs& attrs = scan.attrs();
  for (int i = 0; i < scan.input_count(); ++i) {
    if (!scan.input(i).shape.is_static()) return attrs.GetGraph("body").def();
  }
  return SpecializeBody(attrs.GetGraph("body"),
                        TurnArguments(scan, static_cast<int>(attrs.GetInt("carries")),
                                      static_cast<int>(attrs.GetInt("sequences"))),
                        attrs.GetInts("unused"));
}

double UnrolledNodes(const GraphDef& body, int64_t turns) {
  double each = 0;
  for (const Node& node : body.nodes)
    each += node.Is("Scan") ? UnrolledNodes(BodyOf({body, node}), TurnsOf({body, node})) : 1;
  return each * static_cast<double>(std::max<int64_t>(turns, 1));
}

bool IsShortEnough(const GraphDef& body, int64_t turns) {
  return UnrolledNodes(body, turns) <= 200'000;
}

class Unroller {
 public:
  Unroller(GraphDef& graph, int n)
      : graph_(graph),
        n_(n),
        scan_(graph.nodes[n]),
        carries_(static_cast<int>(scan_.attrs.GetInt("carries"))),
        sequences_(static_cast<int>(scan_.attrs.GetInt("sequences"))),
        turns_(TurnsOf({graph, scan_})),
        body_(BodyOf({graph, scan_})),
        copies_(body_.nodes.size(), {-1}) {}

  bool IsWorthIt(const fusion::HasKernel& has_kernel) const {
    const auto falls_back = [&](const Node& node) {
      return !node.Is("Scan") && FallsBackToCpu({body_, node}, has_kernel);
    };
    return IsShortEnough(body_, turns_) && std::ranges::none_of(body_.nodes, falls_back);
  }

  // Adds what stands for the scan's results to `replacements`.
  void Run(std::map<ValueId, ValueId>& replacements) && {
    std::vector<ValueId> arguments = scan_.inputs;
    // By result: its value in each turn.
    std::vector<std::vector<ValueId>> results(scan_.types.size());
    const bool reverse = scan_.attrs.GetBool("reverse");
    for (int64_t turn = 0; turn < turns_; ++turn) {
      name_ = fmt::format("{}/turn_{}/", scan_.name, turn + 1);
      CopyBody(arguments, reverse ? turns_ - 1 - turn : turn);
      for (const OutputDef& output : body_.outputs) {
        const size_t k = std::stoi(output.name) - scan_.inputs.size();
        results[k].push_back(CopyOf(output.value));
        if (k < carries_) arguments[k] = results[k].back();
      }
    }
    name_ = scan_.name + "/";
    const int64_t first_sum = std::ssize(results) - scan_.attrs.GetInt("sums");
    std::vector<int> ends;
    for (int k = 0; k < std::ssize(results); ++k) {
      if (reverse && k < first_sum) std::ranges::reverse(results[k]);
      // A carry is copied, as it may still be the variable that it started as.
      const ValueId result = scan_.types[k].bytes() == 0 ? Sum({}, scan_.types[k])
                             : k < carries_              ? Add("ReadVariable", {arguments[k]})
                             : k < first_sum && !results[k].empty()
                                 ? Stack(results[k])
                                 : Sum(results[k], scan_.types[k]);
      replacements[{n_, k}] = result;
      ends.push_back(result.node);
    }
    // It stays for the nodes that wait for it, and so that the turns are sorted into its place.
    Node marker = NodeBeside(scan_, scan_.name, "Constant", {{"value", Tensor(kBool, {})}});
    marker.after = std::move(ends);
    InferNode(graph_, marker);
    graph_.nodes[n_] = std::move(marker);
  }

 private:
  ValueId Add(std::string_view op, std::vector<ValueId> inputs, Attrs attrs = {}) {
    Node node = NodeBeside(scan_, name_ + std::string(op), op, std::move(attrs));
    node.inputs = std::move(inputs);
    node.after = scan_.after;
    return graph_.Add(std::move(node));
  }

  ValueId CopyOf(ValueId value) const {
    return {copies_[value.node].node, copies_[value.node].output + value.output};
  }

  void CopyBody(const std::vector<ValueId>& arguments, int64_t place) {
    for (size_t b = 0; b < body_.nodes.size(); ++b) {
      const Node& node = body_.nodes[b];
      if (node.is_input()) {
        const int i = std::stoi(node.name);
        const bool is_sequence = i >= carries_ && i < carries_ + sequences_;
        copies_[b] = is_sequence ? Slice(arguments[i], place) : arguments[i];
      } else if (!node.is_leaf() || !node.after.empty() || copies_[b].node < 0) {
        Node copy = NodeBeside(scan_, name_ + node.name, node.op->name, node.attrs);
        copy.types = node.types;
        if (!node.is_leaf()) copy.after = scan_.after;
        for (const ValueId input : node.inputs) copy.inputs.push_back(CopyOf(input));
        for (const int earlier : node.after) copy.after.push_back(copies_[earlier].node);
        copies_[b] = {static_cast<int>(graph_.nodes.size())};
        graph_.nodes.push_back(std::move(copy));
      }
    }
  }

  ValueId Slice(ValueId sequence, int64_t place) {
    const ValueId row = Add("Piece", {sequence}, {{"index", place}, {"count", turns_}});
    return Add("Squeeze", {row}, {{"axes", Ints{0}}});
  }

  ValueId Stack(std::vector<ValueId> slices) {
    for (ValueId& slice : slices) slice = Add("ExpandDims", {slice}, {{"axes", Ints{0}}});
    return Add("Concat", std::move(slices), {{"axis", int64_t{0}}});
  }

  ValueId Sum(const std::vector<ValueId>& terms, const TensorType& type) {
    ValueId sum = Add("Zeros", {}, {{"type", type}});
    for (const ValueId term : terms) sum = Add("Add", {sum, term});
    return sum;
  }

  GraphDef& graph_;
  const int n_;
  const Node scan_;
  const int carries_;
  const int sequences_;
  const int64_t turns_;
  const GraphDef body_;
  // By node of the body: its first output in the present turn.
  std::vector<ValueId> copies_;
  std::string name_;
};

void UnrollScans(GraphDef& graph, const fusion::HasKernel& has_kernel) {
  // A turn may hold further loops.
  for (bool changed = true; changed;) {
    // The parts of a late one would not all be late.
    const std::vector<bool> late = LateNodes(graph);
    std::map<ValueId, ValueId> replacements;
    for (int n = 0; n < std::ssize(late); ++n) {
      if (!graph.nodes[n].Is("Scan") || late[n] || has_kernel({graph, graph.nodes[n]})) continue;
      Unroller unroller(graph, n);
      if (!unroller.IsWorthIt(has_kernel)) continue;
      // A later scan takes its arguments' types from this one's results.
      std::move(unroller).Run(replacements);
      ReplaceUses(graph, replacements);
    }
    changed = !replacements.empty();
    if (changed) Prune(graph);
  }
}

void ScanFacts(const OpContext& context, Ints& facts) {
  if (context.node().Is("Scan")) facts.push_back(IsShortEnoughToUnroll(context));
}

}  // namespace

bool IsShortEnoughToUnroll(const OpContext& scan) {
  return IsShortEnough(BodyOf(scan), TurnsOf(scan));
}

FusionPass UnrollScansPass() {
  return {.name = "unroll-loops", .run = UnrollScans, .facts = ScanFacts, .adds_sizes = true};
}

}  // namespace gr
