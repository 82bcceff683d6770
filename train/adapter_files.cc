#include "graphrun/train/adapter_files.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/onnx/model_file.h"
#include "graphrun/train/model_files.h"

namespace gr {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
// Another program's adapter may have a scale, or other kinds of term.
constexpr const char* kAdapterKey = "graphrun.adapter";

std::string LayerOf(const std::string& parameter) {
  return parameter.substr(0, parameter.rfind('.'));
}

// The layers that train beside the adapters, which peft replaces whole.
std::set<std::string> WholeLayers(const OnnxModel& model) {
  std::set<std::string> adapters;
  for (const Adapter& adapter : model.source().adapters)
    adapters.insert({adapter.a(), adapter.b()});
  std::set<std::string> layers;
  for (const OnnxInitializer& entry : model.initializers()) {
    const bool changes = entry.kind == OnnxInitializer::Kind::kTrainable ||
                         entry.kind == OnnxInitializer::Kind::kStatistic;
    if (changes && !adapters.contains(entry.name)) layers.insert(LayerOf(entry.name));
  }
  return layers;
}

}  // namespace

bool IsAdapterFile(const std::string& path) {
  return std::filesystem::path(path).filename() == "adapter_model.safetensors";
}

void CheckAdapterFile(const std::optional<OnnxModel>& model, const std::string& path) {
  if (!IsAdapterFile(path) || !model || model->source().adapters.empty()) return;
  const auto refuse = [&](const std::string& name, std::string_view cause) {
    Fail("{}: peft could not place '{}', as {}; save the merged model to an .onnx file", path, name,
         cause);
  };
  constexpr std::string_view kUnnamed = "the ONNX file does not name its layer";
  const std::set<std::string> whole = WholeLayers(*model);
  for (const Adapter& adapter : model->source().adapters) {
    if (!adapter.is_named) refuse(adapter.matrix, kUnnamed);
    if (whole.contains(adapter.layer))
      refuse(adapter.matrix, "its layer also trains without the adapter");
  }
  for (const OnnxInitializer& entry : model->initializers()) {
    if (whole.contains(entry.name)) refuse(entry.name, kUnnamed);
  }
}

void WriteAdapter(const OnnxModel& model, const TensorMap& weights, Metadata metadata,
                  const std::string& path) {
  CheckAdapterFile(model, path);
  const std::set<std::string> whole = WholeLayers(model);
  std::set<std::string> adapted;
  for (const Adapter& adapter : model.source().adapters) adapted.insert(adapter.layer);
  TensorMap saved;
  for (const OnnxInitializer& entry : model.initializers()) {
    const std::string layer = LayerOf(entry.name);
    const bool is_adapter = (layer.ends_with(".lora_A") || layer.ends_with(".lora_B")) &&
                            adapted.contains(LayerOf(layer));
    if (!entry.variable || !(is_adapter || whole.contains(layer))) continue;
    const auto found = weights.find(entry.variable.name());
    if (found == weights.end()) Fail("the weights lack the variable '{}'", entry.variable.name());
    saved[std::string(kPeftPrefix) + entry.name] = found->second;
  }
  const int64_t rank = model.Get(model.source().adapters[0].a()).shape()[0];
  const nlohmann::json config = {
      {"peft_type", "LORA"},
      {"r", rank},
      {"lora_alpha", rank},
      {"target_modules", adapted},
      {"modules_to_save", whole.empty() ? nlohmann::json() : nlohmann::json(whole)}};
  const std::string text =
      config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  metadata[kAdapterKey] = "1";
  WriteSafetensors(saved, metadata, path);
  ReplaceFile(std::filesystem::path(path).replace_filename("adapter_config.json"), {text});
}

TensorMap WithAdapter(TensorMap weights, const std::string& path) {
  Metadata metadata;
  TensorMap saved = ReadSafetensors(path, metadata);
  if (!metadata.contains(kAdapterKey)) {
    if (saved.empty() || !saved.begin()->first.starts_with(kPeftPrefix)) return saved;
    Fail("{}: another program wrote this adapter; merge it into its model there, and export that",
         path);
  }
  for (const auto& [name, value] : weights) {
    if (!name.ends_with(".lora_A.weight") || saved.contains(std::string(kPeftPrefix) + name))
      continue;
    Fail("{}: it has no '{}'; give the --lora and --lora-on that it was trained with", path, name);
  }
  for (const auto& [key, value] : saved) {
    const auto found = weights.find(key.substr(std::min(key.size(), kPeftPrefix.size())));
    if (found == weights.end()) {
      Fail(
          "{}: the model has no place for '{}'; give the --lora, --lora-on and --new-head that it "
          "was trained with",
          path, key);
    }
    found->second = value;
  }
  return weights;
}

}  // namespace gr
