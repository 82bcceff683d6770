// Runs the body of a loop or a branch inside a kernel.
#pragma once

#include <span>

#include "graphrun/runtime/compiler/specialize_body.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {

// A body, fused and planned once for static arguments. Its kernels run one after another.
class PlannedBody {
 public:
  // It leaves out the results whose numbers are `unused`.
  PlannedBody(const Subgraph& body, const std::vector<InputBinding>& arguments,
              const Ints& unused = {});

  size_t scratch_bytes() const { return scratch_.bytes(); }
  size_t piece_scratch_bytes() const { return piece_scratch_bytes_; }

  // `ends` has the arguments' addresses and then the results', which overlap none of those.
  void Run(void* const* ends, void* scratch, Workers& workers) const;

 private:
  // Some bytes into the scratch, one of the ends or a constant.
  struct Address {
    enum Base : uint8_t { kNull, kScratch, kEnd, kConstant };
    Base base = kNull;
    int index = 0;
    size_t offset = 0;
  };
  struct Step {
    Kernel kernel;
    int node;
    int inputs;
    // The inputs, the outputs and the scratch.
    std::vector<Address> addresses;
  };
  // Of a result that no kernel writes in its place.
  struct Copy {
    Address from;
    int end;
    size_t bytes;
  };

  void* Resolve(const Address& address, void* const* ends, void* scratch) const;

  std::shared_ptr<const GraphDef> graph_;
  std::vector<Tensor> constants_;
  std::vector<Step> steps_;
  std::vector<Copy> copies_;
  ScratchLayout scratch_;
  size_t table_at_ = 0;
  size_t piece_scratch_bytes_ = 0;
};

}  // namespace gr::cpu
