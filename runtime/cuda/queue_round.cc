#include "graphrun/runtime/cuda/queue_round.h"

#include <algorithm>
#include <numeric>

#include "graphrun/runtime/compiler/host_round.h"

namespace gr {
namespace {

class RoundWriter {
 public:
  RoundWriter(QueueBackend& backend, const Plan& plan, const Instruction& exchange,
              QueueBuffers& buffers)
      : backend_(backend),
        context_(*plan.graph, plan.graph->nodes[exchange.node]),
        exchange_(exchange),
        buffers_(buffers),
        round_(RoundOf(context_)),
        workers_(*backend.surroundings().workers) {}

  Enqueue Write() {
    if (round_.kind == Round::Kind::kSum) return Sum();
    return backend_.has_job_ranks() ? ByNccl() : ThroughHost();
  }

 private:
  Enqueue Sum() {
    if (context_.output().bytes() == 0) return {};
    PerSlot<std::vector<Summand>> summands;
    for (int slot = 0; slot < kRunsInFlight; ++slot) {
      for (size_t i = 0; i < exchange_.inputs.size(); ++i) {
        const Buffer& term = exchange_.inputs[i];
        summands[slot].push_back({term.memory,
                                  {buffers_.Address(exchange_.outputs[i], slot),
                                   buffers_.Address(term, slot), term.bytes}});
      }
    }
    return [device = &backend_.device(), summands, dtype = context_.output().dtype](
               Stream stream, int slot) { device->SumInJob(stream, summands[slot], dtype); };
  }

  Enqueue ByNccl() {
    size_t hears = 0;
    round_.ForEachPeer(false, [&](int /*peer*/) { ++hears; });
    const std::span<DeviceStatus> heard(
        static_cast<DeviceStatus*>(buffers_.Extra(0, hears * sizeof(DeviceStatus))), hears);
    DeviceStatus* status = backend_.status(0);
    PerSlot<std::vector<P2pCall>> calls;
    PerSlot<std::vector<Piece>> own_shares;
    for (int slot = 0; slot < kRunsInFlight; ++slot) {
      const auto post = [&](bool is_send, const Round::Link& link, int peer, void* data,
                            size_t bytes) {
        calls[slot].push_back({is_send, backend_.JobRank(workers_.rank(), link.own_memory),
                               backend_.JobRank(peer, link.peer_memory), data, bytes});
      };
      const auto address = [&](bool is_send, const Round::Message& message) {
        const Buffer& value = (is_send ? exchange_.inputs : exchange_.outputs)[message.value];
        return static_cast<char*>(buffers_.Address(value, slot)) + message.offset;
      };
      DeviceStatus* next = heard.data();
      round_.ForEachPeer(true,
                         [&](int peer) { post(true, {}, peer, status, sizeof(status->halted)); });
      round_.ForEachPeer(false,
                         [&](int peer) { post(false, {}, peer, next++, sizeof(status->halted)); });
      for (const bool is_send : {true, false}) {
        const std::vector<Round::Link>& links = is_send ? round_.sends : round_.receives;
        round_.ForEachMessage(links, [&](const Round::Message& one) {
          post(is_send, links[one.value], one.peer, address(is_send, one), one.bytes);
        });
      }
      for (const auto& [from, to] : round_.OwnShares())
        own_shares[slot].push_back({address(false, to), address(true, from), from.bytes});
    }
    return
        [device = &backend_.device(), calls, own_shares, status, heard](Stream stream, int slot) {
          for (const Piece& share : own_shares[slot]) device->Copy(stream, share);
          device->ExchangeInJob(stream, calls[slot]);
          if (!heard.empty()) device->HaltIfAny(stream, status, heard);
        };
  }

  // The pinned places of values, and the copies between those and the cards.
  struct Staging {
    std::vector<void*> places;
    PerSlot<std::vector<Piece>> copies;
  };

  Staging Stage(const std::vector<Buffer>& values, bool to_host) {
    size_t bytes = 0;
    for (const Buffer& value : values) bytes += value.bytes;
    char* place = static_cast<char*>(buffers_.Extra(kHostMemory, bytes));
    Staging staging;
    for (const Buffer& value : values) {
      staging.places.push_back(place);
      for (int slot = 0; slot < kRunsInFlight && value.bytes > 0; ++slot) {
        void* on_card = buffers_.Address(value, slot);
        staging.copies[slot].push_back(to_host ? Piece{place, on_card, value.bytes}
                                               : Piece{on_card, place, value.bytes});
      }
      place += value.bytes;
    }
    return staging;
  }

  // One pinned place serves both slots: once the stream has caught up, the run before is over.
  Enqueue ThroughHost() {
    auto* flag = static_cast<DeviceStatus*>(buffers_.Extra(kHostMemory, sizeof(DeviceStatus)));
    const auto room = std::make_shared<HostRound::Room>();
    return
        [backend = &backend_, room, host = std::make_shared<HostRound>(context_, workers_, *room),
         flag, out = Stage(exchange_.inputs, true),
         in = Stage(exchange_.outputs, false)](Stream stream, int slot) {
          QueueDevice& device = backend->device();
          for (const Piece& piece : out.copies[slot]) device.Copy(stream, piece);
          device.Copy(stream, {flag, backend->status(0), sizeof(DeviceStatus)});
          backend->AwaitStream(stream);
          if (host->Run(out.places.data(), in.places.data(), flag->halted != 0)) {
            flag->halted = 1;
            device.HaltIfAny(stream, backend->status(0), {flag, 1});
          }
          for (const Piece& piece : in.copies[slot]) device.Copy(stream, piece);
        };
  }

  QueueBackend& backend_;
  const OpContext context_;
  const Instruction& exchange_;
  QueueBuffers& buffers_;
  const Round round_;
  Communicator& workers_;
};

}  // namespace

Enqueue QueueRound(QueueBackend& backend, const Plan& plan, const Instruction& exchange,
                   QueueBuffers& buffers) {
  return RoundWriter(backend, plan, exchange, buffers).Write();
}

std::vector<int> QueuingOrder(const QueueBackend& backend, const Plan& plan) {
  std::vector<int> order(plan.instructions.size());
  std::iota(order.begin(), order.end(), 0);
  if (backend.has_job_ranks()) return order;
  // Twice the number of rounds that an instruction waits for. A round itself comes between.
  std::vector<int> turns(order.size());
  for (const int i : order) {
    for (const int before : plan.instructions[i].after) {
      turns[i] = std::max(turns[i], turns[before] + turns[before] % 2);
    }
    if (plan.instructions[i].kind == Instruction::Kind::kExchange) ++turns[i];
  }
  std::ranges::stable_sort(order, {}, [&](int i) { return turns[i]; });
  return order;
}

}  // namespace gr
