// ShareMachine(), as declared in job.h.
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "graphrun/base/cores.h"
#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/agree.h"
#include "graphrun/runtime/comm/job.h"
#include "graphrun/runtime/comm/wire.h"
#include "graphrun/runtime/cpu/backend.h"
#include "graphrun/runtime/session.h"

namespace gr {
namespace {

struct Turn {
  int index = 0;
  int count = 0;
};

// This worker's place among those on its machine that give the same `resources`.
Turn AmongSharers(Communicator& workers, const std::string& resources) {
  char host[256] = "";
  gethostname(host, sizeof host - 1);
  const std::string own = host + ('\n' + resources);
  const std::vector<std::string> all = AllGather(workers, own);
  return {static_cast<int>(std::count(all.begin(), all.begin() + workers.rank(), own)),
          static_cast<int>(std::ranges::count(all, own))};
}

std::string AllowedCores() {
  const Unbound unbound;
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  return {reinterpret_cast<const char*>(&cores), sizeof cores};
}

// Those that a session with these devices would use.
std::vector<std::string> GpuIds(const std::string& devices) {
  std::vector<std::string> ids;
  if (devices.empty()) {
    for (const GpuInfo& gpu : FindGpus().gpus) ids.push_back(std::to_string(gpu.id));
  } else if (const DeviceList list = ParseDeviceList(devices); list.gpu) {
    for (const int id : list.ids) ids.push_back(std::to_string(id));
  }
  return ids;
}

// A launcher may give each worker other GPUs under the same numbers.
std::string IdentitiesOf(const std::vector<std::string>& ids) {
  std::string identities;
  for (const std::string& id : ids) {
    const std::vector<GpuInfo>& gpus = FindGpus().gpus;
    const auto found = std::ranges::find(gpus, std::stoi(id), &GpuInfo::id);
    identities += found != gpus.end() ? found->uuid : id + ',';
  }
  return identities;
}

// Among the workers that have any.
size_t FewestGpus(Communicator& workers, size_t own) {
  wire::Numbers counts;
  if (own > 0) counts.add_values(static_cast<int64_t>(own));
  size_t fewest = own;
  for (const wire::Numbers& told : wire::AllGatherMessages(workers, counts)) {
    for (const int64_t count : told.values()) fewest = std::min<size_t>(fewest, count);
  }
  return fewest;
}

}  // namespace

SessionOptions ShareMachine(Communicator& workers, SessionOptions options) {
  const std::vector<std::string> gpus = GpuIds(options.devices);
  const Turn on_cores = AmongSharers(workers, AllowedCores());
  const Turn on_gpus = AmongSharers(workers, IdentitiesOf(gpus));

  if (options.threads == 0) options.threads = std::max(AvailableCores() / on_cores.count, 1);

  // Equal parts, as the slowest worker sets the pace. With too few GPUs they take turns.
  const size_t each = gpus.empty() ? 0 : std::max<size_t>(gpus.size() / on_gpus.count, 1);
  const size_t fewest = FewestGpus(workers, each);
  // The workers of one session need equally many, on whichever machine.
  const size_t count = options.communicator ? std::min(each, fewest) : each;
  if (count < gpus.size()) {
    const auto first = gpus.begin() + on_gpus.index * each % gpus.size();
    options.devices = "gpu:" + Join(std::vector(first, first + count), ",");
  }
  return options;
}

}  // namespace gr
