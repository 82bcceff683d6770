// The graph as plain data: what a graph file holds, and what every pass takes and returns.
#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/graph/attrs.h"

#pragma GCC visibility push(default)
namespace gr {

struct OpDef;

// One output of one node.
struct ValueId {
  int node = -1;
  int output = 0;

  auto operator<=>(const ValueId&) const = default;
};

enum class Role : uint8_t { kForward, kBackward, kUpdate };

struct Node {
  std::string name;
  const OpDef* op = nullptr;
  std::vector<ValueId> inputs;
  Attrs attrs;
  // Control dependencies: nodes that must have run first.
  std::vector<int> after;

  Role role = Role::kForward;
  // For a backward or update node, the name of the forward node or variable that it serves.
  std::string origin;
  // Which of its tower's devices runs it; wraps around.
  int stage = 0;
  // Whether it stands in a PerTower scope, and so sees only its tower's rows.
  bool local = false;
  // For an op that knows of towers: whether a loss or a layer added it, and not the author.
  bool built_in = false;

  // Set by the placer.
  std::string source;   // The name of the node that this is a copy of.
  int device = -1;      // An index into Placement::devices.
  int tower = -1;       // The tower's number in the whole job; -1 for a shared node.
  int micro_batch = 0;  // Which micro-batch a per-tower node works on.

  // Derived by InferNode(), and not stored in files.
  std::vector<TensorType> types;  // One per output.
  bool per_tower = false;         // Before placement: whether towers hold different values.

  // For a Variable that has only a digest of its initial values: gives them, if they can be had.
  std::shared_ptr<const std::function<Tensor()>> read_values;

  // For a pattern of particular ops. To ask what an op is like, read its record.
  bool Is(std::string_view op_name) const;

  // Short for the traits that are asked most; see OpDef.
  bool is_input() const;
  bool is_variable() const;
  bool is_constant() const;
  bool is_blank() const;
  bool is_leaf() const;
  bool is_send() const;
  bool is_recv() const;
  bool is_transfer() const;
};

// A mean, sum / weight, or a plain sum if it has no weight. Both are scalars. The placer adds them
// up over the batch in float64, so that in a placed graph they are the totals.
struct MetricDef {
  std::string name;
  ValueId sum;
  std::optional<ValueId> weight;
};

// The placer joins the rows of an output. In the tower's view it stacks one that has none.
struct OutputDef {
  std::string name;
  ValueId value;
};

// What a run uses unless told otherwise. Zero means that the graph does not say.
struct Defaults {
  int64_t epochs = 0;
  int64_t batch = 0;
  double rate = 0;
  // How tables and images become the inputs, as the JSON that docs/formats.md describes.
  std::string input_recipe;
};

// Its key in the metadata of ONNX and safetensors files.
inline constexpr const char* kInputRecipeKey = "graphrun.input_recipe";

struct PlacedDevice {
  // Such as "/job:localhost/replica:0/task:0/device:GPU:1".
  std::string name;
  // Devices with one number share their memory, and one copy of each variable. Counts from 0.
  int memory = 0;

  bool is_gpu() const;
};

// Under tensor parallelism, a variable whose shards are variables of their own in the placed graph.
// Its elements lie as [outer, factor, inner], and each shard has a near-even piece of the factor.
struct ShardedVariable {
  std::string name;
  int64_t outer = 1;
  int64_t factor = 1;
  std::vector<std::string> shards;
};

struct Placement {
  int towers = 1;
  int micro_batches = 1;
  int devices_per_split = 1;
  std::vector<PlacedDevice> devices;
  // Groups of inputs that have a number of rows of their own. All other inputs share one.
  std::vector<std::vector<std::string>> separate_rows;

  // No file holds the rest. The shards of tensor parallelism, and how many devices those of one
  // stage take.
  int tensor_shards = 1;
  int devices_per_stage = 1;
  std::vector<ShardedVariable> sharded_variables;
  // If above 1, the job is this many alike replicas, each a worker or the workers that a tower
  // spans, and the graph has the nodes of one. Towers and devices keep their numbers in the job.
  int replicas = 1;
  int own_replica = 0;
};

// Each node comes after its inputs. A pass may break that, by editing and appending nodes, and
// then restores it with Sort() or Prune().
struct GraphDef {
  std::vector<Node> nodes;
  std::vector<MetricDef> metrics;
  std::vector<OutputDef> outputs;
  // The nodes that a training step runs besides the metrics.
  std::vector<int> updates;
  Defaults defaults;
  std::optional<Placement> placement;
  // Each op sees only its tower's rows, even if nothing else in the graph uses towers by hand.
  bool tower_view = false;

  // Infers the node's types and appends it. Its inputs must have theirs.
  ValueId Add(Node node);

  const Node& producer(ValueId value) const { return nodes[value.node]; }
  const TensorType& type(ValueId value) const { return nodes[value.node].types[value.output]; }
  // The value of a Constant, else null.
  const Tensor* constant(ValueId value) const;
  // The memory of a placed node; 0 before placement.
  int memory(const Node& node) const;

  // "name" for a node's first output and "name:1" for its second.
  std::string NameOf(ValueId value) const;
  // The inverse, by linear search.
  std::optional<ValueId> Find(std::string_view name) const;
};

}  // namespace gr
#pragma GCC visibility pop
