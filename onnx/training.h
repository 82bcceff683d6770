// What a model that only predicts, as one from ONNX does, lacks for training.
#pragma once

#include <optional>
#include <string>

#include "graphrun/onnx/import.h"

#pragma GCC visibility push(default)
namespace gr {

// Adds the input "labels" and the metric "loss", which it returns for an optimizer to minimise.
// The labels have the shape of the output. An empty name stands for the graph's first output.
WeightedMean AddSquaredErrorLoss(Graph graph, const std::string& output = "");

WeightedMean AddAbsoluteErrorLoss(Graph graph, const std::string& output = "");
WeightedMean AddHuberLoss(Graph graph, const std::string& output = "");
// With the metric "accuracy" too. If the model ends in Sigmoid, it takes the logits from before it.
WeightedMean AddBinaryCrossEntropyLoss(Graph graph, const std::string& output = "");
// For a model that computes its own loss, as a scalar or for each row. It adds no input.
WeightedMean AddOutputAsLoss(Graph graph, const std::string& output = "");

struct CrossEntropyOptions {
  // By default the graph's first.
  std::string output;
  // By default the last axis of [batch, classes] and [batch, time, classes], and axis 1 of
  // [batch, classes, height, width] and beyond; or the axis of a final Softmax.
  std::optional<int64_t> class_axis;
  // A label that marks padding, and counts for nothing.
  std::optional<int64_t> ignored_label;
  // As in nn::ClassOptions.
  std::vector<double> class_weights;
  double label_smoothing = 0;
};

// The same for logits, with the metric "accuracy" too. The labels are int64, and lack the class
// axis. If the model ends in Softmax, the loss takes the logits from before it.
WeightedMean AddCrossEntropyLoss(Graph graph, const CrossEntropyOptions& options = {});

struct NewHead {
  int64_t classes = 0;
  // The output that the head gives; by default the model's first.
  std::string output;
  // For its initial values, which are drawn as in PyTorch.
  uint64_t seed = 0;
};

// Imports the model with a fresh last layer: the Gemm, MatMul or convolution that gives the output.
// Its weights keep their names, unless other layers share them, and are never frozen. A model that
// ends in features gets their mean over time or over the image, and a dense layer after it.
OnnxModel ImportOnnxWithNewHead(const std::string& path, const NewHead& head,
                                OnnxImportOptions options = {});

struct LoraOptions {
  int64_t rank = 0;
  // Patterns, as in OnnxImportOptions, of the matrices to adapt. By default those of all dense
  // layers but the last.
  std::vector<std::string> on;
  uint64_t seed = 0;
  // If it has classes, a new head, which is trained whole.
  NewHead head;
};

// Imports the model with low-rank adapters, and freezes all else that the options do not name as
// `trained`. SaveOnnx() merges the adapters into their matrices.
OnnxModel ImportOnnxWithLora(const std::string& path, const LoraOptions& lora,
                             const OnnxImportOptions& options = {});

}  // namespace gr
#pragma GCC visibility pop
