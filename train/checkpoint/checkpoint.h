// Checkpoints: all that a run needs to go on, in one file. docs/checkpoints.md describes them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "graphrun/runtime/session.h"

#pragma GCC visibility push(default)
namespace gr {

inline constexpr int kCheckpointFormatVersion = 1;

// Settings on which a run's bits depend, such as {"batch size", "128"}.
using Recipe = std::map<std::string, std::string>;

// The setting that a checkpoint has if any worker had `own` arrays: the number of workers.
inline constexpr const char* kOwnersSetting = "number of workers with arrays of their own";

// What the training loop, be it Fit() or the host's own, adds to the session's state.
struct LoopState {
  // Beyond the graph and the session's options, which are always saved.
  Recipe recipe;
  // The batches taken of the current epoch. 0 between epochs.
  int64_t step_in_epoch = 0;
  // The totals of the current epoch, or of the one that has just ended.
  Metrics train;
  // If these very weights have been evaluated.
  Metrics eval;
  // Any bytes of the host's, such as its own place in the data.
  std::string host;
  // The arrays of this worker alone, such as a Reservoir's state or its part of a simulation. Each
  // worker gets its own back, but none in a job of another size.
  TensorMap own;
};

// In a job, every worker calls these two, and only the chief touches the file. Whatever reads a
// checkpoint also takes a run folder, for its newest.

// Replaces the file whole or not at all. Equal states give equal bytes.
void SaveCheckpoint(Session& session, const std::string& path, const LoopState& loop = {});

// Changes nothing, and says what differs, unless the checkpoint has the session's graph and recipe.
// Of the loop's `recipe`, it compares the settings that both sides have.
LoopState RestoreCheckpoint(Session& session, const std::string& path, const Recipe& recipe = {});

// For SessionOptions::towers.
int CheckpointTowers(const std::string& path);
// The model's variables, for Session::SetWeights(). It reads plain safetensors files too.
// LoadWeights() also brings the input recipe.
TensorMap ReadWeights(const std::string& path);

// Lines for a person, if `path` is a checkpoint or a run folder.
std::optional<std::string> DescribeCheckpoints(const std::string& path);

}  // namespace gr
#pragma GCC visibility pop
