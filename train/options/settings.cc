#include "graphrun/train/options/settings.h"

namespace gr {

ModelOptions ModelOptionsOf(const TrainingSettings& settings) {
  ModelOptions how = settings.model;
  how.seed = settings.session.seed;
  how.rate = settings.session.rate;
  how.resume = settings.run_dir;
  how.weights = settings.weights;
  return how;
}

ModelDataOptions ModelDataOptionsOf(const TrainingSettings& settings) {
  ModelDataOptions data = settings.sources;
  data.graph_file = settings.file;
  data.weights = settings.weights;
  data.has_new_head = settings.model.new_head > 0;
  return data;
}

RunFolderOptions RunFolderOptionsOf(const TrainingSettings& settings) {
  RunFolderOptions folder = {.keep_best = settings.keep_best,
                             .communicator = settings.session.communicator};
  if (settings.keep_last > 0) folder.keep = settings.keep_last;
  return folder;
}

FitOptions FitOptionsOf(const TrainingSettings& settings, const GraphDef& placed) {
  return {.epochs = settings.epochs,
          .steps = settings.steps,
          .batch = GlobalBatch(settings, placed),
          .shuffle = !settings.no_shuffle,
          .checkpoint_every = settings.checkpoint_every};
}

int64_t GlobalBatch(const TrainingSettings& settings, const GraphDef& placed) {
  if (settings.batch_per_tower == 0)
    return settings.batch > 0 ? settings.batch : DefaultBatch(placed);
  if (settings.batch_per_tower > kMaxElements / placed.placement->towers) {
    Fail("--batch-per-tower: {} is out of range", settings.batch_per_tower);
  }
  return settings.batch_per_tower * placed.placement->towers;
}

}  // namespace gr
