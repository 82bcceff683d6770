// TCP sockets whose every wait has a deadline. Not part of the public API.
#pragma once

#include <poll.h>

#include <chrono>
#include <csignal>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace gr::net {

using Clock = std::chrono::steady_clock;

Clock::duration Seconds(double seconds);

// Owns a file descriptor, or holds -1.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.Release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return fd_ >= 0; }
  int fd() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

// Throws a RunError such as "cannot `action`: cause" if `fd`, which a system call gave, is -1.
Descriptor Opened(int fd, std::string_view action);

struct Address {
  // A name, or an IP address without brackets.
  std::string host;
  int port = 0;

  // Reads "host:7000" or "[::1]:7000".
  static Address Parse(std::string_view text);
  std::string ToString() const;
};

// The two ends of a socket, in numbers.
Address LocalAddress(const Descriptor& socket);
Address RemoteAddress(const Descriptor& socket);

// Whether `host` is an IP address of the loopback interface.
bool IsLoopback(const std::string& host);

// Whether `host` is a name that leads to loopback here but not on other machines, as where
// /etc/hosts gives the machine's own name the address 127.0.1.1.
bool IsLoopbackOnlyHere(const std::string& host);

// Returns once `host` has an address, or at the deadline. Kubernetes gives a pod its name some
// seconds after it has started.
void AwaitName(const std::string& host, Clock::time_point deadline);

// The sockets made below do not block, and send small messages without delay.

// Port 0 means any free one.
Descriptor Listen(const Address& address);
// Empty if nobody is waiting.
Descriptor Accept(const Descriptor& listener);
// Tries until the deadline. If it returns no socket, `cause` says why.
Descriptor Connect(const Address& address, Clock::time_point deadline, std::string& cause);

void SetBlocking(int fd, bool blocking);

// Whether an event came before the deadline.
bool Poll(std::span<pollfd> sockets, Clock::time_point deadline);

// Threads that start while it lives never take the host's signals.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

}  // namespace gr::net
