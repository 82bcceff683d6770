// A worker's part in one round of messages, as a node of a plan's graph. Not part of the public
// API.
#pragma once

#include <vector>

#include "graphrun/base/error.h"
#include "graphrun/graph/op.h"
#include "graphrun/placer/placer.h"

namespace gr {

// All workers go through a call's rounds in the order of their numbers, so none can wait for
// another in a circle. Each message of a round also says whether its sender has failed.
struct Round {
  enum class Kind : uint8_t {
    kEarly,
    // Comes after all that can fail on one worker alone, and goes from every worker to every other.
    kDeciding,
    // Comes after writes to variables.
    kLate,
    // NCCL's own all-reduce. It has no messages: each output is the sum of all workers' inputs.
    kSum,
  };
  // As a link's peer: each worker of the group, in the same memory.
  static constexpr int kGroup = -1;
  // The way of one value. Memories count within their workers.
  struct Link {
    int own_memory = 0;
    int peer = 0;
    int peer_memory = 0;
    // If not 0, the value is cut into this many near-even pieces, and each of the group has as many
    // of them. Otherwise each is sent the whole.
    int pieces = 0;
    // Of the value.
    DType dtype = kFloat32;
    int64_t elements = 0;
  };
  // The workers first, first + step, ..., of which this one is number `own`. It stands for lists
  // that would grow with the job.
  struct Group {
    int size = 0;
    int first = 0;
    int step = 1;
    int own = 0;

    int Worker(int index) const { return first + index % size * step; }
  };
  // What one link has for one worker, or from it. `value` is the link's index.
  struct Message {
    int value = 0;
    int peer = 0;
    size_t offset = 0;
    size_t bytes = 0;
  };

  int number = 0;
  Kind kind = Kind::kEarly;
  // One per input of the node, and one per output. Two workers list theirs in the same order.
  std::vector<Link> sends;
  std::vector<Link> receives;
  // The workers that get a message from this one, or send it one, if only to say "now". With a
  // group, they are all its others instead.
  std::vector<int> tells;
  std::vector<int> hears;
  Group group;

  // Each worker starts with its neighbours, so that all do not turn to the same one at once.
  template <typename Visit>
  void ForEachPeer(bool told, const Visit& visit) const {
    for (int i = 1; i < group.size; ++i)
      visit(group.Worker(group.own + (told ? group.size - i : i)));
    for (const int peer : told ? tells : hears) visit(peer);
  }

  // Of `sends` or of `receives`: those with other workers that are not empty.
  template <typename Visit>
  void ForEachMessage(const std::vector<Link>& links, const Visit& visit) const {
    for (int value = 0; value < std::ssize(links); ++value) {
      for (int i = 1; i < (links[value].peer == kGroup ? group.size : 2); ++i) {
        const Message message = MessageOf(links, value, group.own + i);
        if (message.bytes > 0) visit(message);
      }
    }
  }

  // What this worker sends to itself as one of the group, and where that arrives.
  std::vector<std::pair<Message, Message>> OwnShares() const;

 private:
  Message MessageOf(const std::vector<Link>& links, int value, int member) const;
};

// Without its edges. Its op is in no registry, so no file can hold it.
Node ExchangeNode(const Round& round, std::vector<TensorType> types);
bool IsExchange(const Node& node);
Round RoundOf(const OpContext& exchange);

// A node that stands for one link to a group and one from it, until it becomes a part of a round.
// It gives `elements` elements. The pieces are those of the two links.
Node AcrossNode(Node like, int sent_pieces, int received_pieces, int64_t elements);
bool IsAcross(const Node& node);

// How a run ends on the workers that have only heard of a failure.
class PeerFailure : public RunError {
 public:
  PeerFailure() : RunError("another worker failed") {}
};

}  // namespace gr
