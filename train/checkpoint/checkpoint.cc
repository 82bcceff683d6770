#include "graphrun/train/checkpoint/checkpoint.h"

#include "graphrun/base/messages.h"
#include "graphrun/data/tensor_files.h"
#include "graphrun/train/checkpoint/folder_files.h"

namespace gr {

void SaveCheckpoint(Session& session, const std::string& path, const LoopState& loop) {
  SaveWith(session, loop, [&](const Checkpoint& checkpoint) { WriteCheckpoint(checkpoint, path); });
}

LoopState RestoreCheckpoint(Session& session, const std::string& path, const Recipe& recipe) {
  return RestoreWith(session, recipe, [&] { return ReadNewest(path); }).value_or(LoopState());
}

int CheckpointTowers(const std::string& path) { return ReadNewest(path).checkpoint.towers; }

TensorMap ReadWeights(const std::string& path) {
  if (IsFolder(path) || IsCheckpointFile(path))
    return GetAll(WeightsOf(ReadNewest(path).checkpoint));
  return ReadSafetensors(path);
}

}  // namespace gr
