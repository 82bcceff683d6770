#include "graphrun/train/adapter_files.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "graphrun/base/checksum.h"
#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/graph/tensor_bytes.h"
#include "graphrun/onnx/model_edits.h"
#include "graphrun/onnx/model_file.h"
#include "graphrun/ops/initial_value.h"

namespace gr {
namespace {

constexpr const char* kPeftPrefix = "base_model.model.";
// Another program's adapter may have a scale, or other kinds of term.
constexpr const char* kAdapterKey = "graphrun.adapter";
// peft wants it of a batch norm, and ONNX has none.
constexpr const char* kBatchCounter = ".num_batches_tracked";

std::string LayerOf(const std::string& parameter) {
  return parameter.substr(0, parameter.rfind('.'));
}

bool IsAdapterName(const std::string& name) {
  return name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight");
}

Tensor WeightOf(const OnnxInitializer& entry, const TensorsOnDemand& weights) {
  const auto found = weights.find(entry.variable.name());
  if (found == weights.end()) Fail("the weights lack the variable '{}'", entry.variable.name());
  return found->second.get();
}

bool IsInitialValue(const Tensor& value, const Node& variable) {
  const std::string& digest = variable.attrs.GetString("values_forgotten");
  return digest.empty() ? value == InitialValue(variable, 0, -1) : Digest(BytesOf(value)) == digest;
}

// The layers that train beside the adapters, or are no longer the file's. peft replaces them whole.
std::set<std::string> WholeLayers(const OnnxModel& model, const TensorsOnDemand& weights) {
  std::set<std::string> layers;
  for (const OnnxInitializer& entry : model.initializers()) {
    if (!entry.variable || IsAdapterName(entry.name)) continue;
    if (entry.kind != OnnxInitializer::Kind::kFrozen ||
        !IsInitialValue(WeightOf(entry, weights), entry.variable.node())) {
      layers.insert(LayerOf(entry.name));
    }
  }
  return layers;
}

// peft would match a list of names by their ends.
std::string PatternOfLayers(const std::vector<Adapter>& adapters) {
  std::string pattern;
  for (const Adapter& adapter : adapters) {
    if (!pattern.empty()) pattern += '|';
    for (const char letter : adapter.layer) {
      if (std::string_view(R"(\.^$*+?()[]{}|)").find(letter) != std::string_view::npos)
        pattern += '\\';
      pattern += letter;
    }
  }
  return pattern;
}

}  // namespace

bool SavesAsAdapter(const std::optional<OnnxModel>& model, const std::string& path) {
  return model && !model->source().adapters.empty() &&
         std::filesystem::path(path).filename() == "adapter_model.safetensors";
}

void ExpectPeftToPlace(const OnnxModel& model, const TensorsOnDemand& weights,
                       const std::string& path) {
  const auto refuse = [&](const std::string& name, std::string_view cause) {
    Fail("{}: peft could not place '{}', as {}; save the merged model to an .onnx file", path, name,
         cause);
  };
  constexpr std::string_view kUnnamed = "the ONNX file does not name its layer";
  for (const Adapter& adapter : model.source().adapters) {
    if (!adapter.is_named) refuse(adapter.matrix, kUnnamed);
  }
  const std::set<std::string> whole = WholeLayers(model, weights);
  const std::map<std::string, int> reads = CountReads(model.source().proto.graph());
  for (const OnnxInitializer& entry : model.initializers()) {
    const std::string own = LayerOf(entry.name);
    if (whole.contains(own)) {
      if (own == entry.name) refuse(entry.name, kUnnamed);
      if (own == "new_head") refuse(entry.name, "the exported module has no such layer");
      if (reads.contains(entry.name) && reads.at(entry.name) > 1)
        refuse(entry.name, "several layers share it");
    }
    for (std::string outer = own; outer != LayerOf(outer);) {
      outer = LayerOf(outer);
      if (whole.contains(outer))
        refuse(outer, "it has changed itself, and holds other layers or adapters");
    }
  }
}

void WriteAdapter(const OnnxModel& model, const TensorsOnDemand& weights, Metadata metadata,
                  const std::string& path) {
  ExpectPeftToPlace(model, weights, path);
  const std::set<std::string> whole = WholeLayers(model, weights);
  TensorMap saved;
  for (const OnnxInitializer& entry : model.initializers()) {
    if (!entry.variable || !(IsAdapterName(entry.name) || whole.contains(LayerOf(entry.name))))
      continue;
    saved[kPeftPrefix + entry.name] = WeightOf(entry, weights);
    if (entry.name.ends_with(".running_mean")) {
      saved[kPeftPrefix + LayerOf(entry.name) + kBatchCounter] = Tensor(kInt64, {});
    }
  }
  const std::vector<Adapter>& adapters = model.source().adapters;
  const int64_t rank = model.Get(adapters[0].a()).shape()[0];
  const nlohmann::json config = {
      {"peft_type", "LORA"},
      {"r", rank},
      {"lora_alpha", rank},
      {"target_modules", PatternOfLayers(adapters)},
      {"modules_to_save", whole.empty() ? nlohmann::json() : nlohmann::json(whole)}};
  const std::string text =
      config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  metadata[kAdapterKey] = "1";
  WriteSafetensors(saved, metadata, path);
  ReplaceFile(std::filesystem::path(path).replace_filename("adapter_config.json"), {text});
}

TensorsOnDemand StartingWeights(const GraphDef& graph) {
  TensorsOnDemand weights;
  for (const Node& node : graph.nodes) {
    if (!node.is_variable() || OptionsOf(node).use == VariableUse::kInternal ||
        OptionsOf(node).sync != VariableSync::kMirrored)
      continue;
    weights[PublicName(node)] = {node.attrs.GetType("type"),
                                 [node] { return InitialValue(node, 0, -1); }};
  }
  return weights;
}

TensorsOnDemand CompletedWeights(const GraphDef& graph, TensorsOnDemand saved,
                                 const std::string& path) {
  if (saved.empty() || std::ranges::none_of(graph.nodes, IsAdapterName, &Node::name)) return saved;
  TensorsOnDemand weights = StartingWeights(graph);
  const std::string& first = saved.begin()->first;
  if (!first.starts_with(kPeftPrefix) || weights.contains(first)) {
    const auto is_adapter = [](const auto& entry) { return IsAdapterName(entry.first); };
    // Weights from before there were adapters leave those at their start.
    if (std::ranges::none_of(saved, is_adapter)) {
      std::ranges::copy_if(weights, std::inserter(saved, saved.end()), is_adapter);
    }
    return saved;
  }

  Metadata metadata;
  SafetensorsOnDemand(path, &metadata);
  if (!metadata.contains(kAdapterKey)) {
    Fail("{}: another program wrote this adapter; merge it into its model there, and export that",
         path);
  }
  for (const auto& [name, value] : weights) {
    if (!IsAdapterName(name) || saved.contains(kPeftPrefix + name)) continue;
    Fail("{}: it has no '{}'; give the --lora and --lora-on that it was trained with", path, name);
  }
  for (const auto& [key, value] : saved) {
    const auto found =
        weights.find(key.substr(std::min(key.size(), std::string_view(kPeftPrefix).size())));
    if (found != weights.end()) {
      found->second = value;
    } else if (!key.ends_with(kBatchCounter)) {
      Fail(
          "{}: the model has no place for '{}'; give the --lora, --lora-on and --new-head that it "
          "was trained with",
          path, key);
    }
  }
  return weights;
}

}  // namespace gr
