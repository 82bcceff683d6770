#include "graphrun/runtime/compiler/host_round.h"

#include <algorithm>
#include <cstring>

namespace gr {
namespace {

// From this size on, copying a value in and out of a pack costs more than a message of its own.
constexpr size_t kOwnMessageBytes = 64 << 10;

}  // namespace

HostRound::HostRound(const OpContext& exchange, Communicator& workers) : workers_(workers) {
  const Round round = RoundOf(exchange.node());
  std::vector<size_t> sent(exchange.input_count());
  std::vector<size_t> received(exchange.output_count());
  for (int i = 0; i < exchange.input_count(); ++i) sent[i] = exchange.input(i).bytes();
  for (int i = 0; i < exchange.output_count(); ++i) received[i] = exchange.output(i).bytes();
  out_ = Parcels(round.tells, round.sends, sent);
  in_ = Parcels(round.hears, round.receives, received);
}

std::vector<HostRound::Parcel> HostRound::Parcels(const std::vector<int>& peers,
                                                  const std::vector<Round::Link>& links,
                                                  const std::vector<size_t>& sizes) {
  std::vector<Parcel> parcels;
  parcels.reserve(peers.size());
  for (const int peer : peers) parcels.push_back({.peer = peer, .pack = {0}});
  for (int i = 0; i < std::ssize(links); ++i) {
    Parcel& parcel = *std::ranges::find(parcels, links[i].peer, &Parcel::peer);
    if (sizes[i] >= kOwnMessageBytes) {
      parcel.loose.push_back({i, sizes[i]});
    } else if (sizes[i] > 0) {
      parcel.packed.push_back({i, sizes[i]});
      parcel.pack.resize(parcel.pack.size() + sizes[i]);
    }
  }
  return parcels;
}

size_t HostRound::bytes() const {
  size_t bytes = 0;
  for (const Parcel& parcel : out_) bytes += parcel.pack.capacity();
  for (const Parcel& parcel : in_) bytes += parcel.pack.capacity();
  return bytes;
}

bool HostRound::Run(void* const* inputs, void* const* outputs, bool failed) {
  sends_.clear();
  for (auto& [peer, packed, loose, pack] : out_) {
    char* at = pack.data();
    for (const auto& [index, bytes] : packed) {
      at = std::copy_n(static_cast<const char*>(inputs[index]), bytes, at);
    }
    *at = static_cast<char>(failed);
    sends_.push_back({peer, pack.data(), pack.size()});
    for (const auto& [index, bytes] : loose) sends_.push_back({peer, inputs[index], bytes});
  }
  receives_.clear();
  for (auto& [peer, packed, loose, pack] : in_) {
    receives_.push_back({peer, pack.data(), pack.size()});
    for (const auto& [index, bytes] : loose) receives_.push_back({peer, outputs[index], bytes});
  }

  try {
    workers_.Exchange(sends_, receives_);
  } catch (const std::exception& error) {
    // A host's own communicator may not have told the others.
    workers_.Abort(error.what());
    throw;
  }

  bool heard_of_failure = false;
  for (const Parcel& parcel : in_) {
    const char* at = parcel.pack.data();
    for (const auto& [index, bytes] : parcel.packed) {
      std::memcpy(outputs[index], at, bytes);
      at += bytes;
    }
    heard_of_failure |= *at != 0;
  }
  return heard_of_failure;
}

}  // namespace gr
