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
        round_(RoundOf(context_.node())),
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
    const size_t hears = round_.hears.size();
    const std::span<DeviceStatus> heard(
        static_cast<DeviceStatus*>(buffers_.Extra(0, hears * sizeof(DeviceStatus))), hears);
    DeviceStatus* status = backend_.status(0);
    PerSlot<std::vector<P2pCall>> calls;
    for (int slot = 0; slot < kRunsInFlight; ++slot) {
      const auto post = [&](bool is_send, const Round::Link& link, void* data, size_t bytes) {
        if (bytes == 0) return;
        calls[slot].push_back({is_send, backend_.JobRank(workers_.rank(), link.own_memory),
                               backend_.JobRank(link.peer, link.peer_memory), data, bytes});
      };
      for (const int peer : round_.tells)
        post(true, {.peer = peer}, status, sizeof(status->halted));
      for (size_t i = 0; i < hears; ++i) {
        post(false, {.peer = round_.hears[i]}, &heard[i], sizeof(status->halted));
      }
      for (size_t i = 0; i < round_.sends.size(); ++i) {
        const Buffer& value = exchange_.inputs[i];
        post(true, round_.sends[i], buffers_.Address(value, slot), value.bytes);
      }
      for (size_t i = 0; i < round_.receives.size(); ++i) {
        const Buffer& value = exchange_.outputs[i];
        post(false, round_.receives[i], buffers_.Address(value, slot), value.bytes);
      }
    }
    return [device = &backend_.device(), calls, status, heard](Stream stream, int slot) {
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
    return [backend = &backend_, host = std::make_shared<HostRound>(context_, workers_), flag,
            out = Stage(exchange_.inputs, true),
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
