// What moves the workers' data. Not part of the public API.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graphrun/runtime/workers/communicator.h"
#include "graphrun/runtime/workers/socket.h"

namespace gr::net {

// One thread at a time may use it, but any thread may call Interrupt().
class Links {
 public:
  // What the calls below throw.
  struct Broken {
    int peer = 0;
    // If the two differ, the connection is whole but a message had the wrong size.
    uint64_t sent = 0;
    uint64_t expected = 0;
  };

  virtual ~Links() = default;

  // As those of Communicator.
  virtual void Transfer(std::span<const Communicator::Send> sends,
                        std::span<const Communicator::Receive> receives) = 0;
  virtual int AwaitAny(std::span<const int> peers) = 0;

  // Breaks every connection, which ends every present and later wait.
  virtual void Interrupt() = 0;
};

// On the connections that the meeting has made, by rank. The calling thread does all the work,
// which within one machine is several times as fast as Gloo's hand-overs between threads.
std::unique_ptr<Links> MakeSocketLinks(std::vector<Descriptor> sockets);

// On Gloo's TCP transport. A send waits for its receive.
class GlooLinks : public Links {
 public:
  // What worker `peer` must be told before it connects.
  virtual std::string InvitationFor(int peer) const = 0;
  // Takes the others' invitations, by rank. Throws a RunError if a stranger has taken a worker's
  // place.
  virtual void Connect(const std::vector<std::string>& invitations) = 0;
};

// Listens at `host`, an IP address of this machine. The messages' sizes travel over `labels`.
std::unique_ptr<GlooLinks> MakeGlooLinks(int rank, int size, const std::string& host,
                                         double timeout_seconds, Links& labels);

}  // namespace gr::net
