// MakeGlooLinks(), as declared in links.h.
//
// Gloo ends the process if a message is longer than its receive. So a message travels in the slot
// whose number is its size, where it can meet only a receive that fits, and a label that tells the
// size travels beside it on a plain socket, where it costs one write and not Gloo's three.
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include <functional>
#include <mutex>
#include <random>

#include "graphrun/graph/messages.h"
#include "graphrun/runtime/workers/links.h"

namespace gr::net {
namespace {

using gloo::transport::UnboundBuffer;
using std::chrono::milliseconds;

// The heartbeats end a wait, not Gloo.
constexpr milliseconds kForEver = std::chrono::years(100);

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

class Pairs final : public GlooLinks {
 public:
  Pairs(int rank, int size, const std::string& host, double timeout_seconds, Links& labels)
      : timeout_(std::chrono::ceil<milliseconds>(Seconds(timeout_seconds))),
        passwords_(size),
        labels_(labels) {
    const SignalsBlocked blocked;
    context_ = gloo::transport::tcp::CreateDevice(host.c_str())->createContext(rank, size);
    context_->setTimeout(timeout_);
    std::random_device random;
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      peers_.push_back(peer);
      context_->createPair(peer);
      passwords_[peer] = fmt::format("{:08x}{:08x}", random(), random());
    }
  }

  std::string InvitationFor(int peer) const override {
    const std::vector<char> address = context_->getPair(peer)->address().bytes();
    return passwords_[peer] + std::string(address.begin(), address.end());
  }

  // A pair takes whoever calls first for its peer, so the caller must repeat the invitation's
  // password.
  void Connect(const std::vector<std::string>& invitations) override {
    std::vector<std::string> answers(passwords_.size());
    std::vector<Communicator::Send> sends;
    std::vector<Communicator::Receive> receives;
    for (const int peer : peers_) {
      const std::string& invitation = invitations[peer];
      const size_t length = passwords_[peer].size();
      answers[peer].resize(length);
      context_->getPair(peer)->connect({invitation.begin() + length, invitation.end()});
      sends.push_back({peer, invitation.data(), length});
      receives.push_back({peer, answers[peer].data(), length});
    }
    Transfer(sends, receives, timeout_, [] {});
    if (answers != passwords_) Fail<RunError>("a stranger has taken a worker's place");
  }

  void Transfer(std::span<const Communicator::Send> sends,
                std::span<const Communicator::Receive> receives) override {
    Transfer(sends, receives, kForEver, [&] { CompareSizes(sends, receives); });
  }

  int AwaitAny(std::span<const int> peers) override { return labels_.AwaitAny(peers); }

  void Interrupt() override {
    const std::lock_guard lock(mutex_);
    interrupted_ = true;
    for (const Operation& operation : operations_) {
      operation.buffer->abortWaitRecv();
      operation.buffer->abortWaitSend();
    }
    for (const int peer : peers_) context_->getPair(peer)->close();
  }

 private:
  // The send or receive of a message.
  struct Operation {
    int peer = 0;
    std::unique_ptr<UnboundBuffer> buffer;
  };

  // Calls `meanwhile` once all are under way.
  void Transfer(std::span<const Communicator::Send> sends,
                std::span<const Communicator::Receive> receives, milliseconds patience,
                const std::function<void()>& meanwhile) {
    int current = 0;
    Guarded(current, [&] {
      for (const auto& [peer, data, bytes] : receives) {
        current = peer;
        Add(peer, data, bytes).recv(peer, bytes);
      }
      for (const auto& [peer, data, bytes] : sends) {
        current = peer;
        Add(peer, const_cast<void*>(data), bytes).send(peer, bytes);
      }
      meanwhile();
      for (size_t i = 0; i < operations_.size(); ++i) {
        const auto& [peer, buffer] = operations_[i];
        current = peer;
        const bool done =
            i < receives.size() ? buffer->waitRecv(patience) : buffer->waitSend(patience);
        if (!done) throw Broken{peer};
      }
    });
  }

  void CompareSizes(std::span<const Communicator::Send> sends,
                    std::span<const Communicator::Receive> receives) {
    for (const Communicator::Send& send : sends) {
      const Communicator::Send label = {send.peer, &send.bytes, sizeof send.bytes};
      labels_.Transfer({&label, 1}, {});
    }
    // One by one, since after a wrong one no more may come.
    for (const Communicator::Receive& receive : receives) {
      size_t sent = 0;
      const Communicator::Receive label = {receive.peer, &sent, sizeof sent};
      labels_.Transfer({}, {&label, 1});
      if (sent != receive.bytes) throw Broken{receive.peer, sent, receive.bytes};
    }
  }

  UnboundBuffer& Add(int peer, void* data, size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (interrupted_) throw Broken{peer};
    operations_.push_back({peer, context_->createUnboundBuffer(data, bytes)});
    return *operations_.back().buffer;
  }

  // Blames Gloo's errors on `peer`, as it is by then. Afterwards Gloo holds none of the buffers.
  void Guarded(const int& peer, const std::function<void()>& work) {
    const SigpipeDropped dropped;
    std::optional<Broken> broken;
    try {
      work();
    } catch (const Broken& thrown) {
      broken = thrown;
    } catch (const std::exception&) {
      broken = {peer};
    }
    const std::lock_guard lock(mutex_);
    operations_.clear();
    if (broken) throw Broken(*broken);
  }

  const milliseconds timeout_;
  std::shared_ptr<gloo::transport::Context> context_;
  std::vector<int> peers_;
  // By rank.
  std::vector<std::string> passwords_;
  Links& labels_;

  std::mutex mutex_;
  std::vector<Operation> operations_;
  bool interrupted_ = false;
};

}  // namespace

std::unique_ptr<GlooLinks> MakeGlooLinks(int rank, int size, const std::string& host,
                                         double timeout_seconds, Links& labels) {
  return std::make_unique<Pairs>(rank, size, host, timeout_seconds, labels);
}

}  // namespace gr::net
