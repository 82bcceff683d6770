// MakeSocketLinks(), as declared in links.h. A message is its size, in 8 bytes, and its bytes.
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>

#include "graphrun/runtime/workers/links.h"

namespace gr::net {
namespace {

// To sleep and wake takes as long as the usual wait for a worker that is in step.
constexpr auto kSpin = std::chrono::microseconds(500);

void Await(std::span<pollfd> sockets) {
  const Clock::time_point spin_until = Clock::now() + kSpin;
  while (poll(sockets.data(), sockets.size(), 0) <= 0) {
    if (Clock::now() >= spin_until) {
      Poll(sockets, Clock::time_point::max());
      return;
    }
    sched_yield();
  }
}

struct Parcel {
  int peer = 0;
  bool outgoing = false;
  char* data = nullptr;
  uint64_t bytes = 0;
  // `bytes`, as it travels.
  uint64_t label = 0;
  // Of the label and the data together.
  size_t moved = 0;
};

// Moves what the socket allows. Returns whether the parcel is done.
bool Move(Parcel& parcel, int socket) {
  constexpr size_t kLabel = sizeof parcel.label;
  while (parcel.moved < kLabel + parcel.bytes) {
    const size_t of_label = std::min(parcel.moved, kLabel);
    const size_t of_data = parcel.moved - of_label;
    iovec rest[] = {{reinterpret_cast<char*>(&parcel.label) + of_label, kLabel - of_label},
                    {parcel.data + of_data, parcel.bytes - of_data}};
    msghdr message = {.msg_iov = rest, .msg_iovlen = 2};
    const ssize_t count =
        parcel.outgoing ? sendmsg(socket, &message, MSG_NOSIGNAL) : recvmsg(socket, &message, 0);
    if (count < 0 && errno == EAGAIN) return false;
    if (count <= 0) throw Links::Broken{parcel.peer};
    parcel.moved += count;
    if (parcel.moved >= kLabel && parcel.label != parcel.bytes) {
      throw Links::Broken{parcel.peer, parcel.label, parcel.bytes};
    }
  }
  return true;
}

class SocketLinks final : public Links {
 public:
  explicit SocketLinks(std::vector<Descriptor> sockets)
      : sockets_(std::move(sockets)), waits_(sockets_.size()) {}

  void Transfer(std::span<const Communicator::Send> sends,
                std::span<const Communicator::Receive> receives) override {
    parcels_.clear();
    for (const auto& [peer, data, bytes] : sends) {
      parcels_.push_back({peer, true, static_cast<char*>(const_cast<void*>(data)), bytes, bytes});
    }
    for (const auto& [peer, data, bytes] : receives) {
      parcels_.push_back({peer, false, static_cast<char*>(data), bytes});
    }
    while (!MoveAll()) Await(waits_);
  }

  int AwaitAny(std::span<const int> peers) override {
    std::ranges::fill(waits_, pollfd{-1});
    for (const int peer : peers) waits_[peer] = {sockets_[peer].fd(), POLLIN};
    Await(waits_);
    // In turn, so that no peer starves.
    do {
      turn_ = (turn_ + 1) % static_cast<int>(waits_.size());
    } while (waits_[turn_].revents == 0);
    return turn_;
  }

  void Interrupt() override {
    for (const Descriptor& socket : sockets_) {
      if (socket) shutdown(socket.fd(), SHUT_RDWR);
    }
  }

 private:
  // Returns whether all are done. If not, `waits_` says what they wait for.
  bool MoveAll() {
    std::ranges::fill(waits_, pollfd{-1});
    bool done = true;
    for (Parcel& parcel : parcels_) {
      pollfd& wait = waits_[parcel.peer];
      const int socket = sockets_[parcel.peer].fd();
      const int event = parcel.outgoing ? POLLOUT : POLLIN;
      const bool behind_another = (wait.events & event) != 0;
      if (behind_another || Move(parcel, socket)) continue;
      wait = {socket, static_cast<int16_t>(wait.events | event)};
      done = false;
    }
    return done;
  }

  const std::vector<Descriptor> sockets_;
  std::vector<pollfd> waits_;
  std::vector<Parcel> parcels_;
  int turn_ = 0;
};

}  // namespace

std::unique_ptr<Links> MakeSocketLinks(std::vector<Descriptor> sockets) {
  return std::make_unique<SocketLinks>(std::move(sockets));
}

}  // namespace gr::net
