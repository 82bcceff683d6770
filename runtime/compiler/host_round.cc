#include "graphrun/runtime/compiler/host_round.h"

#include <cstring>
#include <utility>

namespace gr {
namespace {

// From this size on, copying a value in and out of a pack costs more than a message of its own.
constexpr size_t kOwnMessageBytes = 64 << 10;

bool IsPacked(const Round::Message& message) { return message.bytes < kOwnMessageBytes; }

char* AddressOf(void* const* values, const Round::Message& message) {
  return static_cast<char*>(values[message.value]) + message.offset;
}

}  // namespace

size_t HostRound::Room::bytes() const { return out.packs.capacity() + in.packs.capacity(); }

HostRound::HostRound(const OpContext& exchange, Communicator& workers, Room& room)
    : round_(RoundOf(exchange)), own_shares_(round_.OwnShares()), workers_(workers), room_(room) {
  LayOut(true, nullptr, room_.sends);
  LayOut(false, nullptr, room_.receives);
}

template <typename Transfer>
void HostRound::LayOut(bool out, void* const* values, std::vector<Transfer>& transfers) {
  auto& [packs, places] = out ? room_.out : room_.in;
  const std::vector<Round::Link>& links = out ? round_.sends : round_.receives;
  places.assign(workers_.size(), 1);
  round_.ForEachMessage(links, [&, &sizes = places](const Round::Message& message) {
    if (IsPacked(message)) sizes[message.peer] += message.bytes;
  });
  size_t bytes = 0;
  transfers.clear();
  round_.ForEachPeer(out, [&, &starts = places](int peer) {
    transfers.push_back({peer, nullptr, starts[peer]});
    bytes += std::exchange(starts[peer], bytes);
  });
  if (packs.size() < bytes) packs.resize(bytes);
  for (Transfer& pack : transfers) pack.data = packs.data() + places[pack.peer];
  round_.ForEachMessage(links, [&](const Round::Message& message) {
    if (IsPacked(message)) return;
    transfers.push_back(
        {message.peer, values ? AddressOf(values, message) : nullptr, message.bytes});
  });
}

bool HostRound::Run(void* const* inputs, void* const* outputs, bool failed) {
  Room::Side& out = room_.out;
  Room::Side& in = room_.in;
  LayOut(true, inputs, room_.sends);
  LayOut(false, outputs, room_.receives);
  round_.ForEachMessage(round_.sends, [&](const Round::Message& message) {
    if (!IsPacked(message)) return;
    std::memcpy(&out.packs[out.places[message.peer]], AddressOf(inputs, message), message.bytes);
    out.places[message.peer] += message.bytes;
  });
  round_.ForEachPeer(true,
                     [&](int peer) { out.packs[out.places[peer]] = static_cast<char>(failed); });
  for (const auto& [from, to] : own_shares_)
    std::memcpy(AddressOf(outputs, to), AddressOf(inputs, from), from.bytes);

  try {
    workers_.Exchange(room_.sends, room_.receives);
  } catch (const std::exception& error) {
    // A host's own communicator may not have told the others.
    workers_.Abort(error.what());
    throw;
  }

  round_.ForEachMessage(round_.receives, [&](const Round::Message& message) {
    if (!IsPacked(message)) return;
    std::memcpy(AddressOf(outputs, message), &in.packs[in.places[message.peer]], message.bytes);
    in.places[message.peer] += message.bytes;
  });
  bool heard_of_failure = false;
  round_.ForEachPeer(false, [&](int peer) { heard_of_failure |= in.packs[in.places[peer]] != 0; });
  return heard_of_failure;
}

}  // namespace gr
