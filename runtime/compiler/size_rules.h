// How the sizes of a specialised graph follow from what is fed, and for which feeds the passes
// would make the same graph again. Not part of the public API.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graphrun/graph/simplify.h"
#include "graphrun/runtime/compiler/specialize.h"
#include "graphrun/runtime/compiler/symbols.h"

namespace gr {

// Each size and each folded constant is a symbol. A rule is a node whose inputs have symbols in
// them, with what was decided about it. Nodes that are alike share one, so layers and towers add
// few. The later passes ask only which sizes and constants are equal, which sizes are 0 or 1, and
// what they declare as their facts. So where all rules and those answers hold, they would do
// exactly as they did.
class SizeRules {
 public:
  // Appends what else the passes ask about a node with static shapes; see FusionPass::facts.
  using Facts = std::function<void(const OpContext&, Ints&)>;

  // Specialize() calls these, in this order.
  void Start(const GraphDef& call, Facts facts);
  void NoteInput(int n, const Node& input, const InputBinding& binding);
  void NoteNode(const GraphDef& call, int n, const Evaluator& evaluate, const Simplification& how);
  void NoteConstants(const GraphDef& folded);
  // For a size that a pass has relied on in any other way.
  void Pin(int64_t size) { sizes_.Pin(size); }
  void GiveUp() { given_up_ = true; }
  void Finish(const GraphDef& specialized);

  // Whether it will serve no other inputs.
  bool given_up() const { return given_up_; }
  // Whether the same graph serves these inputs. If so, the symbols now have their values for them.
  bool Solve(const Binder& bind);
  // Gives those values to the specialised graph, or a copy of it.
  void Resize(GraphDef& specialized) const;
  // The same for a type as it was in the first specialisation.
  TensorType Resized(TensorType first) const;

 private:
  struct TensorHash {
    size_t operator()(const Tensor& value) const;
  };

  struct Answer {
    // What must stay as it is: decisions, element types and ranks.
    Ints exact;
    Ints sizes;
  };

  // A node whose types or value have symbols that are not pinned.
  struct Place {
    int node = 0;
    // Of all its types, one after another.
    std::vector<int> sizes;
    // For a constant: among a rule's inputs the rule that gives it, and elsewhere its symbol.
    int value = -1;
  };

  struct Rule {
    // An Input as it was declared, or a node whose inputs are in `stand_ins_`.
    Node node;
    Evaluator evaluate;
    std::vector<Place> inputs;
    Ints exact;
    std::vector<int> sizes;
    // If the node is folded: its latest value, and its symbol if the graph keeps such a constant.
    std::optional<Tensor> value;
    int constant = -1;
  };

  static void WriteAnswer(const InputBinding& binding, Answer& answer);
  void WriteAnswer(const OpContext& context, const Simplification& how, Answer& answer) const;

  bool Varies(const TensorType& type) const;
  Place PlaceOf(int n, const std::vector<TensorType>& types);
  void SetSizes(const Place& place, Node& node) const;

  bool IsLike(const Rule& rule, const GraphDef& call, const Node& node) const;
  ValueId AddStandIn(const GraphDef& call, ValueId value, Rule& rule);
  void AddRule(int n, Rule rule);
  bool Holds(Rule& rule, const Binder& bind);
  // Counts a rule's value, and returns whether they all are still worth keeping.
  bool HasRoomFor(const Rule& rule);

  Facts facts_;
  Symbols<int64_t> sizes_;
  Symbols<Tensor, TensorHash> constants_;
  GraphDef stand_ins_;
  std::vector<Rule> rules_;
  std::vector<Place> places_;
  size_t value_bytes_ = 0;
  bool given_up_ = false;
  // Kept for its memory.
  Answer answer_;

  // Only until NoteConstants(). By node: the rule that folds it, or -1.
  std::vector<int> folded_by_;
  std::unordered_multimap<size_t, int> rules_by_hash_;
  // Of the constants that do not depend on what is fed.
  std::unordered_set<size_t> fixed_hashes_;
};

}  // namespace gr
