#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>
#include <fstream>

#include "graphrun/runtime/session.h"
#include "tests/support/sanitizers.h"

namespace gr::testing {

inline constexpr int64_t kMiB = 1 << 20;

// One thread, as each takes address space of its own.
inline SessionOptions OneThread(int towers = 1) {
  return {.towers = towers, .devices = "cpu:0", .threads = 1};
}

// While it lives, the process and each program that it starts may take that much more address
// space, and die of SIGXCPU after that much more CPU time.
class Cap {
 public:
  Cap(int64_t bytes, int seconds) {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    memory_ = Lower(RLIMIT_AS, pages * getpagesize() + bytes);
    time_ = Lower(RLIMIT_CPU, std::clock() / CLOCKS_PER_SEC + 1 + seconds * (kSanitized ? 10 : 1));
  }
  Cap(const Cap&) = delete;
  Cap& operator=(const Cap&) = delete;
  ~Cap() {
    setrlimit(RLIMIT_AS, &memory_);
    setrlimit(RLIMIT_CPU, &time_);
  }

 private:
  // Returns the limit from before.
  static rlimit Lower(int resource, rlim_t most) {
    rlimit before{};
    getrlimit(resource, &before);
    const rlimit lower = {std::min(most, before.rlim_cur), before.rlim_max};
    setrlimit(resource, &lower);
    return before;
  }

  rlimit memory_{};
  rlimit time_{};
};

}  // namespace gr::testing
