// A model file that trains by the command's options. The C, Fortran and Python APIs are shells over
// it, so all four give the same bytes. docs/c-api.md lists the options.
#pragma once

#include "graphrun/runtime/comm/mpi.h"
#include "graphrun/train/checkpoint/checkpoint.h"
#include "graphrun/train/fit.h"

#pragma GCC visibility push(default)
namespace gr {

// In a job, every rank makes the calls that are not marked as local, and gives only its own rows. A
// wrong feed, option or call on one rank is then an InputError on all, and the job goes on.
//
// A feed whose name is empty is for the first input that has no other.
class Trainer {
 public:
  // `options` is such as "loss=mse optimizer=sgd run-dir='my run'". With a run folder, it starts
  // from the newest checkpoint.
  explicit Trainer(const std::string& path, const std::string& options = "",
                   std::shared_ptr<Communicator> workers = nullptr);
  Trainer(const std::string& path, const std::string& options, MpiHandle ranks);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer();

  // On one batch. There is no result if no rank has feeds.
  std::optional<Metrics> Train(Feeds rows);
  std::optional<Metrics> Evaluate(Feeds rows);
  // Local. By default it computes all outputs.
  TensorMap Run(Feeds rows, const std::vector<std::string>& fetches = {});

  // On a whole data set: the rows of all ranks, of which each then holds a copy, or else the files
  // of the options. These are laid over those that it was opened with.
  FitResult Fit(Feeds data, Feeds eval_data, const std::string& options = "",
                const FitCallbacks& callbacks = {});
  Metrics EvaluateAll(Feeds data, const std::string& options = "");
  // Local. What Fit() would be given, but for the data.
  FitOptions FitOptionsFor(const std::string& options) const;

  // With the option `reservoir`: adds rows to it, which is local, and trains on a batch out of it.
  void Remember(Feeds rows);
  std::optional<Metrics> TrainOnSample();

  // Has the running Fit(), or else the next call that trains, throw Cancelled on all ranks in place
  // of another step. Any thread or signal handler may call it.
  void Cancel();
  // Local. Takes back a Cancel() that has not yet stopped anything.
  void ForgetCancel();
  // In place of any call, for a rank that cannot make it: all ranks throw, and name this cause.
  [[noreturn]] void Refuse(const std::exception_ptr& cause);

  // Local, unless the weights are sharded, or the `best` are wanted and `keep-best` is given.
  TensorMap Weights(bool best = false);
  // Takes the chief's.
  void SetWeights(const TensorMap& weights);
  // With the option `keep-best`, it saves the best weights.
  void SaveWeights(const std::string& path);
  void LoadWeights(const std::string& path);

  // Adds one to the run folder.
  void Checkpoint();
  void SaveCheckpoint(const std::string& path);
  void LoadCheckpoint(const std::string& path);
  // Local. Copies an array of the host's into all later checkpoints, and gives it back, as it was
  // last kept or restored.
  void Keep(const std::string& name, const Tensor& array);
  Tensor Kept(const std::string& name) const;

  // The rest is local.

  // What checkpoints say of a loop that the host runs. Each step clears the metrics, and Evaluate()
  // sets `eval`.
  LoopState& loop();
  Session& session();
  const Session& session() const;
  bool has_run_folder() const;
  // In the model's order.
  const std::vector<std::string>& input_names() const;
  // What the command would have printed since the last call: warnings, which start with "warning:
  // ", and how it has understood data files.
  std::vector<std::string> TakeNotes();

 private:
  class [[gnu::visibility("hidden")]] Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gr
#pragma GCC visibility pop
