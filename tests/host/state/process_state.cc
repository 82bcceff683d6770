#include "tests/host/state/process_state.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <clocale>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <sstream>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace {
std::atomic<int> malloc_settings_made = 0;
}  // namespace

extern "C" int mallopt(int /*parameter*/, int /*value*/) noexcept {
  ++malloc_settings_made;
  return 1;
}

namespace gr::testing {
namespace {

template <typename... Values>
std::string Spelled(const Values&... values) {
  std::ostringstream text;
  ((text << values << ' '), ...);
  return text.str();
}

template <typename Function>
const void* AddressOf(Function* function) {
  return reinterpret_cast<const void*>(function);
}

void AddSignals(std::map<std::string, std::string>& state) {
  sigset_t blocked;
  sigset_t pending;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  sigpending(&pending);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    state[Spelled("signal", number)] =
        Spelled(AddressOf(action.sa_handler), action.sa_flags, sigismember(&blocked, number),
                sigismember(&pending, number));
  }
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  state["signal stack"] = Spelled(stack.ss_sp, stack.ss_flags);
}

void AddResources(std::map<std::string, std::string>& state) {
  for (int resource = 0; resource < RLIMIT_NLIMITS; ++resource) {
    rlimit limit{};
    getrlimit(resource, &limit);
    state[Spelled("limit", resource)] = Spelled(limit.rlim_cur, limit.rlim_max);
  }
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores)) state["affinity"] += Spelled(core);
  }
  for (int descriptor = 0; descriptor < 256; ++descriptor) {
    const int flags = fcntl(descriptor, F_GETFL);
    if (flags >= 0) state["open files"] += Spelled(descriptor, flags);
  }
  state["priority"] = Spelled(getpriority(PRIO_PROCESS, 0), sched_getscheduler(0));
  state["malloc settings"] = Spelled(malloc_settings_made.load());
}

}  // namespace

std::map<std::string, std::string> ProcessState() {
  std::map<std::string, std::string> state;
  AddSignals(state);
  AddResources(state);
  for (char** entry = environ; *entry != nullptr; ++entry) state["environment"] += Spelled(*entry);
  state["locale"] = Spelled(setlocale(LC_ALL, nullptr), uselocale(nullptr), std::locale().name());
  const mode_t mask = umask(0);
  umask(mask);
  state["umask"] = Spelled(mask);
  state["folder"] = std::filesystem::current_path();
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  state["thread's name"] = name;
  state["handlers"] = Spelled(AddressOf(std::get_terminate()), AddressOf(std::get_new_handler()));
  state["std::cout"] = Spelled(std::cout.flags(), std::cout.precision(), std::cout.rdbuf());
  state["floating point"] = FloatModeOfThread();
  return state;
}

std::string FloatModeOfThread() {
  std::string mode = Spelled(std::fegetround(), fegetexcept());
#if defined(__x86_64__)
  mode += Spelled(_mm_getcsr() & ~_MM_EXCEPT_MASK);
#endif
  return mode;
}

}  // namespace gr::testing
