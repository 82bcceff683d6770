#include "graphrun/train/load_model.h"

#include <filesystem>
#include <set>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/onnx/training.h"
#include "graphrun/ops/precision.h"
#include "graphrun/runtime/failures.h"
#include "graphrun/train/add_training.h"
#include "graphrun/train/checkpoint/folder_files.h"
#include "graphrun/train/checkpoint/recipe.h"
#include "graphrun/train/checkpoint/saved_weights.h"
#include "graphrun/train/model_data.h"

namespace gr {
namespace {

LoadedModel ImportFile(const std::string& path, const ModelOptions& options, int version) {
  const OnnxImportOptions how = {.frozen = options.freeze,
                                 .trained = options.unfreeze,
                                 .feeds = options.feeds,
                                 .as_exported = options.as_exported,
                                 .version = version,
                                 .local_batch_norm = options.local_batch_norm,
                                 .weights_stay_in_file = options.weights_stay_in_file};
  const NewHead head = {options.new_head, options.head, options.seed};
  const LoraOptions lora = {options.lora, options.lora_on, options.seed, head};
  const OnnxModel onnx = options.lora != 0      ? ImportOnnxWithLora(path, lora, how)
                         : options.new_head > 0 ? ImportOnnxWithNewHead(path, head, how)
                                                : ImportOnnx(path, how);
  if (!options.loss.empty()) onnx.ExpectFreeBatch();
  return {onnx.graph(), onnx, version};
}

LoadedModel ReadGraphFile(const std::string& path, const ModelOptions& options) {
  if (const std::string ending = Extension(path); ending != ".pb" && ending != ".pbtxt") {
    Fail(
        "{}: expected a graph file that ends in .pb or .pbtxt, or an .onnx file; export a model of "
        "PyTorch or Keras to ONNX",
        path);
  }
  const char* for_onnx = options.new_head > 0        ? "--new-head"
                         : options.lora != 0         ? "--lora"
                         : !options.freeze.empty()   ? "--freeze"
                         : !options.unfreeze.empty() ? "--unfreeze"
                         : options.as_exported       ? "--as-exported"
                         : options.local_batch_norm  ? "--local-batch-norm"
                                                     : nullptr;
  if (for_onnx != nullptr) Fail("{} needs an .onnx file, not {}", for_onnx, path);
  return {Load(path)};
}

LoadedModel Completed(LoadedModel model, const std::string& path, const ModelOptions& options) {
  std::string& recipe = model.graph.defaults().input_recipe;
  recipe = FindInputRecipe(recipe, {.graph_file = path, .has_new_head = options.new_head > 0});
  try {
    AddLossAndOptimizer(model.graph, options);
  } catch (const Error&) {
    RethrowAt(path, std::current_exception());
  }
  if (options.precision == "bf16") model.graph = WithBfloat16Products(model.graph);
  return model;
}

// What the options' files hold of the graph that wrote them. Whatever is wrong with the files is
// for those to report who read them next.
class StoredGraph {
 public:
  explicit StoredGraph(const ModelOptions& options) {
    try {
      if (IsFolder(options.resume)) {
        const auto newest = NewestCheckpoint(options.resume, [](int64_t, const std::string&) {});
        if (newest) outline_ = newest->checkpoint.graph;
      } else if (std::filesystem::exists(options.resume)) {
        outline_ = ReadCheckpoint(options.resume).graph;
      }
      if (resumes() || options.weights.empty()) return;
      for (const auto& [name, value] : ReadSavedWeights(options.weights).weights)
        variables_.insert(name);
    } catch (const std::exception&) {
      variables_.clear();
    }
  }

  bool resumes() const { return !outline_.empty(); }
  bool empty() const { return !resumes() && variables_.empty(); }

  bool Fits(const LoadedModel& model) const {
    if (resumes()) return GraphDifferences(outline_, model.graph.def()).empty();
    std::set<std::string> names;
    for (const Value& variable : model.graph.Variables()) {
      if (OptionsOf(variable.node()).use != VariableUse::kInternal) names.insert(variable.name());
    }
    return names == variables_;
  }

 private:
  Recipe outline_;
  std::set<std::string> variables_;
};

// The model, or why it cannot be had.
struct Attempt {
  Attempt(const std::string& path, const ModelOptions& options, int version) {
    try {
      model = Completed(ImportFile(path, options, version), path, options);
    } catch (const InputError&) {
      error = std::current_exception();
    }
  }

  LoadedModel Take() const {
    if (!model) std::rethrow_exception(error);
    return *model;
  }

  std::optional<LoadedModel> model;
  std::exception_ptr error;
};

}  // namespace

LoadedModel LoadModel(const std::string& path, const ModelOptions& options) {
  if (options.lora == 0 && !options.lora_on.empty()) Fail("--lora-on needs --lora");
  if (!options.precision.empty() && options.precision != "float32" && options.precision != "bf16") {
    Fail("the precision must be float32 or bf16, not '{}'", options.precision);
  }
  if (Extension(path) != ".onnx") return Completed(ReadGraphFile(path, options), path, options);
  const Attempt newest(path, options, kOnnxImportVersion);
  ModelOptions quiet = options;
  quiet.on_warning = nullptr;
  std::optional<Attempt> first;
  const std::string version = OnChief(options.communicator, [&] {
    const StoredGraph stored(options);
    if (stored.empty() || (newest.model && stored.Fits(*newest.model))) return "";
    first.emplace(path, quiet, 1);
    if (!first->model || !stored.Fits(*first->model)) return "";
    // That version could train the wrong tensors, so it only finishes what it has begun.
    if (options.to_train && !stored.resumes()) {
      newest.Take();
      Fail(
          "{0}: an earlier graphrun saved these weights, for other variables of the model; run "
          "'graphrun convert {1} NEW.onnx --weights {0}', and train NEW.onnx",
          options.weights, path);
    }
    return "1";
  });
  if (version.empty()) return newest.Take();
  return first ? first->Take() : Attempt(path, quiet, 1).Take();
}

}  // namespace gr
