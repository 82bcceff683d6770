#include "graphrun/runtime/comm/socket.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <thread>
#include <vector>

#include "graphrun/base/messages.h"

namespace gr::net {
namespace {

using std::chrono::milliseconds;

struct RawAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

// If there are none, `cause` says why.
std::vector<RawAddress> Resolve(const Address& address, std::string& cause) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  std::vector<RawAddress> found;
  if (error != 0) {
    cause = gai_strerror(error);
    return found;
  }
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    found.push_back({.size = entry->ai_addrlen});
    std::memcpy(&found.back().storage, entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(list);
  return found;
}

// Empty if `raw` was never filled in.
Address InNumbers(RawAddress raw) {
  char host[NI_MAXHOST] = "";
  char port[NI_MAXSERV] = "0";
  getnameinfo(raw.get(), raw.size, host, sizeof host, port, sizeof port,
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host, std::stoi(port)};
}

void SwitchOn(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.fd(), level, option, &on, sizeof on);
}

Descriptor OpenSocket(const RawAddress& raw) {
  Descriptor opened(socket(raw.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (opened) {
    SwitchOn(opened, IPPROTO_TCP, TCP_NODELAY);
    // A job that starts again must not have to wait for the last one's ports.
    SwitchOn(opened, SOL_SOCKET, SO_REUSEADDR);
  }
  return opened;
}

// Returns 0, or the error's number.
int TryConnect(const Descriptor& socket, RawAddress raw, Clock::time_point deadline) {
  if (!socket) return errno;
  if (connect(socket.fd(), raw.get(), raw.size) != 0 && errno != EINPROGRESS) return errno;
  pollfd wait = {socket.fd(), POLLOUT};
  if (!Poll({&wait, 1}, deadline)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket.fd(), SOL_SOCKET, SO_ERROR, &error, &size);
  // While nobody listens on a local port, TCP may give it to the caller, which then meets itself.
  if (error == 0 && LocalAddress(socket).ToString() == RemoteAddress(socket).ToString()) {
    return ECONNREFUSED;
  }
  return error;
}

}  // namespace

Clock::duration Seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor Opened(int fd, std::string_view action) {
  if (fd < 0) Fail<RunError>("cannot {}: {}", action, std::strerror(errno));
  return Descriptor(fd);
}

Address Address::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const std::string_view digits = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  uint16_t port = 0;
  const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), port);
  if (error != std::errc() || stop != digits.end() || port == 0 || host.empty() ||
      host.find_first_of(bracketed ? "[]/ " : "[]/ :") != std::string_view::npos) {
    Fail("expected an address such as 'host:7000' or '[::1]:7000', got '{}'", text);
  }
  return {std::string(host), port};
}

std::string Address::ToString() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return fmt::format("{}:{}", ipv6 ? '[' + host + ']' : host, port);
}

Address LocalAddress(const Descriptor& socket) {
  RawAddress raw;
  getsockname(socket.fd(), raw.get(), &raw.size);
  return InNumbers(raw);
}

Address RemoteAddress(const Descriptor& socket) {
  RawAddress raw;
  getpeername(socket.fd(), raw.get(), &raw.size);
  return InNumbers(raw);
}

bool IsLoopback(const std::string& host) {
  in_addr ipv4{};
  return host == "::1" ||
         (inet_aton(host.c_str(), &ipv4) != 0 && ntohl(ipv4.s_addr) >> 24 == IN_LOOPBACKNET);
}

bool IsLoopbackOnlyHere(const std::string& host) {
  if (IsLoopback(host) || host.find("localhost") != std::string::npos) return false;
  std::string cause;
  const std::vector<RawAddress> found = Resolve({host, 0}, cause);
  return !found.empty() && IsLoopback(InNumbers(found[0]).host);
}

void AwaitName(const std::string& host, Clock::time_point deadline) {
  constexpr milliseconds kPause(100);
  std::string cause;
  while (Resolve({host, 0}, cause).empty() && Clock::now() + kPause < deadline) {
    std::this_thread::sleep_for(kPause);
  }
}

Descriptor Listen(const Address& address) {
  std::string cause;
  for (RawAddress raw : Resolve(address, cause)) {
    Descriptor socket = OpenSocket(raw);
    if (socket && bind(socket.fd(), raw.get(), raw.size) == 0 &&
        listen(socket.fd(), SOMAXCONN) == 0) {
      return socket;
    }
    const int error = errno;
    cause = error == EADDRNOTAVAIL ? "it is not an address of this machine" : std::strerror(error);
    // Callers would reach whoever has the name's first address, not this socket.
    if (error == EADDRINUSE) break;
  }
  Fail<RunError>("cannot listen at {}: {}", address.ToString(), cause);
}

Descriptor Accept(const Descriptor& listener) {
  Descriptor socket(accept4(listener.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket) SwitchOn(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

Descriptor Connect(const Address& address, Clock::time_point deadline, std::string& cause) {
  // So that an address that drops packets leaves time for the name's others.
  constexpr auto kLongestTry = std::chrono::seconds(4);
  for (milliseconds pause(1);; pause = std::min(pause * 2, milliseconds(100))) {
    for (const RawAddress& raw : Resolve(address, cause)) {
      Descriptor socket = OpenSocket(raw);
      const int error = TryConnect(socket, raw, std::min(deadline, Clock::now() + kLongestTry));
      if (error == 0) return socket;
      cause = std::strerror(error);
    }
    if (Clock::now() + pause >= deadline) return Descriptor();
    std::this_thread::sleep_for(pause);
  }
}

void SetBlocking(int fd, bool blocking) {
  const int flags = fcntl(fd, F_GETFL);
  fcntl(fd, F_SETFL, blocking ? flags & ~O_NONBLOCK : flags | O_NONBLOCK);
}

bool Poll(std::span<pollfd> sockets, Clock::time_point deadline) {
  constexpr milliseconds kLongestCall = std::chrono::hours(1);
  do {
    const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now());
    const auto wait = static_cast<int>(std::clamp(left, milliseconds(0), kLongestCall).count());
    const int ready = poll(sockets.data(), sockets.size(), wait);
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) Fail<RunError>("cannot poll: {}", std::strerror(errno));
  } while (Clock::now() < deadline);
  return false;
}

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

}  // namespace gr::net
