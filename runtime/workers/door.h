// Connections that carry the protocol's messages. Not part of the public API.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/runtime/workers/protocol.h"
#include "graphrun/runtime/workers/socket.h"

namespace gr::net {

class Line {
 public:
  Line() = default;
  explicit Line(Descriptor socket) : socket_(std::move(socket)) {}

  explicit operator bool() const { return static_cast<bool>(socket_); }
  const Descriptor& socket() const { return socket_; }
  Descriptor TakeSocket() { return std::move(socket_); }

  // Never waits. What the socket cannot take now goes out with the next call, or with Flush(). A
  // broken connection shows when reading.
  void Send(const Message& message);
  void Flush(Clock::time_point deadline);

  // The next message, if all of it has come; reads no byte beyond it. Throws an InputError if the
  // bytes are no message.
  std::optional<Message> Receive(size_t longest = kLongestMessage);
  // Whether Receive() has met the connection's end.
  bool ended() const { return ended_; }

 private:
  Descriptor socket_;
  std::string unsent_;
  std::string unread_;
  bool ended_ = false;
};

// A listening socket. It lets in callers whose first message has the job's token; whatever the
// others send, or do not send, holds up nobody.
class Door {
 public:
  struct Caller {
    Line line;
    // A Hello or a Link.
    Message first;
  };

  Door() = default;
  Door(Descriptor listener, std::string token);

  // Adds the sockets on which news would come.
  void Watch(std::vector<pollfd>& sockets) const;
  // Those who have said who they are since the last call. Never waits.
  std::vector<Caller> Admit();

  // Tells a caller that is not of this job why, and hangs up.
  void Refuse(Line line, const std::string& reason);
  // Why the last worker was refused, or "".
  const std::string& last_refusal() const { return last_refusal_; }

 private:
  void Hear(Line line, std::vector<Caller>& callers);

  Descriptor listener_;
  std::string token_;
  // The oldest first.
  std::deque<Line> strangers_;
  Clock::time_point closed_until_;
  std::string last_refusal_;
};

}  // namespace gr::net
