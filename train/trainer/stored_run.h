// A trainer's session, and all that is saved and restored with it. Not part of the public API.
#pragma once

#include "graphrun/train/reservoir.h"
#include "graphrun/train/trainer/option_text.h"

namespace gr {

// In a job, every worker calls the constructor, and whatever takes a path or makes a checkpoint.
class StoredRun {
 public:
  StoredRun(TrainerSettings given, std::function<void(const std::string&)> on_warning);

  TensorMap WeightsForAll(bool best);
  void SaveWeights(const std::string& path);
  void LoadWeights(const std::string& path);
  void Checkpoint();
  void SaveCheckpoint(const std::string& path);
  void LoadCheckpoint(const std::string& path);

  void Keep(const std::string& name, const Tensor& array);
  bool has_kept() const;
  Tensor Kept(const std::string& name) const;
  // What has been kept, and the reservoir.
  TensorMap OwnArrays() const;

  // Without the weights, once a checkpoint has replaced them.
  TrainerSettings settings;
  LoadedModel model;
  std::optional<RunFolder> folder;
  Session session;
  std::optional<Reservoir> reservoir;
  // Its own arrays are those that were restored or kept.
  LoopState loop;

 private:
  ModelOptions HowToLoad() const;
  Session Open();
  Recipe RecipeOfRanks(bool all_arrays_count) const;
  LoopState StateToSave() const;
  void Adopt(LoopState restored);
  void LoadStored(std::string ModelOptions::*field, const std::string& path,
                  const std::function<void(Session&)>& load);
};

}  // namespace gr
