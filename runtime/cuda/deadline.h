// The end of a wait for GPUs or for NCCL. Not part of the public API.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace gr {

// Whether a wait may be for a worker that is slow but alive. Throws once the job has failed.
using Excuse = std::function<bool()>;

class Deadline {
 public:
  // The time starts anew whenever `excuse`, which may be empty, holds.
  Deadline(double seconds, const Excuse& excuse) : limit_(seconds), excuse_(excuse) {}

  bool HasPassed() {
    const Clock::time_point now = Clock::now();
    if (excuse_ && excuse_()) start_ = now;
    return now - start_ > limit_;
  }

  // Between two looks. A sleep lasts at least 50 microseconds, which is a whole step of a small
  // model, so only a long wait sleeps.
  void Pause() const {
    if (Clock::now() - first_ < std::chrono::milliseconds(5)) return std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::chrono::duration<double> limit_;
  const Excuse& excuse_;
  const Clock::time_point first_ = Clock::now();
  Clock::time_point start_ = first_;
};

}  // namespace gr
