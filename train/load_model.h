// Loads a graph file or an ONNX model, and adds what it lacks for training. The command and the C
// API both do it here, so each can resume the other's runs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graphrun/onnx/import.h"

#pragma GCC visibility push(default)
namespace gr {

class Communicator;

// As the flags of these names in docs/command-line.md. Empty or zero means that one is not given,
// and one that would do nothing is an error.
struct ModelOptions {
  int64_t new_head = 0;
  std::string head;
  std::vector<std::string> freeze;
  std::vector<std::string> unfreeze;
  bool as_exported = false;
  bool local_batch_norm = false;
  uint64_t seed = 0;

  std::string loss;
  std::optional<int64_t> class_axis;
  std::optional<int64_t> ignore_label;

  std::string optimizer;
  std::optional<double> rate;
  std::optional<double> momentum;
  bool nesterov = false;
  std::optional<double> weight_decay;
  std::optional<double> clip_norm;
  std::optional<double> clip_value;
  std::string schedule;
  std::string warmup;

  // Whether a `loss` gets an optimizer even if no option names one.
  bool to_train = false;
  // See OnnxImportOptions.
  TensorMap feeds;

  // What the caller is about to read: the checkpoint or run folder to resume, which need not exist,
  // and the weights. An ONNX model gets the version of the import that they were stored with.
  std::string resume;
  std::string weights;
  // In a job every worker loads the model, and the chief alone looks at those files.
  Communicator* communicator = nullptr;

  std::function<void(const std::string&)> on_warning;

  int64_t lora = 0;
  std::vector<std::string> lora_on;
  std::string precision;
  bool lazy_embeddings = false;
  // Numbers with commas between.
  std::string class_weights;
  std::optional<double> label_smoothing;
  int64_t history = 0;
  // See OnnxImportOptions.
  bool weights_stay_in_file = false;
};

struct LoadedModel {
  Graph graph;
  // If the graph was imported.
  std::optional<OnnxModel> onnx;
  int import_version = kOnnxImportVersion;
};

LoadedModel LoadModel(const std::string& path, const ModelOptions& options = {});

bool HasOptimizer(const Graph& graph);

// Such as "1,024 values trained, 0 values frozen; 2 batch norms; 1 dropout".
std::string DescribeTraining(const GraphDef& graph);

}  // namespace gr
#pragma GCC visibility pop
