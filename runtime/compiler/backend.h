// What a session needs from a kind of device.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graphrun/base/error.h"
#include "graphrun/runtime/compiler/planner.h"

namespace gr {

// A plan with its memory, ready to run again and again.
class Runner {
 public:
  // Runs may still be in flight. Their feeds may be gone by now.
  virtual ~Runner() = default;

  // Starts a run on the host's data, one pointer per Plan::feeds, that stays valid until its
  // Finish(). A back end has at most kRunsInFlight unfinished runs over all its runners. They take
  // effect, and are finished, in the order started.
  virtual void Start(std::span<const void* const> feeds) = 0;

  // Waits for the oldest unfinished run, and copies its results to host memory, one pointer per
  // Plan::fetches. If a kernel failed, it returns the earliest failure instead. Then neither this
  // run nor any other in flight has passed kCommit, and the others return a failure too. Once they
  // are finished, the back end works again.
  virtual std::optional<InstructionFailure> Finish(std::span<void* const> results) = 0;

  // If it has no more use for its plan: roughly the bytes that it holds itself, without the memory
  // that it shares with other runners.
  virtual std::optional<size_t> BytesWithoutPlan() const { return std::nullopt; }
};

inline constexpr int kRunsInFlight = 2;

class Backend : public KernelSource {
 public:
  // Called once, before any plan is made. What it is given outlives the back end. In a job, all
  // workers call it together. By default, it refuses a job and tells the observer nothing.
  virtual void Attach(const Surroundings& surroundings) {
    if (surroundings.workers != nullptr) throw InputError("this back end cannot join a job");
  }
  // Whether its plans may hold rounds of the kind Round::Kind::kSum.
  virtual bool SumsAcrossWorkers() const { return false; }

  // Whether the host can read what Allocate() gives, between runs.
  virtual bool SharesHostMemory() const { return false; }

  // Whether a feed lies in the memory of a device, where the host has put it. Such a one is read
  // after the work that is on the host's stream when it is fed, or downloaded.
  virtual bool LiesOnDevice(const void* /*feed*/) const { return false; }
  virtual void set_host_stream(void* /*stream*/) {}
  virtual void DownloadFeed(void* to, const void* feed, size_t bytes) {
    Download(0, to, feed, bytes);
  }

  // Aligned to kBufferAlignment. Throws, naming the bytes needed, if there is not enough.
  virtual std::shared_ptr<void> Allocate(int memory, size_t bytes) = 0;
  // These block, and are called only while no run is in flight.
  virtual void Upload(int memory, void* to, const void* from, size_t bytes) = 0;
  virtual void Download(int memory, void* to, const void* from, size_t bytes) = 0;

  // `variables` has one address per Plan::variables. The back end outlives the runner, and so does
  // the plan unless the runner has BytesWithoutPlan(). May be called while a run of another runner
  // is in flight.
  virtual std::unique_ptr<Runner> Prepare(const Plan& plan, std::vector<void*> variables) = 0;
};

// The feed itself, or a copy if it lies on a device.
inline Tensor Readable(const Tensor& feed, Backend& backend) {
  if (feed.bytes() == 0 || !backend.LiesOnDevice(feed.raw())) return feed;
  Tensor copy(feed.type());
  backend.DownloadFeed(copy.raw(), feed.raw(), feed.bytes());
  return copy;
}

}  // namespace gr
