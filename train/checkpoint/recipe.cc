#include "graphrun/train/checkpoint/recipe.h"

#include <algorithm>
#include <set>

#include "graphrun/base/messages.h"
#include "graphrun/data/elements.h"
#include "graphrun/graph/op.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/graph/tower_view.h"
#include "graphrun/runtime/compiler/checksum.h"
#include "graphrun/train/checkpoint/older_outline.h"

namespace gr {
namespace {

constexpr size_t kDifferencesShown = 4;
constexpr size_t kLongestSpelled = 64;
// Left out where it is 1, as in the checkpoints of release 0.1.0.
constexpr const char* kShardsLine = "number of tensor shards";

std::string LineFor(const GraphDef& graph, const Node& node);

struct Spell {
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(const Ints& values) const {
    std::vector<std::string> parts;
    for (const int64_t value : values) parts.push_back(std::to_string(value));
    return "[" + Join(parts, ",") + "]";
  }
  std::string operator()(const Shape& shape) const { return ToString(shape); }
  std::string operator()(const TensorType& type) const { return ToString(type); }
  std::string operator()(const std::string& text) const {
    const bool plain = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
    return plain && text.size() <= kLongestSpelled ? text : Digest(text);
  }
  std::string operator()(const Tensor& tensor) const {
    const bool is_number = tensor.elements() == 1 && IsFloat(tensor.dtype());
    return ToString(tensor.type()) + " " +
           (is_number ? (*this)(tensor.At(0)) : Digest(BytesOf(tensor)));
  }
  std::string operator()(const Subgraph& body) const {
    std::string text;
    for (const Node& node : body.def().nodes) text += LineFor(body.def(), node);
    for (const OutputDef& output : body.def().outputs) text += body.def().NameOf(output.value);
    return Digest(text);
  }
};

// Such an attribute is left out, so that a later release may give an op new ones.
bool IsDefault(const Node& node, const Attrs::Entry& attr) {
  return std::ranges::any_of(node.op->attrs, [&](const AttrDef& known) {
    return known.name == attr.first && !known.required && Same(known.value, attr.second);
  });
}

std::string NamesOf(const GraphDef& graph, const std::vector<int>& nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const int node : nodes) names.push_back(graph.nodes[node].name);
  return Join(names);
}

std::string LineFor(const GraphDef& graph, const Node& node) {
  std::vector<std::string> parts;
  for (const ValueId input : node.inputs) parts.push_back(graph.NameOf(input));
  for (const Attrs::Entry& attr : node.attrs.entries()) {
    if (IsDefault(node, attr)) continue;
    if (attr.first == "values_forgotten") {
      parts.push_back(fmt::format("values={} {}", ToString(node.attrs.GetType("type")),
                                  std::get<std::string>(attr.second)));
    } else {
      parts.push_back(attr.first + "=" + std::visit(Spell(), attr.second));
    }
  }
  std::string line = fmt::format("{}({})", node.op->name, Join(parts));
  if (!node.after.empty()) line += " after " + NamesOf(graph, node.after);
  // The mark limits fusion, and so may change the rounding.
  if (node.stage != 0) line += fmt::format(" on split {}", node.stage);
  if (node.local && !node.built_in) line += " per tower";
  return line;
}

class Comparison {
 public:
  void Add(const std::string& name, const std::string& saved, const std::string& now) {
    if (saved == now || ++count_ > kDifferencesShown) return;
    lines_.push_back(fmt::format("{} was {}, but is now {}", name, saved, now));
  }

  void AddCommon(const Recipe& saved, const Recipe& now) {
    for (const auto& [name, value] : now) {
      if (const auto old = saved.find(name); old != saved.end()) Add(name, old->second, value);
    }
  }

  void AddAll(const Recipe& saved, const Recipe& now) {
    AddCommon(saved, now);
    for (const auto& [name, value] : saved) {
      if (!now.contains(name)) Add(name, value, "absent");
    }
    for (const auto& [name, value] : now) {
      if (!saved.contains(name)) Add(name, "absent", value);
    }
  }

  std::string Text() const {
    const size_t more = count_ - lines_.size();
    return Join(lines_, "; ") + (more > 0 ? fmt::format("; and {} more", more) : "");
  }

 private:
  std::vector<std::string> lines_;
  size_t count_ = 0;
};

// Rewrites the lines that hold an op under its former name, as they would be written now.
void RenameFormerOps(Recipe& outline) {
  for (const OpDef* op : RegisteredOps()) {
    if (op->former_name.empty()) continue;
    for (auto& [name, line] : outline) {
      if (!line.starts_with(op->former_name + "(")) continue;
      line.replace(0, op->former_name.size(), op->name);
      // An attribute that was required then may have a default now.
      for (const AttrDef& attr : op->attrs) {
        const std::string text = fmt::format(", {}={}", attr.name, std::visit(Spell(), attr.value));
        const size_t at = std::min(line.find(text + ","), line.find(text + ")"));
        if (!attr.required && at != std::string::npos) line.erase(at, text.size());
      }
    }
  }
}

// These say most about how two graphs differ.
Recipe TakeVariables(Recipe& outline) {
  Recipe variables;
  for (auto line = outline.begin(); line != outline.end();) {
    const auto at = line++;
    if (at->second.starts_with("Variable(")) variables.insert(outline.extract(at));
  }
  return variables;
}

}  // namespace

Recipe SettingsOf(const SessionOptions& options) {
  const std::set<std::string> passes(options.disabled_passes.begin(),
                                     options.disabled_passes.end());
  Recipe settings = {
      {"seed", std::to_string(options.seed)},
      {"learning rate", fmt::format("{}", options.rate.value_or(0))},
      {"number of micro-batches", std::to_string(options.micro_batches)},
      {"set of disabled passes", passes.empty() ? "empty" : Join({passes.begin(), passes.end()})}};
  if (options.tensor_parallel > 1) settings[kShardsLine] = std::to_string(options.tensor_parallel);
  return settings;
}

Recipe OutlineOf(const GraphDef& graph) {
  Recipe outline;
  for (const Node& node : graph.nodes) {
    outline.emplace(fmt::format("node '{}'", node.name), LineFor(graph, node));
  }
  for (const MetricDef& metric : graph.metrics) {
    outline.emplace(
        fmt::format("metric '{}'", metric.name),
        graph.NameOf(metric.sum) + (metric.weight ? " / " + graph.NameOf(*metric.weight) : ""));
  }
  for (const OutputDef& output : graph.outputs) {
    outline.emplace(fmt::format("output '{}'", output.name), graph.NameOf(output.value));
  }
  outline.emplace("list of updates", Digest(NamesOf(graph, graph.updates)));
  outline.emplace(kViewLine, HasTowerView(graph) ? "the tower's" : "global");
  return outline;
}

std::string GraphDifferences(Recipe saved, const GraphDef& graph) {
  RenameFormerOps(saved);
  Recipe now = OutlineOf(graph);
  Comparison graphs;
  graphs.AddAll(TakeVariables(saved), TakeVariables(now));
  if (saved.contains(kViewLine)) {
    graphs.AddAll(saved, now);
  } else {
    graphs.AddAll(EssentialsOf(saved), EssentialsOf(now));
  }
  return graphs.Text();
}

std::string RecipeDifferences(const Checkpoint& saved, const Session& session,
                              const Recipe& recipe) {
  if (const std::string text = GraphDifferences(saved.graph, session.graph()); !text.empty()) {
    return "another graph: " + text;
  }

  Comparison settings;
  settings.Add("number of towers", std::to_string(saved.towers),
               std::to_string(session.options().towers));
  Recipe before = saved.settings;
  Recipe now = SettingsOf(session.options());
  for (Recipe* either : {&before, &now}) either->try_emplace(kShardsLine, "1");
  settings.AddCommon(before, now);
  settings.AddCommon(saved.loop.recipe, recipe);
  const std::string text = settings.Text();
  return text.empty() ? "" : "another recipe: " + text;
}

}  // namespace gr
