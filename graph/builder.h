// Builds a graph one checked node at a time. The functions in ops/ are written on top of this.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/graph_def.h"

#pragma GCC visibility push(default)
namespace gr {

class [[gnu::visibility("hidden")]] SizeTable;
class Value;
struct WeightedMean;

// What the scopes in force give to each new node.
struct Scope {
  std::string prefix;
  std::vector<int> after;
  Role role = Role::kForward;
  std::string origin;
  int stage = 0;
  bool local = false;
  bool built_in = false;
  // In a loop's body it stands for the reserved input "$random", so that each turn draws anew.
  std::optional<ValueId> random;
  // A variable whose name is taken is that variable. See nn::Layer.
  bool shares_variables = false;
  std::optional<int> shard_axis;
};

// A handle: copies refer to the same graph, and its values keep it alive. Not thread-safe.
class Graph {
 public:
  Graph();
  // Goes on building from a verified graph.
  explicit Graph(GraphDef def);

  // Give kBatch as the first size, and the rows are split among the towers. Two inputs may be fed
  // different numbers of rows, unless an op needs them equal or one names the other as `same_rows`.
  Value Input(const std::string& name, DType dtype, Shape shape, const std::string& same_rows = "");
  Value Constant(const Tensor& value);
  Value Scalar(double value, DType dtype = kFloat32);
  // Its full name, with the scopes, must be new: that is the name it is saved under.
  Value Variable(const std::string& name, const Shape& shape, const Initializer& start = {},
                 const VariableOptions& options = {});

  // The input with one of the names in gr::reserved, made on first use.
  Value Reserved(std::string_view name);
  // Scalars: the steps and the whole epochs so far, as int64, and whether the call trains, as bool.
  Value Step();
  Value Epoch();
  Value Training();

  // Adds a node, named after its op unless `name` is given, and returns its first output.
  Value Add(std::string_view op, const std::vector<Value>& inputs, Attrs attrs = {},
            const std::string& name = "");

  // Reports the mean over all towers. Returns `mean`, ready to be minimised.
  WeightedMean Metric(const std::string& name, const WeightedMean& mean);
  // Reports the sum of a scalar over all towers.
  void SumMetric(const std::string& name, const Value& value);
  // Names a result for Session::Run.
  Value Output(const std::string& name, const Value& value);
  // Makes every training step run the node behind `value`.
  void Update(const Value& value);
  // Returns those given to Update() so far, which steps then no longer run.
  std::vector<Value> TakeUpdates();

  // A number that no random op of this graph has yet as its "stream" attribute.
  int64_t NewRandomStream();
  // In order of creation.
  std::vector<Value> Variables() const;
  // A node's output by name; throws if there is none.
  Value Get(std::string_view name) const;

  Defaults& defaults();
  Scope& scope();
  const GraphDef& def() const;
  // For the library's own use.
  SizeTable& sizes() const;
  void SetAttrs(int node, Attrs attrs);
  bool operator==(const Graph& other) const { return state_ == other.state_; }

 private:
  friend class Value;
  struct [[gnu::visibility("hidden")]] State;
  explicit Graph(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// One output of a node in a Graph. A default-made Value is absent, and tests false.
class Value {
 public:
  Value() = default;
  Value(const Graph& graph, ValueId id) : state_(graph.state_), id_(id) {}

  explicit operator bool() const { return state_ != nullptr; }
  Graph graph() const;
  ValueId id() const { return id_; }
  // Another output of the same node.
  Value output(int index) const;

  // The references stay valid as the graph grows, except node()'s.
  const Node& node() const;
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return shape().rank(); }
  std::string name() const;
  bool per_tower() const { return node().per_tower; }

 private:
  std::shared_ptr<Graph::State> state_;
  ValueId id_;
};

// A mean over the global batch: the scalars Σ value·weight and Σ weight.
// Carrying the sum, not the quotient, keeps an empty tower free of 0/0.
struct WeightedMean {
  Value sum;
  Value weight;
  // Whether a tower of weight 0 may have NaN in its gradients, which must then be dropped.
  bool undefined_at_zero_weight = false;
};

// Restores the graph's scope when it ends.
class ScopeGuard {
 public:
  explicit ScopeGuard(const Graph& graph) : graph_(graph), saved_(graph_.scope()) {}
  ScopeGuard(const ScopeGuard&) = delete;
  ScopeGuard& operator=(const ScopeGuard&) = delete;
  ~ScopeGuard() { graph_.scope() = std::move(saved_); }

 protected:
  Scope& scope() { return graph_.scope(); }

 private:
  Graph graph_;
  Scope saved_;
};

// New nodes and variables are named "name/...".
struct NameScope : ScopeGuard {
  NameScope(const Graph& graph, const std::string& name);
};

// New nodes run after the nodes behind `values`.
struct ControlDependencies : ScopeGuard {
  ControlDependencies(const Graph& graph, const std::vector<Value>& values);
};

// New nodes run on this device of their tower. The index wraps if the tower has fewer.
struct OnSplitDevice : ScopeGuard {
  OnSplitDevice(const Graph& graph, int index);
};

// Under tensor parallelism, new trainable variables of two axes or more are cut along this axis,
// and with them all that must be cut alike. A negative axis counts from the last.
struct ShardedAlong : ScopeGuard {
  ShardedAlong(const Graph& graph, int axis);
};

// New nodes see only the rows of their own tower and micro-batch, so their results depend on how
// the batch is cut. If a result without rows leaves the scope, the whole graph has that view.
struct PerTower : ScopeGuard {
  explicit PerTower(const Graph& graph);
};

// New collectives only mark where a value must be whole, and do not count as using towers by hand.
// For losses and layers. Inside a PerTower scope, nodes also take a sum as far as their tower has
// it.
struct BuiltIn : ScopeGuard {
  explicit BuiltIn(const Graph& graph);
};

// New nodes have this role and serve the node behind `origin`: they take its device and its
// view, and are named "prefix/<origin's name>/...".
struct Serving : ScopeGuard {
  Serving(const Value& origin, Role role, const std::string& prefix);
};

}  // namespace gr
#pragma GCC visibility pop
