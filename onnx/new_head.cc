// Replaces a model's last layer in the ONNX message itself, so that saving it needs no special
// case.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "graphrun/base/float_mode.h"
#include "graphrun/base/messages.h"
#include "graphrun/nn/initializers.h"
#include "graphrun/onnx/model_edits.h"
#include "graphrun/onnx/model_file.h"
#include "graphrun/onnx/pooled_head.h"
#include "graphrun/onnx/training.h"
#include "graphrun/ops/initial_value.h"

namespace gr {
namespace {

using onnx_proto::NodeProto;

// Operators that may follow the last layer, since they work for any number of classes.
const std::set<std::string> kAfterHead = {
    "AveragePool",   "Cast",     "Dropout",    "Flatten",   "GlobalAveragePool",
    "GlobalMaxPool", "Identity", "LogSoftmax", "MaxPool",   "ReduceMax",
    "ReduceMean",    "Relu",     "Resize",     "Sigmoid",   "Softmax",
    "Softplus",      "Squeeze",  "Tanh",       "Transpose", "Unsqueeze"};

// For each axis of the result of an Identity or a Transpose, the axis of its input.
Ints OrderOf(const NodeProto& move, int rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (move.op_type() == "Identity") return order;
  for (const auto& attribute : move.attribute()) {
    if (attribute.name() != "perm") continue;
    if (!std::ranges::is_permutation(attribute.ints(), order)) Fail("a Transpose has a bad 'perm'");
    return {attribute.ints().begin(), attribute.ints().end()};
  }
  std::ranges::reverse(order);
  return order;
}

// One input of one node.
struct Slot {
  NodeProto* node = nullptr;
  int index = 0;

  const std::string& value() const { return node->input(index); }
};

// A weight, and the initialiser that gives it.
struct Stored {
  // The layer's own input, then that of each Identity or Transpose on the way to the initialiser.
  std::vector<Slot> path;
  onnx_proto::TensorProto* tensor = nullptr;
  // As each node of the path sees it.
  std::vector<Shape> shapes;

  void FindShapes() {
    shapes.resize(path.size());
    // Checked against the data, since the new tensor is made after this shape.
    shapes.back() = TensorFromOnnx(*tensor).shape();
    for (size_t i = path.size() - 1; i > 0; --i) {
      const Ints order = OrderOf(*path[i].node, shapes[i].rank());
      for (const int64_t axis : order) shapes[i - 1].push_back(shapes[i][axis]);
    }
  }
};

class HeadChange {
 public:
  HeadChange(onnx_proto::GraphProto& graph, const NewHead& head)
      : graph_(graph), head_(head), reads_(CountReads(graph)) {
    for (NodeProto& node : *graph.mutable_node()) {
      for (const std::string& output : node.output()) producers_[output] = &node;
      // Reading a weight's shape does not share the weight.
      if (node.op_type() == "Shape" && node.input_size() == 1) --reads_[node.input(0)];
    }
    for (auto& tensor : *graph.mutable_initializer()) initializers_[tensor.name()] = &tensor;
  }

  // Where the channels lie, if the output has features, as a norm or a residual sum gives them. Any
  // other ending may be that of logits.
  std::optional<Channels> FeaturesOf(const std::string& output) const {
    Slot added_bias;
    NodeProto* node = LastNode(output, added_bias);
    const NodeProto* last = Producer(output);
    if (node == nullptr || node->input_size() < 2 || last->op_type().ends_with("Softmax") ||
        last->op_type() == "Sigmoid") {
      return std::nullopt;
    }
    const auto is_stored = [&](int input, int64_t least) {
      const Stored stored = FindStored({node, input});
      return stored.tensor != nullptr && stored.shapes[0].elements() >= least;
    };
    const std::string& op = node->op_type();
    if (op == "LayerNormalization" || op == "RMSNormalization" ||
        (op == "Mul" && (is_stored(0, 2) || is_stored(1, 2)))) {
      return Channels::kLast;
    }
    if (op != "Add" || is_stored(0, 1) || is_stored(1, 1)) return std::nullopt;
    // One term is a layer's, and the other has gone round it.
    std::optional<Channels> channels;
    int layers = 0;
    for (const std::string& term : node->input()) {
      Slot bias;
      const NodeProto* source = LastNode(term, bias);
      if (source == nullptr || !(IsLayer(*source) || source->op_type() == "BatchNormalization"))
        continue;
      const bool is_dense = source->op_type() == "MatMul" || source->op_type() == "Gemm";
      channels = is_dense ? Channels::kLast : Channels::kFirst;
      ++layers;
    }
    return layers == 1 ? channels : std::nullopt;
  }

  // Returns the names of the new initialisers.
  std::vector<std::string> Apply(const std::string& output) {
    Slot added_bias;
    NodeProto& layer = FindLayer(output, added_bias);
    const Stored weight = FindStored({&layer, 1});
    if (weight.tensor == nullptr || weight.tensor->dims_size() < 2) {
      Fail("the weights '{}' of the last {} are not a stored matrix or kernel", layer.input(1),
           layer.op_type());
    }
    dtype_ = TensorFromOnnx(*weight.tensor).dtype();
    const Shape& shape = weight.shapes[0];
    const int axis = ClassAxis(layer, shape.rank());
    if (shape.elements() == 0) Fail("the weights '{}' are empty", layer.input(1));
    fans_.in = shape.elements() / shape[axis];

    Replace(weight, axis, "weight");
    if (layer.input_size() > 2 && !layer.input(2).empty()) ReplaceBias({&layer, 2}, shape[axis]);
    if (added_bias.node != nullptr) ReplaceBias(added_bias, shape[axis]);
    ResizeOutputs(layer, output, shape[axis]);
    graph_.clear_value_info();
    RemoveUnread(graph_, unlinked_);
    return fresh_;
  }

 private:
  NodeProto* Producer(const std::string& value) const {
    const auto found = producers_.find(value);
    return found == producers_.end() || found->second->input_size() == 0 ? nullptr : found->second;
  }

  static bool IsLayer(const NodeProto& node) {
    const std::string& op = node.op_type();
    return node.input_size() >= 2 &&
           (op == "Gemm" || op == "MatMul" || op == "Conv" || op == "ConvTranspose");
  }

  // The last before what may follow a head. Here and below the steps are counted, because the nodes
  // of a damaged file may form a cycle.
  NodeProto* LastNode(const std::string& output, Slot& added_bias) const {
    NodeProto* node = Producer(output);
    for (int steps = 0; node != nullptr && steps < graph_.node_size(); ++steps) {
      const std::string& op = node->op_type();
      int next = 0;
      if (op == "Add" && node->input_size() == 2 && added_bias.node == nullptr) {
        next = FindStored({node, 0}).tensor != nullptr ? 1 : 0;
        added_bias = {node, 1 - next};
        if (FindStored(added_bias).tensor == nullptr) break;
      } else if (!kAfterHead.contains(op)) {
        break;
      }
      node = Producer(node->input(next));
    }
    return node;
  }

  NodeProto& FindLayer(const std::string& output, Slot& added_bias) const {
    NodeProto* node = LastNode(output, added_bias);
    if (node != nullptr && IsLayer(*node)) return *node;
    Fail(
        "the output '{}' must come from a Gemm, MatMul or convolution, or from a norm or a sum "
        "of a declared width, but comes from {}",
        output, node == nullptr ? "no layer" : fmt::format("a node of type {}", node->op_type()));
  }

  Stored FindStored(Slot slot) const {
    Stored stored{{slot}};
    while (std::ssize(stored.path) <= graph_.node_size()) {
      const std::string& value = stored.path.back().value();
      if (const auto found = initializers_.find(value); found != initializers_.end()) {
        stored.tensor = found->second;
        stored.FindShapes();
        break;
      }
      NodeProto* move = Producer(value);
      if (move == nullptr || (move->op_type() != "Identity" && move->op_type() != "Transpose")) {
        break;
      }
      stored.path.push_back({move, 0});
    }
    return stored;
  }

  // Of the layer's weights.
  static int ClassAxis(const NodeProto& layer, int rank) {
    if (IntAttribute(layer, "group", 1) != 1) Fail("the last convolution has groups");
    if (layer.op_type() == "MatMul") return rank - 1;
    if (layer.op_type() == "Gemm") return IntAttribute(layer, "transB", 0) != 0 ? 0 : 1;
    return layer.op_type() == "Conv" ? 0 : 1;
  }

  void ReplaceBias(Slot slot, int64_t old_classes) {
    const Stored bias = FindStored(slot);
    if (bias.tensor == nullptr) {
      Link(slot, {head_.classes}, "bias");
      return;
    }
    const Shape& shape = bias.shapes[0];
    const auto axis = std::find(shape.rbegin(), shape.rend(), old_classes);
    // One number for all classes fits any number of them.
    if (axis != shape.rend()) Replace(bias, static_cast<int>(shape.rend() - axis) - 1, "bias");
  }

  // Writes over the initialiser if the layer alone reads it, and else gives the layer its own.
  void Replace(const Stored& stored, int axis, const std::string& part) {
    for (size_t step = 0; step < stored.path.size(); ++step) {
      const Slot slot = stored.path[step];
      Shape shape = stored.shapes[step];
      if (step > 0) axis = static_cast<int>(OrderOf(*slot.node, shape.rank())[axis]);
      shape[axis] = head_.classes;
      if (reads_[slot.value()] > 1) {
        Link(slot, shape, part);
        return;
      }
      if (step + 1 == stored.path.size()) Fill(*stored.tensor, shape);
    }
  }

  void Link(Slot slot, const Shape& shape, const std::string& part) {
    std::string name = "new_head." + part;
    while (reads_.contains(name) || producers_.contains(name) || initializers_.contains(name)) {
      name += "_";
    }
    unlinked_.insert(slot.value());
    slot.node->set_input(slot.index, name);
    onnx_proto::TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(name);
    initializers_[name] = &tensor;
    Fill(tensor, shape);
  }

  void Fill(onnx_proto::TensorProto& tensor, const Shape& shape) {
    const Value variable = Graph().Variable("head", shape, nn::TorchUniform(fans_), {dtype_});
    // In place of a tower's number, so that weights and bias draw different values.
    const int stream = static_cast<int>(fresh_.size());
    TensorToOnnx(InitialValue(variable.node(), head_.seed, stream), tensor);
    fresh_.push_back(tensor.name());
    for (auto& input : *graph_.mutable_input()) {
      if (input.name() != tensor.name()) continue;
      auto& declared = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
      declared.clear_dim();
      for (const int64_t size : shape) declared.add_dim()->set_dim_value(size);
    }
  }

  // Where it is not plain which size counted the classes, all that may have become unknown.
  void ResizeOutputs(const NodeProto& layer, const std::string& chosen, int64_t old_classes) {
    std::set<std::string> changed(layer.output().begin(), layer.output().end());
    const auto is_changed = [&](const std::string& name) { return changed.contains(name); };
    for (const NodeProto& node : graph_.node()) {
      if (std::ranges::none_of(node.input(), is_changed)) continue;
      changed.insert(node.output().begin(), node.output().end());
      changed.erase("");
    }
    const auto is_old = [&](const auto& dim) { return dim.dim_value() == old_classes; };
    for (auto& output : *graph_.mutable_output()) {
      if (!is_changed(output.name()) || !output.type().tensor_type().has_shape()) continue;
      auto& dims = *output.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
      const bool plain = output.name() == chosen && std::ranges::count_if(dims, is_old) == 1;
      for (auto& dim : dims) {
        if (!is_old(dim)) continue;
        dim.clear_dim_value();
        if (plain) dim.set_dim_value(head_.classes);
      }
    }
  }

  onnx_proto::GraphProto& graph_;
  const NewHead& head_;
  std::map<std::string, int> reads_;
  std::map<std::string, NodeProto*> producers_;
  std::map<std::string, onnx_proto::TensorProto*> initializers_;
  DType dtype_ = kFloat32;
  nn::Fans fans_;
  std::vector<std::string> fresh_;
  std::set<std::string> unlinked_;
};

// The input recipe's class names and columns for the labels were those of the old head. A recipe
// that is damaged is for its reader to report.
void ForgetLabels(onnx_proto::ModelProto& model) {
  for (auto& entry : *model.mutable_metadata_props()) {
    if (entry.key() != kInputRecipeKey) continue;
    auto recipe = nlohmann::json::parse(entry.value(), nullptr, /*allow_exceptions=*/false);
    const auto inputs = recipe.find("inputs");
    if (inputs != recipe.end() && inputs->is_object() && inputs->erase("labels") > 0) {
      entry.set_value(recipe.dump());
    }
  }
}

std::string ChosenOutput(const onnx_proto::GraphProto& graph, const std::string& name) {
  std::vector<std::string> known;
  for (const auto& output : graph.output()) {
    if (name.empty() || output.name() == name) return output.name();
    known.push_back("'" + output.name() + "'");
  }
  Fail("the model has no output '{}'; it has {}", name, known.empty() ? "none" : Join(known));
}

}  // namespace

std::string AddNewHead(OnnxSource& source, const NewHead& head) {
  if (head.classes < 1) Fail("a new head needs at least 1 class, not {}", head.classes);
  try {
    onnx_proto::GraphProto& graph = *source.proto.mutable_graph();
    std::string output = ChosenOutput(graph, head.output);
    if (const std::optional<Channels> channels = HeadChange(graph, head).FeaturesOf(output)) {
      AppendPooledHead(graph, output, *channels);
    }
    source.fresh = HeadChange(graph, head).Apply(output);
    for (const std::string& name : source.fresh) {
      if (!source.training) break;
      source.training->frozen.erase(name);
      source.training->parameters.try_emplace(name, name);
    }
    ForgetLabels(source.proto);
    // From version 4 on, an initialiser need not be an input too.
    source.proto.set_ir_version(std::max<int64_t>(source.proto.ir_version(), 4));
    return output;
  } catch (const Error&) {
    RethrowAt(source.path + ": cannot make a new head", std::current_exception());
  }
}

void ExpectClasses(const OnnxModel& model, const std::string& output, int64_t classes) {
  const Shape shape = model.Get(output).shape();
  if (std::ranges::none_of(
          shape, [&](int64_t size) { return Compatible(size, classes) && size != kBatch; })) {
    Fail("{}: cannot make a new head: the nodes after the last layer fix the output '{}' at {}",
         model.source().path, output, ToString(shape));
  }
}

OnnxModel ImportModelWithNewHead(OnnxSource source, const NewHead& head,
                                 const OnnxImportOptions& options) {
  const DefaultFloatMode float_mode;
  // First, while the file is still as its exporter wrote it.
  RecoverTraining(source, options);
  const std::string output = AddNewHead(source, head);
  OnnxModel model = ImportModel(std::move(source), options);
  ExpectClasses(model, output, head.classes);
  return model;
}

OnnxModel ImportOnnxWithNewHead(
    const std::string& path, const NewHead& head,
    OnnxImportOptions options) {  // NOLINT(performance-unnecessary-value-param)
  return ImportModelWithNewHead(ReadModel(path, options.weights_stay_in_file), head, options);
}

}  // namespace gr
