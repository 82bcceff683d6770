// Carries out a round between host memories, through a communicator. Not part of the public API.
#pragma once

#include <vector>

#include "graphrun/runtime/comm/communicator.h"
#include "graphrun/runtime/compiler/round.h"

namespace gr {

// The small values for one worker travel as one message. Large ones go from where they lie.
class HostRound {
 public:
  // Where the messages are put together. Rounds that never run at once share it, and it is kept so
  // that a steady run allocates nothing.
  struct Room {
    struct Side {
      // For each worker: its small values, and then a byte that says whether the sender has failed.
      std::vector<char> packs;
      // By worker: the next byte of its pack.
      std::vector<size_t> places;
    };
    Side out;
    Side in;
    std::vector<Communicator::Send> sends;
    std::vector<Communicator::Receive> receives;

    size_t bytes() const;
  };

  HostRound(const OpContext& exchange, Communicator& workers, Room& room);

  // Takes an address for each of the node's inputs and outputs. A worker that has `failed` takes
  // part all the same, with any values. Returns whether it heard of another's failure. If it
  // throws, the job has ended.
  bool Run(void* const* inputs, void* const* outputs, bool failed);

 private:
  // Makes room for the packs of one side, and lists its transfers.
  template <typename Transfer>
  void LayOut(bool out, void* const* values, std::vector<Transfer>& transfers);

  const Round round_;
  const std::vector<std::pair<Round::Message, Round::Message>> own_shares_;
  Communicator& workers_;
  Room& room_;
};

}  // namespace gr
