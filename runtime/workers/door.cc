#include "graphrun/runtime/workers/door.h"

#include <sys/socket.h>

#include <algorithm>

#include "graphrun/graph/error.h"

namespace gr::net {
namespace {

// Beyond this many the oldest is dropped, so that idle callers cannot use up the descriptors.
constexpr size_t kMostStrangers = 128;
constexpr size_t kLongestFirstMessage = 4096;

// Takes as long wherever they differ.
bool SameToken(std::string_view given, std::string_view token) {
  if (given.size() != token.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < token.size(); ++i) difference |= given[i] ^ token[i];
  return difference == 0;
}

const std::string* TokenOf(const Message& message) {
  if (const auto* hello = std::get_if<Hello>(&message)) return &hello->token;
  if (const auto* link = std::get_if<Link>(&message)) return &link->token;
  return nullptr;
}

}  // namespace

void Line::Send(const Message& message) {
  unsent_ += Encode(message);
  Flush(Clock::now());
}

void Line::Flush(Clock::time_point deadline) {
  pollfd room = {socket_.fd(), POLLOUT};
  while (!unsent_.empty()) {
    const ssize_t sent = send(socket_.fd(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      unsent_.erase(0, sent);
    } else if (errno != EAGAIN) {
      unsent_.clear();
    } else if (!Poll({&room, 1}, deadline)) {
      return;
    }
  }
}

std::optional<Message> Line::Receive(size_t longest) {
  while (true) {
    char block[4096];
    const ssize_t count =
        recv(socket_.fd(), block, std::min(sizeof block, BytesMissing(unread_)), 0);
    if (count <= 0) {
      ended_ = count == 0 || errno != EAGAIN;
      return std::nullopt;
    }
    unread_.append(block, count);
    std::string_view bytes = unread_;
    if (std::optional<Message> message = Decode(bytes, longest)) {
      unread_.clear();
      return message;
    }
  }
}

Door::Door(Descriptor listener, std::string token)
    : listener_(std::move(listener)), token_(std::move(token)) {
  SetBlocking(listener_.fd(), false);
}

void Door::Watch(std::vector<pollfd>& sockets) const {
  if (Clock::now() >= closed_until_) sockets.push_back({listener_.fd(), POLLIN});
  for (const Line& line : strangers_) sockets.push_back({line.socket().fd(), POLLIN});
}

std::vector<Door::Caller> Door::Admit() {
  std::vector<Caller> callers;
  for (Line& line : std::exchange(strangers_, {})) Hear(std::move(line), callers);
  // Bounded, so that a flood of callers cannot keep this thread from its other work.
  for (size_t count = 0; listener_ && count < kMostStrangers / 2; ++count) {
    Descriptor socket = Accept(listener_);
    if (!socket) {
      // Out of descriptors, the listener would stay ready and its watcher spin.
      if (errno == EMFILE || errno == ENFILE) {
        if (strangers_.empty()) closed_until_ = Clock::now() + std::chrono::seconds(1);
        strangers_.clear();
        last_refusal_ = "too many open files";
      }
      break;
    }
    Hear(Line(std::move(socket)), callers);
    if (strangers_.size() > kMostStrangers) strangers_.pop_front();
  }
  return callers;
}

void Door::Hear(Line line, std::vector<Caller>& callers) {
  std::optional<Message> first;
  try {
    first = line.Receive(kLongestFirstMessage);
  } catch (const InputError& error) {
    // A worker of another version can read the version off this answer.
    line.Send(Refusal{error.what()});
    return;
  }
  if (!first) {
    if (!line.ended()) strangers_.push_back(std::move(line));
    return;
  }
  const std::string* token = TokenOf(*first);
  if (token == nullptr) return;
  if (SameToken(*token, token_)) {
    callers.push_back({std::move(line), std::move(*first)});
  } else {
    Refuse(std::move(line), "it has another job's token");
  }
}

void Door::Refuse(Line line, const std::string& reason) {
  line.Send(Refusal{reason});
  last_refusal_ = reason;
}

}  // namespace gr::net
