#include "graphrun/runtime/comm/protocol.h"

#include "tests/data/makers/file_bytes.h"
#include "tests/fuzz/targets/target.h"

namespace gr::fuzz {
namespace {

void ReadMessages(std::string_view bytes) {
  while (true) {
    const std::string_view before = bytes;
    const std::optional<net::Message> message = net::Decode(bytes);
    if (!message) break;
    const std::string_view taken = before.substr(0, before.size() - bytes.size());
    const std::string again = net::Encode(*message);
    std::string_view written = again;
    Require(Attempt([&] { Require(net::Decode(written) == message, "a message comes back"); }),
            "what was read can be written");
    for (const size_t size : {taken.size() / 2, taken.size() - 1}) {
      std::string_view start = taken.substr(0, size);
      Require(Attempt([&] { Require(!net::Decode(start), "a message's start is no message"); }),
              "a message's start is not refused");
      Require(net::BytesMissing(start) <= taken.size() - size, "no byte too many is asked for");
    }
  }
  const size_t missing = net::BytesMissing(bytes);
  Require(missing > 0 && missing <= net::kLongestMessage, "the rest is of a length within bounds");
}

Texts ProtocolSamples() {
  return {net::Encode(net::Hello{"9.0", 1, 3, 1, "host:7000", "chief:7000"}),
          net::Encode(net::Welcome{5000, 1, {"", "a:1", "b:2"}, "id"}),
          net::Encode(net::Refusal{"why"}) + net::Encode(net::Admission{}),
          net::Encode(net::Link{"id", 2, net::Link::kData, 1}),
          net::Encode(net::Heartbeat{1, 2, 1}) + net::Encode(net::Goodbye{}),
          net::Encode(net::Failure{"what"})};
}

std::string MutateFields(std::string bytes, Mutation& how) {
  constexpr size_t kFieldsStart = 10;
  bytes = how.Change(std::move(bytes));
  if (bytes.size() < kFieldsStart || how.OneIn(2)) return bytes;
  return bytes.replace(kFieldsStart - 4, 4, testing::Bytes(bytes.size() - kFieldsStart, 4));
}

}  // namespace

Target ProtocolTarget() {
  return {.name = "protocol",
          .read = ReadMessages,
          .samples = ProtocolSamples,
          .words = {std::string("GRUN\4\0", 6), "\xff\xff\xff\xff"},
          .mutate = MutateFields};
}

}  // namespace gr::fuzz
