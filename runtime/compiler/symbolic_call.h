// One kind of call, for whatever shapes are fed. Not part of the public API.
#pragma once

#include <list>
#include <memory>

#include "graphrun/runtime/compiler/own_part.h"
#include "graphrun/runtime/compiler/size_rules.h"

namespace gr {

// Runs the passes only for shapes that none of its graphs can be resized to. The result is always
// that of Specialize(), whatever came before.
class SymbolicCall {
 public:
  struct Sized {
    // Drop it before asking for the next, which then needs no copy.
    std::shared_ptr<const GraphDef> graph;
    // In a job: for Note::call.
    uint32_t checksum = 0;
  };

  // `call` is as Specialize() takes it. `job` is null unless the call spans several workers. What
  // is given by reference must outlive this.
  SymbolicCall(GraphDef call, const KernelSource& backend,
               const std::vector<std::string>& disabled_passes, const WorkerMap* job);

  Sized For(const Binder& bind);

  // Pruned, and otherwise as it was given.
  const GraphDef& graph() const { return call_; }
  // Its careful form (see careful_step.h), or null if it has none.
  SymbolicCall* Careful();

 private:
  struct Variant {
    SizeRules rules;
    std::shared_ptr<GraphDef> graph;
    WholeCall whole;
  };

  Variant Specialized(const Binder& bind) const;
  // For one more variant.
  void MakeRoom();
  Sized SizedAs(const Variant& variant) const;

  GraphDef call_;
  const KernelSource& backend_;
  const std::vector<std::string>& disabled_passes_;
  const WorkerMap* job_;
  // The most recently used first.
  std::list<Variant> variants_;
  std::unique_ptr<SymbolicCall> careful_;
};

}  // namespace gr
