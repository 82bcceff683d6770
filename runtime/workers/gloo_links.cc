// Gloo's usual way, unbound buffers, announces each message, waits for the receiver's answer, and
// reads on Gloo's own thread: three hand-overs between threads. Here each direction has a
// connection of its own instead. Its sending end is asynchronous, so it writes at once and leaves
// to Gloo's thread only what does not fit. Its receiving end is synchronous, so the waiting thread
// reads straight into the caller's memory.
#include "graphrun/runtime/workers/gloo_links.h"

#include <fcntl.h>
#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <limits>

#include "graphrun/graph/messages.h"

namespace gr::net {
namespace {

namespace tcp = gloo::transport::tcp;

// To sleep and wake costs as much as the usual wait for a worker that is in step.
constexpr auto kSpin = std::chrono::microseconds(500);

// A pair on a connection that the meeting has made. Left to itself, a pair would listen, and take
// whoever calls first for its peer.
class MetPair final : public tcp::Pair {
 public:
  enum class End : uint8_t { kSending, kReceiving };

  MetPair(tcp::Context& context, tcp::Device& device, int peer, Descriptor socket, End end)
      : Pair(&context, &device, peer, gloo::kNoTimeout), socket_(std::move(socket)) {
    Descriptor copy = Opened(fcntl(socket_.fd(), F_DUPFD_CLOEXEC, 0), "copy a socket");
    const std::lock_guard lock(m_);
    const Descriptor listener(std::exchange(fd_, copy.Release()));
    sync_ = end == End::kReceiving;
    SetBlocking(fd_, sync_);
    // Gloo would otherwise fix the size of the socket's buffer, below what the kernel would choose.
    sendBufferSize_ = std::numeric_limits<size_t>::max();
    changeState(CONNECTED);
    if (!sync_) device.registerDescriptor(fd_, EPOLLIN, this);
  }

  // Unlike Gloo's copy, it stays open after an error.
  int socket() const { return socket_.fd(); }

  void Receive(void* data, size_t bytes) {
    const auto buffer = createRecvBuffer(SlotFor(bytes), data, bytes);
    try {
      buffer->waitRecv();
    } catch (const std::exception&) {
      const bool other = rx_.nread >= sizeof rx_.preamble && rx_.preamble.length != bytes;
      throw GlooLinks::Broken{rank_, other ? rx_.preamble.length : 0};
    }
  }

  // Gloo accepts a message that is too short, but not one for a slot without a buffer.
  static int SlotFor(size_t bytes) {
    return static_cast<int>(bytes % std::numeric_limits<int>::max());
  }

 private:
  Descriptor socket_;
};

// Holds Gloo's thread still. A new pair listens, on loopback, until MetPair has replaced its
// socket, and that thread must not accept a stranger in between.
class LoopHold final : public tcp::Handler {
 public:
  void Hold(tcp::Device& device) {
    event_ = Opened(eventfd(1, EFD_CLOEXEC), "make an event");
    device.registerDescriptor(event_.fd(), EPOLLIN | EPOLLONESHOT, this);
    held_.wait(false);
  }
  void Release() {
    held_ = false;
    held_.notify_all();
  }

 private:
  void handleEvents(int /*events*/) override {
    held_ = true;
    held_.notify_all();
    held_.wait(true);
  }

  Descriptor event_;
  std::atomic<bool> held_ = false;
};

// Gloo writes in a way that raises SIGPIPE if the peer has gone, which would end the host.
class SigpipeDropped {
 public:
  SigpipeDropped() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  SigpipeDropped(const SigpipeDropped&) = delete;
  SigpipeDropped& operator=(const SigpipeDropped&) = delete;
  ~SigpipeDropped() {
    if (sigismember(&before_, SIGPIPE) == 1) return;
    const timespec no_wait{};
    sigtimedwait(&sigpipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

void AwaitBytes(std::span<pollfd> sockets) {
  const Clock::time_point spin_until = Clock::now() + kSpin;
  while (poll(sockets.data(), sockets.size(), 0) <= 0) {
    if (Clock::now() >= spin_until) {
      Poll(sockets, Clock::time_point::max());
      return;
    }
    sched_yield();
  }
}

}  // namespace

class GlooLinks::Impl {
 public:
  // In this order, so that each outlives what uses it.
  LoopHold hold;
  std::shared_ptr<tcp::Device> device;
  std::shared_ptr<tcp::Context> context;
  // By rank; null for the worker itself.
  std::vector<std::unique_ptr<MetPair>> incoming;
  std::vector<std::unique_ptr<MetPair>> outgoing;
  std::vector<std::pair<int, std::unique_ptr<gloo::transport::Buffer>>> sending;

  std::vector<pollfd> awaited;
  size_t turn = 0;
};

GlooLinks::GlooLinks(Mesh& mesh) : impl_(std::make_unique<Impl>()) {
  Impl& self = *impl_;
  const int size = static_cast<int>(mesh.peers.size());
  self.incoming.resize(size);
  self.outgoing.resize(size);
  try {
    const SignalsBlocked blocked;
    self.device = std::static_pointer_cast<tcp::Device>(tcp::CreateDevice("127.0.0.1"));
    self.context = std::make_shared<tcp::Context>(self.device, 0, size);
    self.hold.Hold(*self.device);
    for (int rank = 0; rank < size; ++rank) {
      Peer& peer = mesh.peers[rank];
      if (!peer.incoming) continue;
      self.incoming[rank] = std::make_unique<MetPair>(
          *self.context, *self.device, rank, std::move(peer.incoming), MetPair::End::kReceiving);
      self.outgoing[rank] = std::make_unique<MetPair>(
          *self.context, *self.device, rank, std::move(peer.outgoing), MetPair::End::kSending);
    }
    self.hold.Release();
  } catch (const std::exception&) {
    self.hold.Release();
    RethrowAt("cannot start Gloo", std::current_exception());
  }
}

GlooLinks::~GlooLinks() = default;

void GlooLinks::StartSends(std::span<const Communicator::Send> sends) {
  if (sends.empty()) return;
  const SigpipeDropped dropped;
  for (const auto& [peer, data, bytes] : sends) {
    try {
      impl_->sending.emplace_back(
          peer, impl_->outgoing[peer]->createSendBuffer(MetPair::SlotFor(bytes),
                                                        const_cast<void*>(data), bytes));
      impl_->sending.back().second->send();
    } catch (const std::exception&) {
      throw Broken{peer};
    }
  }
}

void GlooLinks::FinishSends() {
  for (const auto& [peer, buffer] : impl_->sending) {
    try {
      buffer->waitSend();
    } catch (const std::exception&) {
      throw Broken{peer};
    }
  }
  impl_->sending.clear();
}

void GlooLinks::Receive(const Communicator::Receive& receive) {
  MetPair& pair = *impl_->incoming[receive.peer];
  pollfd socket = {pair.socket(), POLLIN};
  AwaitBytes({&socket, 1});
  pair.Receive(receive.data, receive.bytes);
}

int GlooLinks::AwaitAny(std::span<const int> peers) {
  Impl& self = *impl_;
  self.awaited.clear();
  for (const int peer : peers) self.awaited.push_back({self.incoming[peer]->socket(), POLLIN});
  AwaitBytes(self.awaited);
  do {
    self.turn = (self.turn + 1) % peers.size();
  } while (self.awaited[self.turn].revents == 0);
  return peers[self.turn];
}

void GlooLinks::Interrupt() {
  for (const auto* pairs : {&impl_->incoming, &impl_->outgoing}) {
    for (const auto& pair : *pairs) {
      if (pair) shutdown(pair->socket(), SHUT_RDWR);
    }
  }
}

void GlooLinks::Close() {
  for (const auto& [peer, buffer] : impl_->sending) impl_->outgoing[peer]->close();
  impl_->sending.clear();
}

}  // namespace gr::net
