// A checkpoint as a value and as a file. Not part of the public API.
//
// The file is a safetensors file of the variables and three more arrays of bytes:
//   $checkpoint  JSON: the version, the counters, the recipe, the graph's outline and the metrics;
//                and the input recipe, if there is one.
//   $host        LoopState::host.
//   $checksum    In 8 hex digits, the CRC-32 of all other arrays in the order of their names: of
//                each, the name, a zero byte, the type as in "float32[2,3]", and the elements.
// With kOwnersSetting, each array of a worker's LoopState::own is there as $own/RANK/NAME.
// Every later version keeps $checksum and the JSON's "version", so that new is told from damaged.
#pragma once

#include "graphrun/base/error.h"
#include "graphrun/graph/on_demand.h"
#include "graphrun/train/checkpoint/checkpoint.h"

namespace gr {

struct Checkpoint {
  // Without its variables, which come from the file or the session one by one.
  SessionState state;
  int towers = 1;
  // See recipe.h.
  Recipe settings;
  Recipe graph;
  // The variables that are not internal.
  std::map<std::string, VariableSync> model;
  LoopState loop;
  std::string input_recipe;
  // By their names in the file.
  TensorMap own;
  TensorsOnDemand variables;
};

// Of the names in the file.
inline constexpr std::string_view kOwnPrefix = "$own/";

// The file cannot be read, or is not as it was written.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

void WriteCheckpoint(const Checkpoint& checkpoint, const std::string& path);
Checkpoint ReadCheckpoint(const std::string& path);

// From its header alone. False for what cannot be read.
bool IsCheckpointFile(const std::string& path);
// The input recipe of a checkpoint or of plain weights. It reads no variable, and so verifies none.
std::string PeekInputRecipe(const std::string& path);

// The JSON of $checkpoint, and back: everything but the variables and the host's bytes.
std::string ToRecord(const Checkpoint& checkpoint);
Checkpoint FromRecord(std::string_view record);

// As Session::Weights() would give them.
TensorsOnDemand WeightsOf(const Checkpoint& checkpoint);

}  // namespace gr
