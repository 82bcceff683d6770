// What the fusion passes share. Nothing in this folder is part of the public API.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "graphrun/runtime/compiler/fusion/fusion.h"

namespace gr::fusion {

// One sweep of rewrites over a graph. Nodes keep their indices until Finish(), and the uses are
// those from before the sweep.
class Rewriter {
 public:
  // A node that takes a value as an input, or kOutside.
  struct Use {
    int user;
    int output;
  };

  Rewriter(GraphDef& graph, const HasKernel& has_kernel);

  const GraphDef& graph() const { return graph_; }
  const Node& node(int n) const { return graph_.nodes[n]; }
  int size() const { return static_cast<int>(graph_.nodes.size()); }
  // In graph order, with kOutside last. Control dependencies are not uses, so that the order which
  // a layout imposes cannot change what is fused.
  const std::vector<Use>& uses(int n) const { return uses_[n]; }
  // None if a twin of the value has other users: a recomputed value must be fused as its original
  // was, or it would be rounded differently.
  std::optional<int> SoleUser(ValueId value) const;
  // The same, whatever its twins do.
  std::optional<int> SoleOwnUser(ValueId value) const;
  int FirstTwin(int n) const { return first_twins_[n]; }
  // Whether they are computed alike from the same sources, as a value and its recomputation are.
  bool AreTwins(ValueId a, ValueId b) const;

  // Whether both are early, and on one device in every layout.
  bool MayJoin(int a, int b) const;
  // The node that makes this input of `n`, if it is an `op` that `n` may join.
  std::optional<int> Producer(int n, int input, std::string_view op) const;
  // The same, if nothing else uses that input.
  std::optional<int> PrivateProducer(int n, int input, std::string_view op) const;

  // Makes node `n` do other work, which includes that of the `absorbed` nodes: it inherits their
  // control dependencies, and they are dropped. Does nothing, and returns false, if there is no
  // kernel for it.
  bool Become(int n, std::string_view op, std::vector<ValueId> inputs, Attrs attrs,
              const std::vector<int>& absorbed = {});
  void Redirect(ValueId from, ValueId to) { redirected_[from] = to; }
  // Leaves the graph sorted and pruned.
  void Finish();

 private:
  GraphDef& graph_;
  const HasKernel& has_kernel_;
  std::vector<bool> late_;
  std::vector<std::vector<Use>> uses_;
  std::vector<int> first_twins_;
  std::map<ValueId, ValueId> redirected_;
  // Absorbed nodes. They keep their types while other nodes still name them as inputs.
  std::vector<int> stubs_;
  bool changed_ = false;
};

// Calls `rewrite` on each node, in one sweep.
void Sweep(GraphDef& graph, const HasKernel& has_kernel, void (*rewrite)(Rewriter&, int));

}  // namespace gr::fusion
