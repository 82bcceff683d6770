// The messages by which workers meet and watch each other. Not part of the public API.
//
// A message is the bytes "GRUN", the protocol's version (2 bytes), a length (4 bytes), and a
// wire::Control of that length. The numbers are little-endian. Every version starts with the first
// two, so that each can name the other in its refusal. Messages travel within TLS.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace gr::net {

// Of all that is in proto/wire.proto.
inline constexpr uint16_t kProtocolVersion = 5;
inline constexpr size_t kLongestMessage = 1 << 20;

// A worker's first message to the chief.
struct Hello {
  std::string job_id;
  uint32_t rank = 0;
  uint32_t size = 0;
  uint32_t ps_tasks = 0;
  // Where the workers of higher rank can call it.
  std::string address;
  // Where it has reached the chief, in numbers.
  std::string chief;

  bool operator==(const Hello&) const = default;
};

// The chief's answer, once all have arrived.
struct Welcome {
  uint64_t timeout_ms = 0;
  // 1 if the data is to be encrypted.
  uint32_t encrypt = 0;
  // By rank.
  std::vector<std::string> addresses;
  // Random, so that no other start of a job has it.
  std::string rendezvous_id;

  bool operator==(const Welcome&) const = default;
};

// The answer to a Hello or a Link of this job.
struct Admission {
  bool operator==(const Admission&) const = default;
};

// The answer to a caller that is not of this job.
struct Refusal {
  std::string reason;

  bool operator==(const Refusal&) const = default;
};

// The first message on each further connection between two workers. All of a user's jobs and
// workers may have one secret, so it says which of them it is meant for.
struct Link {
  enum Purpose : uint32_t { kControl, kData };

  std::string rendezvous_id;
  uint32_t rank = 0;
  uint32_t purpose = kControl;
  uint32_t callee = 0;

  bool operator==(const Link&) const = default;
};

struct Heartbeat {
  // The receives that the sender has begun from the addressee, and its sends to it.
  uint64_t receives = 0;
  uint64_t sends = 0;
  // 1 if it is busy; see Presence.
  uint32_t busy = 0;

  bool operator==(const Heartbeat&) const = default;
};

// Ends the job.
struct Failure {
  std::string message;

  bool operator==(const Failure&) const = default;
};

// The sender leaves, and the job goes on.
struct Goodbye {
  bool operator==(const Goodbye&) const = default;
};

using Message = std::variant<Hello, Welcome, Refusal, Link, Heartbeat, Failure, Goodbye, Admission>;

std::string Encode(const Message& message);

// Takes the first message off `bytes`; or nothing, if they are only the start of one. Throws an
// InputError if they are not that either, or if it is longer than kLongestMessage.
std::optional<Message> Decode(std::string_view& bytes);

// How many more bytes the message that starts with `bytes` has at least.
size_t BytesMissing(std::string_view bytes);

}  // namespace gr::net
