// Carries out a round between host memories, through a communicator. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/runtime/comm/communicator.h"
#include "graphrun/runtime/compiler/round.h"

namespace gr {

// The small values for one worker travel as one message. Large ones go from where they lie.
class HostRound {
 public:
  HostRound(const OpContext& exchange, Communicator& workers);

  // Takes an address for each of the node's inputs and outputs. A worker that has `failed` takes
  // part all the same, with any values. Returns whether it heard of another's failure. If it
  // throws, the job has ended.
  bool Run(void* const* inputs, void* const* outputs, bool failed);

  // Of the messages that it keeps.
  size_t bytes() const;

 private:
  struct Value {
    // Among the node's inputs, or its outputs.
    int index = 0;
    size_t bytes = 0;
  };
  // All that goes to one worker, or comes from it.
  struct Parcel {
    int peer = 0;
    std::vector<Value> packed;
    std::vector<Value> loose;
    // The packed values, and then a byte that says whether the sender has failed.
    std::vector<char> pack;
  };

  static std::vector<Parcel> Parcels(const std::vector<int>& peers,
                                     const std::vector<Round::Link>& links,
                                     const std::vector<size_t>& sizes);

  Communicator& workers_;
  std::vector<Parcel> out_;
  std::vector<Parcel> in_;
  // Kept, so that a steady run allocates nothing.
  std::vector<Communicator::Send> sends_;
  std::vector<Communicator::Receive> receives_;
};

}  // namespace gr
