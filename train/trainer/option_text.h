// Options as the bindings take them: "name=value name=value". Not part of the public API.
#pragma once

#include "graphrun/runtime/comm/mpi.h"
#include "graphrun/train/options/settings.h"

namespace gr {

struct TrainerSettings : TrainingSettings {
  int64_t reservoir = 0;
  bool join = false;
  std::optional<double> timeout_seconds;
};

// All of them, and those that a call on a whole data set may change.
void ReadOptionsToOpen(const std::string& text, TrainerSettings& settings);
void ReadOptionsOfData(const std::string& text, TrainerSettings& settings);

}  // namespace gr
