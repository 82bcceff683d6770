// What a training run is told, and the flags that tell it. The command and the bindings share both.
#pragma once

#include "graphrun/train/checkpoint/run_folder.h"
#include "graphrun/train/fit.h"
#include "graphrun/train/load_model.h"
#include "graphrun/train/model_data.h"
#include "graphrun/train/options/flags.h"

namespace gr {

// Zero or empty where a flag is not given.
struct TrainingSettings {
  // The model, or what else a command takes first.
  std::string file;
  // Without what ModelOptionsOf() adds.
  ModelOptions model;
  SessionOptions session;
  std::string weights;

  std::vector<std::string> data;
  std::vector<std::string> eval_data;
  // Without what DataOptionsOf() adds.
  ModelDataOptions sources;

  std::optional<int64_t> epochs;
  std::optional<int64_t> steps;
  int64_t batch = 0;
  int64_t batch_per_tower = 0;
  bool no_shuffle = false;

  std::string run_dir;
  int64_t checkpoint_every = 0;
  int keep_last = 0;
  std::string keep_best;
};

ModelOptions ModelOptionsOf(const TrainingSettings& settings);
ModelDataOptions ModelDataOptionsOf(const TrainingSettings& settings);
RunFolderOptions RunFolderOptionsOf(const TrainingSettings& settings);
// Without data, callbacks or a folder.
FitOptions FitOptionsOf(const TrainingSettings& settings, const GraphDef& placed);
int64_t GlobalBatch(const TrainingSettings& settings, const GraphDef& placed);

// The flags of the model.

void AddHead(Flags& flags, TrainingSettings& options);
// These start a group of flags: the loss alone, or the loss and the optimizer.
void AddLoss(Flags& flags, TrainingSettings& options);
void AddTraining(Flags& flags, TrainingSettings& options);

// The flags of the data.

// --data, and the flags of AddReading().
void AddData(Flags& flags, TrainingSettings& options, const std::string& help);
// How tables and images are read.
void AddReading(Flags& flags, TrainingSettings& options);
void AddTableFlags(Flags& flags, TableOptions& tables);
void AddEvalFraction(Flags& flags, TrainingSettings& options, const std::string& help);
// After AddData(), to train.
void AddTrainingData(Flags& flags, TrainingSettings& options);

// The flags of the run.

// All the data to train and evaluate on, and where to stop.
void AddDataAndStop(Flags& flags, TrainingSettings& options);
void AddBatch(Flags& flags, TrainingSettings& options);
void AddRecipe(Flags& flags, TrainingSettings& options);
void AddStart(Flags& flags, TrainingSettings& options);
void AddLayout(Flags& flags, TrainingSettings& options);
void AddRunDirFlags(Flags& flags, TrainingSettings& options);
void AddPlacer(Flags& flags, TrainingSettings& options);
void AddEngine(Flags& flags, TrainingSettings& options);

}  // namespace gr
