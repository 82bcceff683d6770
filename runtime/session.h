// Runs a graph: places it, holds its variables, and plans each kind of call once.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/graph/builder.h"
#include "graphrun/placer/placer.h"
#include "graphrun/runtime/cuda/gpu.h"
#include "graphrun/runtime/metrics.h"

#pragma GCC visibility push(default)
namespace gr {

class Backend;
class Communicator;
class Observer;

// For the layout, zero or empty means the default, or whatever a placed graph says.
struct SessionOptions {
  // In the whole job. By default one per device, or per split, of each worker.
  int towers = 0;
  // This worker's, such as "cpu:0-3" or "gpu:0,2". By default every GPU, else the CPU.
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
  // Makes the session one worker of a job. Others may use it between the session's calls.
  std::shared_ptr<Communicator> communicator;
  // Is told of each kernel, copy and exchange that ran.
  std::shared_ptr<Observer> observer;
  // In a process that mpirun, srun or the like has started as one of several, a session without a
  // communicator trains only if this says that each is meant to have a model of its own.
  bool trains_alone = false;
  // The shards of tensor parallelism. Like the number of towers, it changes the rounding.
  int tensor_parallel = 1;
};

// The optimisations that can be switched off.
std::vector<std::string> PassNames();

// The graph that a session with these options would run. Needs none of the devices that it names.
GraphDef PlaceFor(const Graph& graph, const SessionOptions& options);

// A value for an input. It is read where it lies, unless its element type must be converted. For a
// session on GPUs, it may be a view of GPU memory.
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

// All that a session needs to go on. It depends on the number of towers, but not on the layout.
struct SessionState {
  // The internal ones too. Those of which each tower has its own are stacked by tower number.
  TensorMap variables;
  int64_t step = 0;
  int64_t epoch = 0;
  // The calls so far that were not steps. Each draws other random numbers.
  int64_t other_calls = 0;
};

// One thread at a time may use a session, and different sessions may run at once. A call cannot be
// cut short. One that throws leaves the variables as they were, unless the node that failed depends
// on a write.
//
// In a job of several workers, all of them make the same calls in the same order, the constructor
// included, and get the same results. The exceptions are RunAlone(), Weights(), Variable(),
// PinnedTensor(), the set_ methods and the const ones. A call that fails on one worker throws on
// all. After a value that a kernel refuses, the job can go on; a feed that does not fit ends it,
// except in the calls that take own rows or a batch per tower.
class Session {
 public:
  explicit Session(const Graph& graph, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  // One step on a global batch. Returns the metrics from before the update: the graph's own, and
  // "num_samples_in_batch".
  Metrics Train(const Feeds& batch = {});
  // The same, given only the rows that ShareOf(rows) names, one range after another.
  Metrics TrainShare(const Feeds& share, int64_t rows);
  // The same with one batch for each of own_towers(), of any sizes; a tower with no feeds has no
  // rows. Inputs without rows come from the job's first tower.
  Metrics TrainTowers(const std::vector<Feeds>& batches);
  // The same with this worker's own rows, in any number; no feeds means none. If no worker has
  // feeds, there is no step and no result. Like TrainTowers(), it first tells the others its
  // shapes.
  std::optional<Metrics> TrainOwn(const Feeds& own);

  // Train() in two halves, so that a GPU need not wait for the host. At most two steps may be
  // unfinished, and no other call made meanwhile. A batch must stay valid until its step is
  // finished. FinishTrain() ends the oldest; if it throws, the later step is dropped too.
  void StartTrain(const Feeds& batch);
  Metrics FinishTrain();

  // Each step or evaluation carries this worker's wish, as it stands when the call starts, to all
  // the others. stop_agreed() says whether any worker had it in the call that finished last.
  void set_stop_wanted(bool wanted);
  bool stop_agreed() const;

  // Zeros, in host memory from which GPUs take a feed without first copying it. On the CPU, an
  // ordinary tensor. It may outlive the session.
  Tensor PinnedTensor(const TensorType& type);
  // Feeds in GPU memory are read after the work that is on this cudaStream_t at the time of the
  // call. At first it is the default stream.
  void set_stream(void* stream);
  // Whether a session on GPUs finds the elements in GPU memory, and then a copy that the host can
  // read.
  bool LiesOnGpu(const Tensor& tensor) const;
  Tensor OnHost(const Tensor& tensor) const;

  // The metrics in evaluation mode, in which writes leave their variables as they are.
  Metrics Evaluate(const Feeds& batch = {});
  Metrics EvaluateShare(const Feeds& share, int64_t rows);
  Metrics EvaluateTowers(const std::vector<Feeds>& batches);
  std::optional<Metrics> EvaluateOwn(const Feeds& own);

  // Computes outputs or nodes by name, by default all outputs. Fetching a node that writes a
  // variable performs the write. `training` is the value of Graph::Training(), which dropout reads.
  TensorMap Run(const Feeds& batch = {}, const std::vector<std::string>& fetches = {},
                bool training = false);

  // Run() in evaluation mode on this worker's first tower, as if it were the only one. It writes no
  // variable, and the other workers need not know.
  TensorMap RunAlone(const Feeds& batch = {}, const std::vector<std::string>& fetches = {});

  // Frees the initial values that `graph`, from which the session was made, and the session's own
  // graphs hold. For an imported model they are a whole copy of its weights. None of those graphs
  // can start another session afterwards.
  void ForgetInitialValues(const Graph& graph);

  // The model's variables, without those of optimizers and metrics. Throws if other workers hold a
  // part of them, as of a per-tower variable. This call, the next and State() throw a NumericsError
  // if an update has left a trainable variable with NaN or an infinity, so that none gets saved.
  TensorMap Weights();
  // The same from all workers, for the chief. The others get none.
  TensorMap GatherWeights();
  // `weights` must hold exactly those. Here and below, all workers take what the chief gives.
  void SetWeights(const TensorMap& weights);
  // Any one variable.
  Tensor Variable(const std::string& name);
  void SetVariable(const std::string& name, const Tensor& value);

  // Only the chief gets the variables. Throws if the workers' copies of one have parted.
  SessionState State();
  // Changes nothing unless all of `state` fits.
  void SetState(const SessionState& state);

  // This worker's number, from 0, and how many there are.
  int rank() const;
  int workers() const;
  bool is_chief() const { return rank() == 0; }
  // This worker's towers, which may be none.
  Range own_towers() const;
  // The rows that they take of a global batch, in rising order and with no empty range.
  std::vector<Range> ShareOf(int64_t rows) const;

  // Training steps so far.
  int64_t step() const;
  // Whole epochs so far, which schedules read. Whoever runs the loop sets it.
  int64_t epoch() const;
  // Changes this worker alone, and all must agree by the next call.
  void set_epoch(int64_t epoch);

  // How tables and images become the inputs, as JSON, or "". It starts as the graph's. Fit()
  // records it from its data, and it is saved and loaded with the model and in checkpoints.
  const std::string& input_recipe() const;
  // Changes this worker alone.
  void set_input_recipe(std::string recipe);

  // The inputs that the caller may feed.
  const std::map<std::string, TensorType>& inputs() const;
  // As it was given, and as it runs. In a job, that may be only the replica of this worker.
  const GraphDef& graph() const;
  const GraphDef& placed() const;
  // With the defaults filled in.
  const SessionOptions& options() const;

  // For the library's own use.
  class [[gnu::visibility("hidden")]] Internal;

 private:
  class [[gnu::visibility("hidden")]] Impl;

  Session(const Graph& graph, const SessionOptions& options, std::unique_ptr<Backend> backend);

  std::unique_ptr<Impl> impl_;
};

}  // namespace gr
#pragma GCC visibility pop
