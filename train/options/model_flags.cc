// Declares the flags of ModelOptions.
#include "graphrun/train/options/settings.h"

namespace gr {
namespace {

void AddWord(Flags& flags, const std::string& flag, std::string& field,
             const std::vector<std::string>& words, const std::string& help) {
  const auto store = [&field, flag, words](const std::string& text) {
    field = words[FindChoice(flag, text, words)];
  };
  flags.Value(flag + " NAME", help, store).Offers(words);
}

}  // namespace

void AddHead(Flags& flags, TrainingSettings& options) {
  flags.Number<int64_t>("--new-head CLASSES", options.model.new_head, 1,
                        "Give an ONNX model a fresh last layer");
  flags.Text("--head OUTPUT", options.model.head, "The output for that and for a loss [the first]");
  flags.List("--unfreeze PATTERN", options.model.unfreeze,
             "Make these ONNX initialisers trainable, even if\nfrozen; repeatable");
  flags.Number<int64_t>("--lora RANK", options.model.lora, 1,
                        "Give an ONNX model low-rank adapters, and freeze\nthe rest");
  flags.List("--lora-on PATTERN", options.model.lora_on,
             "The matrices for that; repeatable [all dense layers\nbut the last]");
  AddWord(flags, "--precision", options.model.precision, {"float32", "bf16"},
          "float32, or bf16 for the operands of products");
  flags.Switch("--as-exported", options.model.as_exported,
               "Let an ONNX file train although it was simplified\nfor inference");
  flags.Switch("--local-batch-norm", options.model.local_batch_norm,
               "Give an ONNX model's batch norms the statistics of\neach tower and micro-batch");
}

void AddLoss(Flags& flags, TrainingSettings& options) {
  ModelOptions& model = options.model;
  flags.Group("For a model without a loss");
  AddWord(flags, "--loss", model.loss, {"cross-entropy", "mse", "bce", "l1", "huber", "output"},
          "cross-entropy, mse, bce, l1 or huber against the input\n'labels', or output if the "
          "model computes its loss");
  flags.Number<int64_t>("--class-axis N", model.class_axis, -kMaxRank,
                        "Of the logits [the last; for images, 1]");
  flags.Number<int64_t>("--ignore-label N", model.ignore_label, INT64_MIN,
                        "A label that marks padding");
  flags.Text("--class-weights LIST", model.class_weights, "One for each class, as in 1,2.5");
  flags.Number("--label-smoothing X", model.label_smoothing, 0.0,
               "The share of a target that all classes get [0]");
}

void AddTraining(Flags& flags, TrainingSettings& options) {
  AddLoss(flags, options);
  ModelOptions& model = options.model;
  flags.Group("For a model without an optimizer");
  AddWord(flags, "--optimizer", model.optimizer, {"sgd", "adam", "adamw", "lbfgs"},
          "sgd (at the rate 0.01), adam or adamw (0.001), or\nlbfgs (1) [adam]");
  flags.Number<int64_t>("--history N", model.history, 1, "The steps that lbfgs remembers [100]");
  flags.Number("--momentum X", model.momentum, 0.0, "For sgd [0]");
  flags.Switch("--nesterov", model.nesterov, "Nesterov's form of that");
  flags.Number("--weight-decay X", model.weight_decay, 0.0, "For sgd [0] and adamw [0.01]");
  flags.Switch("--lazy-embeddings", model.lazy_embeddings,
               "Have adam and adamw update only what was looked up");
  flags.Number("--clip-norm X", model.clip_norm, 0.0, "Limit the gradients' global norm");
  flags.Number("--clip-value X", model.clip_value, 0.0, "Limit each element of the gradients");
  flags.Text("--schedule HOW", model.schedule,
             "cosine:LENGTH or step:LENGTH:FACTOR; a LENGTH\nis such as 500steps or 10epochs");
  flags.Text("--warmup LENGTH", model.warmup, "Raise the rate evenly at the start");
  flags.List("--freeze PATTERN", model.freeze,
             "Leave these ONNX initialisers alone, statistics\ntoo, as in 'layer1' or '*.bn?'; "
             "repeatable");
}

}  // namespace gr
