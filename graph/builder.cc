#include "graphrun/graph/builder.h"

#include <algorithm>
#include <unordered_map>

#include <unordered_set>
#include "graphrun/base/checksum.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/mean_weight.h"
#include "graphrun/graph/names.h"
#include "graphrun/graph/op.h"
#include "graphrun/graph/size_table.h"
#include "graphrun/graph/tensor_bytes.h"

namespace gr {

struct Graph::State {
  GraphDef def;
  SizeTable sizes{def};
  Scope scope;
  std::unordered_map<std::string, int> node_by_name;
  // The last suffix tried for each name, so that a million "Add"s are named in linear time.
  std::unordered_map<std::string, int> last_suffix;
  std::unordered_set<std::string> metric_names;
  std::unordered_set<std::string> output_names;
  int64_t next_stream = 0;

  std::string UniqueName(const std::string& wanted) {
    std::string name = wanted;
    while (node_by_name.contains(name)) name = fmt::format("{}_{}", wanted, ++last_suffix[wanted]);
    return name;
  }

  // A node with what the scope gives, except control dependencies.
  Node Start(std::string name, std::string_view op, Attrs attrs) const {
    return {.name = std::move(name),
            .op = &FindOp(op),
            .attrs = std::move(attrs),
            .role = scope.role,
            .origin = scope.origin,
            .stage = scope.stage};
  }

  ValueId Append(Node node) {
    if (def.placement) Fail("cannot add {} to a graph that is already placed", Describe(node));
    if (node.name.empty()) Fail("a node of op {} needs a name", node.op->name);
    CheckName("node", node.name);
    if (std::ssize(def.nodes) >= kMaxNodes) {
      Fail("cannot add {}: the graph has reached the limit of {} nodes", Describe(node), kMaxNodes);
    }
    if (node_by_name.contains(node.name)) Fail("the name '{}' is already taken", node.name);
    const ValueId id = def.Add(std::move(node));
    Index(id.node);
    return id;
  }

  void Index(int n) {
    const Node& node = def.nodes[n];
    node_by_name.emplace(node.name, n);
    const auto* stream = std::get_if<int64_t>(node.attrs.Find("stream"));
    if (stream != nullptr && *stream < INT64_MAX) next_stream = std::max(next_stream, *stream + 1);
  }
};

namespace {

ValueId IdIn(const Graph& graph, const Value& value, std::string_view user) {
  if (!value) Fail("{} was given an absent value", user);
  if (value.graph() != graph) Fail("{} was given '{}' of another graph", user, value.name());
  return value.id();
}

ValueId MetricScalar(const Graph& graph, const Value& value, const std::string& metric) {
  const ValueId id = IdIn(graph, value, fmt::format("metric '{}'", metric));
  if (value.rank() != 0) {
    Fail("metric '{}' needs scalars, but '{}' is {}", metric, value.name(), ToString(value.type()));
  }
  return id;
}

template <typename Def>
void AppendNamed(std::vector<Def>& defs, std::unordered_set<std::string>& names, Def def,
                 std::string_view kind) {
  CheckName(kind, def.name);
  if (!names.insert(def.name).second) Fail("the {} '{}' is already defined", kind, def.name);
  defs.push_back(std::move(def));
}

}  // namespace

Graph::Graph() : state_(std::make_shared<State>()) {}

Graph::Graph(GraphDef def) : Graph() {
  state_->def = std::move(def);
  state_->node_by_name.reserve(state_->def.nodes.size());
  for (int n = 0; n < std::ssize(state_->def.nodes); ++n) state_->Index(n);
  for (const MetricDef& metric : state_->def.metrics) state_->metric_names.insert(metric.name);
  for (const OutputDef& output : state_->def.outputs) state_->output_names.insert(output.name);
}

Value Graph::Input(const std::string& name, DType dtype, Shape shape,
                   const std::string& same_rows) {
  if (!same_rows.empty() && !(Get(same_rows).node().is_input() && Get(same_rows).per_tower())) {
    Fail("'{}' cannot have the rows of '{}', which is no input with rows", name, same_rows);
  }
  const Attrs attrs = {{"type", TensorType{dtype, std::move(shape)}}, {"rows", same_rows}};
  return {*this, state_->Append(state_->Start(name, "Input", attrs))};
}

Value Graph::Constant(const Tensor& value) {
  // A copy, because the caller may change or free its tensor.
  const std::string name = state_->UniqueName(scope().prefix + "Constant");
  return {*this, state_->Append(state_->Start(name, "Constant", {{"value", value.Clone()}}))};
}

Value Graph::Scalar(double value, DType dtype) { return Constant(Tensor::Scalar(value, dtype)); }

Value Graph::Variable(const std::string& name, const Shape& shape, const Initializer& start,
                      const VariableOptions& options) {
  const auto made = state_->node_by_name.find(scope().prefix + name);
  if (scope().shares_variables && made != state_->node_by_name.end()) {
    Value variable(*this, {made->second, 0});
    const TensorType type = {options.dtype, shape};
    if (variable.node().is_variable() && variable.type() == type) return variable;
    Fail("the layer's '{}' is {}, but this use of it needs {}", variable.name(),
         ToString(variable.type()), ToString(type));
  }
  Initializer own = start;
  const bool reads_again =
      start.read_values && start.values.type() == TensorType{options.dtype, shape};
  if (own.values.elements() > 0) own.values = reads_again ? Tensor() : own.values.Clone();
  Attrs attrs = VariableAttrs(shape, own, options);
  if (reads_again) attrs.Set("values_forgotten", Digest(BytesOf(start.values)));
  if (scope().shard_axis && shape.rank() > 1 && options.use == VariableUse::kTrainable) {
    attrs.Set("shard_axis", int64_t{shape.Axis(*scope().shard_axis)});
  }
  Node node = state_->Start(scope().prefix + name, "Variable", std::move(attrs));
  if (reads_again) node.read_values = std::make_shared<std::function<Tensor()>>(start.read_values);
  return {*this, state_->Append(std::move(node))};
}

Value Graph::Reserved(std::string_view name) {
  if (name == reserved::kRandom && scope().random) return {*this, *scope().random};
  const TensorType type = reserved::TypeOf(name);
  const auto found = state_->node_by_name.find(std::string(name));
  if (found != state_->node_by_name.end()) {
    const Node& node = def().nodes[found->second];
    if (!node.is_input()) Fail("{} has the name of a reserved input", Describe(node));
    return {*this, {found->second, 0}};
  }
  // Outside all scopes, since all later users share it.
  return {*this,
          state_->Append(
              {.name = std::string(name), .op = &FindOp("Input"), .attrs = {{"type", type}}})};
}

Value Graph::Step() { return Reserved(reserved::kStep); }
Value Graph::Epoch() { return Reserved(reserved::kEpoch); }
Value Graph::Training() { return Reserved(reserved::kTraining); }

Value Graph::Add(std::string_view op, const std::vector<Value>& inputs, Attrs attrs,
                 const std::string& name) {
  const std::string wanted = scope().prefix + (name.empty() ? std::string(op) : name);
  Node node = state_->Start(state_->UniqueName(wanted), op, std::move(attrs));
  for (const Value& input : inputs) node.inputs.push_back(IdIn(*this, input, op));
  node.after = scope().after;
  node.local = scope().local;
  node.built_in = scope().built_in && (node.local || node.op->sharing != Sharing::kFollowsInputs);
  return {*this, state_->Append(std::move(node))};
}

WeightedMean Graph::Metric(const std::string& name, const WeightedMean& mean) {
  const ValueId sum = MetricScalar(*this, mean.sum, name);
  MetricScalar(*this, mean.weight, name);
  AppendNamed(state_->def.metrics, state_->metric_names,
              {name, sum, CheckedMeanWeight(mean.weight).id()}, "metric");
  return mean;
}

void Graph::SumMetric(const std::string& name, const Value& value) {
  AppendNamed(state_->def.metrics, state_->metric_names, {name, MetricScalar(*this, value, name)},
              "metric");
}

Value Graph::Output(const std::string& name, const Value& value) {
  const ValueId id = IdIn(*this, value, "Output");
  value.type();  // Throws if the node gives no value.
  AppendNamed(state_->def.outputs, state_->output_names, {name, id}, "output");
  return value;
}

void Graph::Update(const Value& value) {
  state_->def.updates.push_back(IdIn(*this, value, "Update").node);
}

std::vector<Value> Graph::TakeUpdates() {
  std::vector<Value> updates;
  for (const int n : state_->def.updates) updates.emplace_back(*this, ValueId{n, 0});
  state_->def.updates.clear();
  return updates;
}

int64_t Graph::NewRandomStream() { return state_->next_stream++; }

std::vector<Value> Graph::Variables() const {
  std::vector<Value> variables;
  for (int n = 0; n < std::ssize(def().nodes); ++n) {
    if (def().nodes[n].is_variable()) variables.emplace_back(*this, ValueId{n, 0});
  }
  return variables;
}

Value Graph::Get(std::string_view name) const {
  const auto found = state_->node_by_name.find(std::string(name));
  // With a colon, it may also name an earlier node's output.
  if (found != state_->node_by_name.end() && name.find(':') == std::string_view::npos) {
    return {*this, {found->second, 0}};
  }
  if (const std::optional<ValueId> id = def().Find(name)) return {*this, *id};
  std::vector<std::string> known;
  for (const Node& node : def().nodes) known.push_back(node.name);
  Fail("the graph has no node '{}'{}", name, Suggestion(name, known));
}

Defaults& Graph::defaults() { return state_->def.defaults; }
Scope& Graph::scope() { return state_->scope; }
const GraphDef& Graph::def() const { return state_->def; }
SizeTable& Graph::sizes() const { return state_->sizes; }
void Graph::SetAttrs(int node, Attrs attrs) { state_->def.nodes[node].attrs = std::move(attrs); }

Graph Value::graph() const {
  if (!state_) Fail("an absent value was used");
  return Graph(state_);
}

Value Value::output(int index) const {
  if (index < 0 || index >= std::ssize(node().types)) {
    Fail("{} has no output {}", Describe(node()), index);
  }
  return {graph(), {id_.node, index}};
}

const Node& Value::node() const { return graph().def().producer(id_); }

const TensorType& Value::type() const {
  const Node& producer = node();
  if (producer.types.empty()) Fail("{} gives no value", Describe(producer));
  return producer.types[id_.output];
}

std::string Value::name() const { return graph().def().NameOf(id_); }

NameScope::NameScope(const Graph& graph, const std::string& name) : ScopeGuard(graph) {
  scope().prefix += name + "/";
}

ControlDependencies::ControlDependencies(const Graph& graph, const std::vector<Value>& values)
    : ScopeGuard(graph) {
  for (const Value& value : values) {
    scope().after.push_back(IdIn(graph, value, "ControlDependencies").node);
  }
}

OnSplitDevice::OnSplitDevice(const Graph& graph, int index) : ScopeGuard(graph) {
  scope().stage = index;
}

ShardedAlong::ShardedAlong(const Graph& graph, int axis) : ScopeGuard(graph) {
  scope().shard_axis = axis;
}

PerTower::PerTower(const Graph& graph) : ScopeGuard(graph) { scope().local = true; }

BuiltIn::BuiltIn(const Graph& graph) : ScopeGuard(graph) { scope().built_in = true; }

Serving::Serving(const Value& origin, Role role, const std::string& prefix)
    : ScopeGuard(origin.graph()) {
  const Node& node = origin.node();
  scope().prefix = fmt::format("{}/{}/", prefix, node.name);
  scope().role = role;
  scope().origin = node.name;
  scope().stage = node.stage;
  scope().local = node.local;
  scope().built_in = node.built_in;
}

}  // namespace gr
