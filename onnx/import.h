// ONNX models as ordinary builder graphs. docs/onnx-operators.md lists what is supported.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

inline constexpr int kOnnxImportVersion = 2;

// In a pattern, `*` stands for any text and `?` for any one character. A pattern picks the
// initialisers that it matches whole, and those that it matches up to a '.' or '/': "layer1" picks
// "layer1.0.conv.weight". One that picks nothing is an error.
struct OnnxImportOptions {
  // Patterns of initialisers that training leaves alone. A batch norm whose running statistics are
  // frozen uses them in training too.
  std::vector<std::string> frozen;
  // Patterns of float initialisers to train although they are among those, were frozen in the
  // source, or look like constants. A buffer or a literal needs its whole name.
  std::vector<std::string> trained;
  // Values of the graph that stand for inputs of the model. The others become inputs of the graph.
  std::map<std::string, Value> inputs;
  // Makes the graph for these feeds alone. Their inputs take their shapes, without a batch axis.
  // An input whose value decides a shape or a setting must be here, and becomes a constant.
  TensorMap feeds;
  // Lets a file be trained although it was simplified for inference, or has adapters and does not
  // say what is frozen. Otherwise taking the gradient of its variables throws.
  bool as_exported = false;
  // A run or weights that were stored with an earlier version may need its graph. Version 1 reads
  // nothing about training from the file, and frees no batch size.
  int version = kOnnxImportVersion;
  // Each tower and micro-batch normalises its rows by their own statistics, as under PyTorch's DDP.
  bool local_batch_norm = false;
  // The graph does not hold the large weights, and a session reads them from the files one at a
  // time. It throws if they have been changed or removed by then.
  bool weights_stay_in_file = false;
};

// What became of one of the model's initialisers.
struct OnnxInitializer {
  enum class Kind : uint8_t {
    kTrainable,  // A variable that optimizers update.
    kStatistic,  // A variable that a batch norm updates.
    kFrozen,     // A variable that nothing updates.
    kConstant,   // No variable.
  };

  std::string name;
  TensorType type;
  Kind kind = Kind::kConstant;
  // Absent for a constant. It has the initialiser's shape, and its name after the graph's scope.
  Value variable;
};

struct [[gnu::visibility("hidden")]] OnnxSource;

// An imported model. A handle: copies refer to the same graph.
class OnnxModel {
 public:
  struct [[gnu::visibility("hidden")]] Impl;
  explicit OnnxModel(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  Graph graph() const;
  // Names in the file's order, without initialisers and the feeds that became constants.
  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& outputs() const;
  const std::vector<OnnxInitializer>& initializers() const;
  // The model's `metadata_props`.
  std::map<std::string, std::string> metadata() const;

  // Any input, output, initialiser or inner value by its ONNX name, with its axes in ONNX's order.
  Value Get(const std::string& name) const;
  Value input(int index = 0) const;
  Value output(int index = 0) const;

  // Throws, saying how to export the model again, unless its batch size is free.
  void ExpectFreeBatch() const;
  // Why it cannot be trained, and the remedy; or "".
  const std::string& refusal() const;

  // For saving the model again.
  const OnnxSource& source() const;

 private:
  std::shared_ptr<Impl> impl_;
};

// Makes a graph with the model's inputs, variables and outputs under their own names. An input's
// free first size is the batch, and so is a fixed one where the model provably treats each row on
// its own. Throws an InputError that lists all that is not supported.
OnnxModel ImportOnnx(const std::string& path, const OnnxImportOptions& options = {});

// Adds the model to a graph, within its scopes, and leaves naming outputs to the caller.
OnnxModel ImportOnnx(Graph graph, const std::string& path, const OnnxImportOptions& options = {});

// Reads a file that holds one TensorProto, as the inputs of ONNX's test data do.
Tensor ReadOnnxTensor(const std::string& path);

}  // namespace gr
#pragma GCC visibility pop
