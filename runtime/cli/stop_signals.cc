#include "graphrun/runtime/cli/stop_signals.h"

#include <atomic>
#include <chrono>
#include <csignal>

namespace gr::cli {
namespace {

using Clock = std::chrono::steady_clock;

// One Ctrl-C may arrive twice: from the terminal, and from a parent that passes it on.
constexpr auto kEcho = std::chrono::milliseconds(100);

std::atomic<bool> stop_wanted = false;
std::atomic<Clock::time_point> first_interrupt;

void OnSignal(int signal) {
  stop_wanted = true;
  if (signal != SIGINT) return;
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  if (first_interrupt.compare_exchange_strong(first, now) || now - first < kEcho) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

}  // namespace

std::function<bool()> CatchStopSignals() {
  std::signal(SIGINT, OnSignal);
  std::signal(SIGTERM, OnSignal);
  return [] { return stop_wanted.load(); };
}

}  // namespace gr::cli
