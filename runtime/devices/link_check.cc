#include "graphrun/runtime/devices/link_check.h"

#include <numeric>

#include "graphrun/graph/messages.h"

namespace gr {
namespace {

constexpr const char* kAdvice = "check the IOMMU and PCIe ACS settings, or try --gpu-links host";
constexpr size_t kNumbers = 4096;
constexpr size_t kBytes = kNumbers * sizeof(uint32_t);

// Differs between any two links and routes, so that stale or misdirected data does not pass.
std::vector<uint32_t> Message(size_t link) {
  std::vector<uint32_t> numbers(kNumbers);
  std::iota(numbers.begin(), numbers.end(), 1 + link * kNumbers);
  return numbers;
}

const char* NameOf(Route route) {
  if (route == Route::kPeer) return "peer copy";
  if (route == Route::kNccl) return "NCCL";
  return route == Route::kHost ? "the host" : "a kernel";
}

struct Link {
  Route route;
  Transfer transfer;
};

// The origin then waits for the arrival.
void Send(QueueDevice& device, const Link& link, void* relay) {
  const auto& [to, from, piece] = link.transfer;
  const Stream stream = {to, QueueBackend::kBlockingStream};
  if (link.route == Route::kWithinCard) {
    device.Move(stream, {&piece, 1});
  } else if (link.route == Route::kPeer) {
    device.Copy(stream, piece);
  } else {
    const Stream source = {from, QueueBackend::kBlockingStream};
    const Event relayed = {from, QueueBackend::kBlockingEvent};
    device.Copy(source, {relay, piece.from, piece.bytes});
    device.Record(source, relayed);
    device.Wait(stream, relayed);
    device.Copy(stream, {piece.to, relay, piece.bytes});
  }
  const Event arrived = {to, QueueBackend::kBlockingEvent};
  device.Record(stream, arrived);
  device.Wait(QueueBackend::kOrigin, arrived);
}

}  // namespace

void CheckLinks(QueueBackend& backend) {
  QueueDevice& device = backend.device();
  std::vector<Link> links;
  for (int to = 0; to < device.memories(); ++to) {
    for (int from = 0; from < device.memories(); ++from) {
      if (to == from) continue;
      const Route plain = backend.RouteOf(to, from, false);
      const Route collective = backend.RouteOf(to, from, true);
      links.push_back({plain, {to, from}});
      if (collective != plain) links.push_back({collective, {to, from}});
    }
  }
  if (links.empty()) return;

  // Each memory has a place for every link, which is an end of it or unused.
  std::vector<std::shared_ptr<void>> blocks;
  for (int memory = kHostMemory; memory < device.memories(); ++memory) {
    blocks.push_back(backend.Allocate(memory, links.size() * kBytes));
  }
  const auto place = [&](int memory, size_t link) {
    return static_cast<char*>(blocks[memory - kHostMemory].get()) + link * kBytes;
  };

  std::vector<uint32_t> arrived(kNumbers);
  std::vector<Transfer> exchange;
  for (size_t k = 0; k < links.size(); ++k) {
    auto& [to, from, piece] = links[k].transfer;
    piece = {place(to, k), place(from, k), kBytes};
    backend.Upload(from, place(from, k), Message(k).data(), kBytes);
    backend.Upload(to, piece.to, arrived.data(), kBytes);
    if (links[k].route == Route::kNccl) exchange.push_back(links[k].transfer);
  }
  backend.StartRun([&](int) {
    if (!exchange.empty()) device.Exchange(QueueBackend::kOrigin, exchange);
    for (size_t k = 0; k < links.size(); ++k) {
      if (links[k].route != Route::kNccl) Send(device, links[k], place(kHostMemory, k));
    }
  });
  try {
    backend.AwaitRun();
  } catch (const RunError& error) {
    Fail<RunError>("the check of the links between the GPUs failed: {}; {}", error.what(), kAdvice);
  }
  backend.FinishRun(false);

  std::string broken;
  for (size_t k = 0; k < links.size(); ++k) {
    const auto& [to, from, piece] = links[k].transfer;
    backend.Download(to, arrived.data(), piece.to, kBytes);
    const std::vector<uint32_t> sent = Message(k);
    if (arrived == sent || !broken.empty()) continue;
    broken = fmt::format(
        "the link from GPU {} to GPU {} by {} is broken: numbers that sum to {} arrived as others "
        "that sum to {}",
        device.CardOf(from), device.CardOf(to), NameOf(links[k].route),
        std::accumulate(sent.begin(), sent.end(), uint64_t{0}),
        std::accumulate(arrived.begin(), arrived.end(), uint64_t{0}));
  }
  if (broken.empty()) return;
  Fail<RunError>("{}; {}", broken, kAdvice);
}

}  // namespace gr
