#include <oneapi/tbb/info.h>

#include <cmath>
#include <fstream>

#include "graphrun/runtime/devices/cpu.h"

namespace gr {
namespace {

// The container's share in cores, or 0 if it has no limit. Both versions of cgroups are tried.
double QuotaInCores() {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : 0;
}

}  // namespace

int AvailableCores() {
  const int cores = tbb::info::default_concurrency();
  const double quota = std::ceil(QuotaInCores());
  return quota > 0 && quota < cores ? static_cast<int>(quota) : cores;
}

}  // namespace gr
