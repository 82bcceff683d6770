// Moves the workers' data, with Gloo's TCP transport. Not part of the public API.
#pragma once

#include <memory>
#include <span>

#include "graphrun/runtime/workers/communicator.h"
#include "graphrun/runtime/workers/meeting.h"

namespace gr::net {

// One thread at a time may use it, but any thread may call Interrupt().
class GlooLinks {
 public:
  // What the calls below throw. Afterwards only Close() may be called.
  struct Broken {
    int peer = 0;
    // The peer sent a message of this size where another was expected; else 0.
    size_t wrong_size = 0;
  };

  // Takes the mesh's data connections.
  explicit GlooLinks(Mesh& mesh);
  ~GlooLinks();

  // Never waits for a receiver. The bytes must stay until FinishSends() or Close().
  void StartSends(std::span<const Communicator::Send> sends);
  void FinishSends();
  void Receive(const Communicator::Receive& receive);
  // The first of `peers`, in turn, whose connection has bytes or has ended.
  int AwaitAny(std::span<const int> peers);

  // Breaks every connection, which ends every wait.
  void Interrupt();
  // Gives up the unfinished sends.
  void Close();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gr::net
