// Runs a graph: places it, holds its variables, and plans each kind of call once.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/graph/builder.h"
#include "graphrun/placer/placer.h"
#include "graphrun/runtime/devices/gpu.h"
#include "graphrun/runtime/metrics.h"

namespace gr {

// For the layout, zero or empty means the default, or whatever a placed graph says.
struct SessionOptions {
  // By default one per device, or per split.
  int towers = 0;
  // Such as "cpu:0-3" or "gpu:0,2". By default every GPU, else the CPU.
  std::string devices;
  // By default, and at most, the cores that the process may use.
  int threads = 0;
  int devices_per_split = 0;
  int micro_batches = 0;
  uint64_t seed = 0;
  // Replaces the graph's base learning rate.
  std::optional<double> rate;
  // Names from PassNames().
  std::vector<std::string> disabled_passes;
  PlacerOptions placer;
  GpuOptions gpu;
};

// The optimisations that can be switched off.
std::vector<std::string> PassNames();

// The graph that a session with these options would run. Needs none of the devices that it names.
GraphDef PlaceFor(const Graph& graph, const SessionOptions& options);

// A value for an input. It is read where it lies, unless its element type must be converted.
struct Feed {
  Feed(std::string name, Tensor value) : name(std::move(name)), value(std::move(value)) {}
  // A view of the vector, which takes the input's shape.
  template <typename T>
  Feed(std::string name, const std::vector<T>& values)
      : Feed(std::move(name), Tensor::View(values.data(), {static_cast<int64_t>(values.size())})) {}
  // A copy of a temporary vector, which a view would outlive.
  template <typename T>
  Feed(std::string name, std::vector<T>&& values)
      : Feed(std::move(name), Tensor::Of({static_cast<int64_t>(values.size())}, values)) {}

  std::string name;
  Tensor value;
};
using Feeds = std::vector<Feed>;

// One thread at a time may use a session. A call that throws leaves the variables as they were,
// unless the node that failed depends on a write.
class Session {
 public:
  explicit Session(const Graph& graph, const SessionOptions& options = {});
  // On a back end of the caller's own, with one memory per memory of the placed graph.
  Session(const Graph& graph, const SessionOptions& options, std::unique_ptr<Backend> backend);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  // One step on a global batch. Returns the metrics from before the update.
  Metrics Train(const Feeds& batch = {});
  // The same with one batch per tower, of any sizes; a tower with no feeds has no rows. Inputs
  // without rows come from the first.
  Metrics TrainTowers(const std::vector<Feeds>& batches);

  // Train() in two halves, so that a GPU need not wait for the host. At most two steps may be
  // unfinished, and no other call made meanwhile. A batch must stay valid until its step is
  // finished. FinishTrain() ends the oldest; if it throws, the later step is dropped too.
  void StartTrain(const Feeds& batch);
  Metrics FinishTrain();

  // Zeros, in host memory from which GPUs take a feed without first copying it. On the CPU, an
  // ordinary tensor. It may outlive the session.
  Tensor PinnedTensor(const TensorType& type);

  // The metrics in evaluation mode, in which writes leave their variables as they are.
  Metrics Evaluate(const Feeds& batch = {});
  Metrics EvaluateTowers(const std::vector<Feeds>& batches);

  // Computes outputs or nodes by name, by default all outputs. Fetching a node that writes a
  // variable performs the write.
  TensorMap Run(const Feeds& batch = {}, const std::vector<std::string>& fetches = {},
                bool training = false);

  // The model's variables, without those of optimizers and metrics.
  TensorMap Weights();
  // `weights` must hold exactly those.
  void SetWeights(const TensorMap& weights);
  // Any one variable.
  Tensor Variable(const std::string& name);
  void SetVariable(const std::string& name, const Tensor& value);

  // Training steps so far.
  int64_t step() const;
  // Whole epochs so far, which schedules read. Whoever runs the loop sets it.
  int64_t epoch() const;
  void set_epoch(int64_t epoch);

  // The inputs that the caller may feed.
  const std::map<std::string, TensorType>& inputs() const;
  const GraphDef& placed() const;
  // With the defaults filled in.
  const SessionOptions& options() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gr
