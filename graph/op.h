// What the graph knows about an op, and the registry of ops. Kernels are apart: see kernel.h.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/graph/graph_def.h"

#pragma GCC visibility push(default)
namespace gr {

class Value;
struct GradientContext;
struct ShardingRule;

// A node in its graph, as type rules, cost rules and kernel factories see it.
class OpContext {
 public:
  OpContext(const GraphDef& graph, const Node& node) : graph_(graph), node_(node) {}

  const Node& node() const { return node_; }
  // Complete: the defaults are filled in.
  const Attrs& attrs() const { return node_.attrs; }
  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  const TensorType& input(int i) const { return graph_.type(node_.inputs[i]); }
  // The input's value if it is known by now, else null.
  const Tensor* constant(int i) const { return graph_.constant(node_.inputs[i]); }
  // Not for type rules.
  int output_count() const { return static_cast<int>(node_.types.size()); }
  const TensorType& output(int i = 0) const { return node_.types[i]; }

 private:
  const GraphDef& graph_;
  const Node& node_;
};

struct AttrDef {
  std::string name;
  // The default. It gives the attribute's kind even when the attribute is required.
  Attr value;
  bool required = false;
};
inline constexpr bool kRequired = true;

enum class Sharing : uint8_t {
  kFollowsInputs,    // Per-tower if any input is.
  kPerTower,         // Differs between towers whatever the inputs.
  kCrossToShared,    // Reads every tower's input, and gives them all one result.
  kCrossToPerTower,  // Reads every tower's input, and gives each its own result.
};

inline constexpr int kAnyCount = 1 << 30;

struct OpDef {
  std::string name;
  // One line for the op reference: "(inputs) -> what it gives".
  std::string summary;
  int min_inputs = 1;
  int max_inputs = min_inputs;
  std::vector<AttrDef> attrs;

  // Checks inputs and attributes, and returns the outputs' types. It runs on symbolic shapes when
  // the node is added, and again on the real ones for each plan. It throws an InputError, to which
  // the caller adds the node's name. Kernels rely on it: a graph file may hold anything.
  std::function<std::vector<TensorType>(const OpContext&)> infer;
  // Builds the gradient of each input (see autodiff.h). Unset if the op has none.
  std::function<std::vector<Value>(const GradientContext&)> gradient;
  // Arithmetic operations on static shapes. Unset means one per element of the largest operand.
  std::function<double(const OpContext&)> flops;

  // The input that is the result as it stands, if any: the node is then dropped from plans.
  std::function<std::optional<int>(const OpContext&)> forwards;
  // The single result, if the shapes and known inputs decide it: the node becomes a Constant.
  std::function<std::optional<Tensor>(const OpContext&)> folds;
  // On static shapes: the byte offset at which the result already lies within input 0, if it does.
  // No kernel runs then, unless the op `checks`.
  std::function<std::optional<size_t>(const OpContext&)> view;
  // The inputs, all variables, that the op overwrites. Output k is the k-th of them afterwards.
  std::function<std::vector<int>(const OpContext&)> writes;
  // Inputs from this one on lend only their type. Kernels get null for them.
  int shape_only_from = kAnyCount;

  Sharing sharing = Sharing::kFollowsInputs;
  // The kernel is there to refuse bad values, so it runs even if the result is a view.
  bool checks = false;
  // Output 0 may be given the memory of an input of the same type that nothing else needs.
  bool in_place = false;
  // The result depends on more than the inputs' values, so it is never folded or merged.
  bool impure = false;

  // Builds the same outputs from other ops, within rounding, for symbolic shapes too. A back end
  // without a kernel, autodiff without a `gradient` and the ONNX export without a rule use it. It
  // may add no input, variable, write, random op or collective.
  std::function<std::vector<Value>(const std::vector<Value>& inputs, const Attrs&)> decompose;

  // The rest are traits, which passes ask in place of the op's name. Each default is the safe one.

  // A leaf computes nothing: a plan gives it its memory. See core_ops.h.
  enum class Leaf : uint8_t { kNo, kInput, kVariable, kConstant, kBlank };
  Leaf leaf = Leaf::kNo;

  // The placer replaces the ops of unplaced graphs. The compiler makes those of plans, which no
  // file may hold.
  enum class BelongsIn : uint8_t { kAnyGraph, kUnplacedGraphs, kPlacedGraphs, kPlans };
  BelongsIn belongs_in = BelongsIn::kAnyGraph;

  // The two ends of a transfer between devices.
  enum class Transfer : uint8_t { kNo, kSend, kRecv };
  Transfer transfer = Transfer::kNo;

  // A collective over the towers or, in a placed graph, one member of it.
  enum class Collective : uint8_t { kNo, kAllReduce, kReduceScatter, kAllGather, kBarrier };
  Collective collective = Collective::kNo;
  // It adds up the micro-batches as well as the towers.
  bool spans_batch = false;

  // What it `writes`: the value of input 1, that value added or subtracted, or an optimizer's step.
  enum class Update : uint8_t { kOther, kAssign, kAccumulate, kOptimizer };
  Update update = Update::kOther;

  // Each element of the result follows from the inputs' elements at its place, after broadcasting.
  bool elementwise = false;
  // The result is the elements of input 0, each once, and the gradient flows through.
  bool rearranges = false;
  // How it can be computed piece by piece; see sharding_rule.h. Without a rule an `elementwise` op
  // has that one, and for any other the towers gather their rows.
  std::function<ShardingRule(const OpContext&)> sharding_rule;
  // It slides windows over images; see ops/geometry.h. A pool's gradient counts as a pool.
  enum class Window : uint8_t { kNo, kPool, kConv, kConvGradInput, kConvGradKernel };
  Window window = Window::kNo;
  // It draws random numbers, and has the attributes of ops/random_source.h.
  bool random = false;
  // When the result is sure to serve as the weight of a mean, without a check.
  enum class ValidWeights : uint8_t { kUnknown, kIfInputsAre, kAlways };
  ValidWeights valid_weights = ValidWeights::kUnknown;
  // Its rounding may change if it is parted from the node that makes its input. See StaysWith().
  bool stays_with_producer = false;

  // The results for which runtime/cuda/kernels has a kernel. Stated here, so that it is known
  // without the CUDA module. Only kNarrowToo takes in int8 and the types of 16 bits.
  enum class Gpu : uint8_t { kNo, kAnyDType, kFloat32, kNarrowToo };
  Gpu gpu = Gpu::kNo;

  // A name under which stored graphs and checkpoints may hold it.
  std::string former_name;

  // Its CPU kernel takes float16 and bfloat16 as they are. Any other is given float32 copies.
  bool takes_halves = false;
  // Its result is a size. A session computes it first, and plans the rest for that value.
  bool decides_size = false;
};

// Throws if the name is taken. The op stays for the life of the process.
const OpDef& RegisterOp(OpDef op);
// By its name or its former one. Throws, with the nearest name, if there is no such op.
const OpDef& FindOp(std::string_view name);
// Sorted by name.
std::vector<const OpDef*> RegisteredOps();

// Registers ops when the library loads: `const OpFamily kFamily({OpDef{...}, ...});`
struct OpFamily {
  explicit OpFamily(std::vector<OpDef> ops);
};

// Checks the node against its op, and fills in default attributes, `types` and `per_tower`.
void InferNode(const GraphDef& graph, Node& node);

// Of a node with static shapes.
double Flops(const OpContext& context);
// The inputs that the node overwrites.
std::vector<int> WrittenInputs(const OpContext& context);
// "node 'name' (Op)", for messages.
std::string Describe(const Node& node);

}  // namespace gr
#pragma GCC visibility pop
