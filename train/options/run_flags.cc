// The flags of the recipe, the layout and the run folder.
#include "graphrun/train/options/settings.h"

namespace gr {

void AddDataAndStop(Flags& flags, TrainingSettings& options) {
  AddData(flags, options, "What to train on");
  flags.List("--eval-data SRC", options.eval_data,
             "What to evaluate on [the test set of a FOLDER]");
  AddTrainingData(flags, options);
  flags.Group("Training");
  flags.Number<int64_t>("--epochs N", options.epochs, 0, "Stop after N epochs [the graph's, or 1]");
  flags.Number<int64_t>("--steps N", options.steps, 0, "Stop after N steps");
}

void AddBatch(Flags& flags, TrainingSettings& options) {
  const Flag batch = flags.Number<int64_t>("--batch N", options.batch, 1,
                                           "Rows per step, over all towers [the graph's, or 128]");
  flags.Number<int64_t>("--batch-per-tower N", options.batch_per_tower, 1, "The same, per tower")
      .Excludes(batch);
}

void AddRecipe(Flags& flags, TrainingSettings& options) {
  AddBatch(flags, options);
  flags.Number("--lr X", options.session.rate, 0.0, "The base learning rate [the graph's]");
  flags.Switch("--no-shuffle", options.no_shuffle, "Take the rows in the order given");
}

void AddStart(Flags& flags, TrainingSettings& options) {
  flags.Number<uint64_t>("--seed N", options.session.seed, 0,
                         "For initial weights, shuffling and dropout [0]");
  flags.Text("--weights FILE", options.weights, "Start from these variables (.safetensors)");
}

void AddLayout(Flags& flags, TrainingSettings& options) {
  SessionOptions& session = options.session;
  flags.Group("Layout");
  flags.Number("--towers N", session.towers, 1, "Replicas of the model [one per device or split]");
  flags.Text("--devices LIST", session.devices,
             "Such as cpu:0-3 or gpu:0,2 [every GPU, or the CPU]");
  flags.Number("--threads N", session.threads, 1, "Compute threads [one per core]");
  flags.Number("--devices-per-split K", session.devices_per_split, 1,
               "Pipeline stages that one tower is split into [1]");
  flags.Number("--tensor-parallel K", session.tensor_parallel, 1,
               "Shards that large layers are cut into [1]");
  flags.Number("--micro-batches M", session.micro_batches, 1,
               "Pieces that a batch is pipelined in [1]");
  flags.Switch("--shard-weights", session.placer.shard_weights,
               "Keep a part of the weights and their state per device");
}

void AddPlacer(Flags& flags, TrainingSettings& options) {
  PlacerOptions& placer = options.session.placer;
  flags.Group("Placement (the results stay the same)");
  flags
      .Value("--routing HOW",
             "How sums travel: sliced, hierarchical, one-device,\nor nccl, which changes the bits "
             "[sliced]",
             [&](const std::string& text) { placer.routing = ParseRouting(text); })
      .Offers({"sliced", "hierarchical", "one-device", "nccl"});
  const Flag bucket_bytes = flags.Number<int64_t>("--bucket-bytes N", placer.bucket_bytes, 1,
                                                  "Sum gradients in buckets of N bytes [4 MiB]");
  flags.Number("--packs N", placer.packs, 1, "Or in N buckets per stage").Excludes(bucket_bytes);
  flags.Choice<VariableHome>("--variables WHERE", placer.variables,
                             {{"mirrored", VariableHome::kMirrored},
                              {"spread", VariableHome::kSpread},
                              {"ps", VariableHome::kPs}},
                             "mirrored, spread or ps [mirrored]");
  flags.Switch("--shard-optimizer", placer.shard_optimizer,
               "Keep a part of the optimizer's state per device");
  flags.Switch("--recompute", placer.recompute, "Compute activations again, to save memory");
}

void AddEngine(Flags& flags, TrainingSettings& options) {
  flags.Group("Engine");
  flags
      .List("--disable-pass NAME", options.session.disabled_passes,
            "Switch off an optimisation; repeatable. One of:\n" + Join(PassNames(), "\n"))
      .SplitsAtCommas()
      .Offers(PassNames());
  GpuOptions& gpu = options.session.gpu;
  flags.Group("GPUs");
  flags.Switch("--tf32", gpu.tf32, "Multiply in TensorFloat-32");
  flags.Choice<GpuLinks>("--gpu-links HOW", gpu.links,
                         {{"auto", GpuLinks::kAuto},
                          {"nccl", GpuLinks::kNccl},
                          {"peer", GpuLinks::kPeer},
                          {"host", GpuLinks::kHost}},
                         "Between GPUs: auto, nccl, peer or host [auto]");
  flags.Number("--gpu-streams N", gpu.streams, 1, "Kernels side by side on each device [4]");
  flags.Number("--gpu-timeout SECONDS", gpu.timeout_seconds, 0.001,
               "The longest that a step may take [300]");
  flags.SwitchOff("--no-gpu-capture", gpu.capture,
                  "Launch kernels one by one, not as a CUDA graph");
}

void AddRunDirFlags(Flags& flags, TrainingSettings& options) {
  flags.Group("Checkpoints");
  const Flag run_dir =
      flags.Value("--run-dir DIR", "For checkpoints and TensorBoard; the same command resumes",
                  [&options](const std::string& folder) {
                    if (folder.empty()) Fail("--run-dir: expected the name of a folder");
                    options.run_dir = folder;
                  });
  flags
      .Number<int64_t>("--checkpoint-every STEPS", options.checkpoint_every, 1,
                       "Besides each epoch and the end")
      .Needs(run_dir);
  flags.Number("--keep-last N", options.keep_last, 1, "How many checkpoints stay [as before, or 3]")
      .Needs(run_dir);
  flags
      .Text("--keep-best METRIC", options.keep_best,
            "Also keep the best, which --save then writes: loss,\naccuracy, NAME:min or NAME:max")
      .Needs(run_dir);
}

}  // namespace gr
