#include "graphrun/train/add_training.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "graphrun/base/messages.h"
#include "graphrun/base/text.h"
#include "graphrun/nn/optimizers.h"
#include "graphrun/onnx/training.h"

namespace gr {
namespace {

// The first of the flags that is given, or "".
std::string FirstGiven(std::initializer_list<std::pair<const char*, bool>> flags) {
  for (const auto& [flag, given] : flags) {
    if (given) return flag;
  }
  return "";
}

std::string OptimizerFlag(const ModelOptions& options) {
  return FirstGiven({{"--optimizer", !options.optimizer.empty()},
                     {"--momentum", options.momentum.has_value()},
                     {"--nesterov", options.nesterov},
                     {"--lazy-embeddings", options.lazy_embeddings},
                     {"--weight-decay", options.weight_decay.has_value()},
                     {"--clip-norm", options.clip_norm.has_value()},
                     {"--clip-value", options.clip_value.has_value()},
                     {"--schedule", !options.schedule.empty()},
                     {"--warmup", !options.warmup.empty()},
                     {"--freeze", !options.freeze.empty()}});
}

struct Length {
  int64_t count;
  nn::Unit unit;
};

// Such as "500", "500steps" or "1epoch".
Length ParseLength(const std::string& flag, std::string_view text) {
  int64_t count = 0;
  const char* end = text.data() + text.size();
  const std::string_view unit(std::from_chars(text.data(), end, count).ptr, end);
  const bool epochs = unit == "epoch" || unit == "epochs";
  if (count < 1 || !(epochs || unit.empty() || unit == "step" || unit == "steps")) {
    Fail("{}: expected a length such as 500steps or 10epochs, got '{}'", flag, text);
  }
  return {count, epochs ? nn::Unit::kEpochs : nn::Unit::kSteps};
}

// The length is never taken from --steps or --epochs: a resumed run may be given a later end, and
// must still follow the same recipe.
nn::Schedule ParseSchedule(const std::string& text) {
  if (text.empty() || text == "constant") return {};
  const std::vector<std::string> parts = SplitList(text, ':');
  if (parts[0] == "cosine" && parts.size() == 2) {
    const Length length = ParseLength("--schedule", parts[1]);
    return nn::CosineDecay(length.count, length.unit);
  }
  if (parts[0] == "step" && parts.size() == 3) {
    const Length every = ParseLength("--schedule", parts[1]);
    double factor = -1;
    const char* end = parts[2].data() + parts[2].size();
    if (std::from_chars(parts[2].data(), end, factor).ptr != end || !std::isfinite(factor) ||
        factor < 0) {
      Fail("--schedule: expected a number of at least 0, got '{}'", parts[2]);
    }
    return nn::StepDecay(factor, every.count, every.unit);
  }
  Fail(
      "--schedule: expected cosine:LENGTH or step:LENGTH:FACTOR, such as cosine:10epochs, got '{}'",
      text);
}

nn::Optimizer MakeOptimizer(const ModelOptions& options) {
  nn::Schedule schedule = ParseSchedule(options.schedule);
  if (!options.warmup.empty()) {
    const Length length = ParseLength("--warmup", options.warmup);
    schedule = nn::WarmUp(length.count, length.unit, schedule);
  }
  // A graph's own rate must be positive; the session then replaces it by a --lr of 0.
  const double given = options.rate.value_or(0);
  const auto rate = [&](const auto& defaults) { return given > 0 ? given : defaults.rate; };

  if (options.optimizer == "sgd") {
    if (options.lazy_embeddings) Fail("--lazy-embeddings needs --optimizer adam or adamw");
    return nn::Sgd({.rate = rate(nn::SgdOptions()),
                    .momentum = options.momentum.value_or(0),
                    .nesterov = options.nesterov,
                    .weight_decay = options.weight_decay.value_or(0),
                    .schedule = schedule});
  }
  if (options.momentum || options.nesterov) {
    Fail("{} needs --optimizer sgd", options.momentum ? "--momentum" : "--nesterov");
  }
  if (options.optimizer == "adamw") {
    return nn::AdamW(
        {.rate = rate(nn::AdamWOptions()),
         .weight_decay = options.weight_decay.value_or(nn::AdamWOptions().weight_decay),
         .schedule = schedule,
         .lazy = options.lazy_embeddings});
  }
  if (!options.optimizer.empty() && options.optimizer != "adam") {
    Fail("--optimizer: expected sgd, adam or adamw, got '{}'", options.optimizer);
  }
  if (options.weight_decay) Fail("--weight-decay needs --optimizer adamw or sgd");
  return nn::Adam({.rate = rate(nn::AdamOptions()),
                   .form = nn::AdamForm::kTorch,
                   .schedule = schedule,
                   .lazy = options.lazy_embeddings});
}

std::optional<WeightedMean> OwnLoss(const Graph& graph) {
  for (const MetricDef& metric : graph.def().metrics) {
    if (metric.name != "loss" || !metric.weight) continue;
    return WeightedMean{{graph, metric.sum}, {graph, *metric.weight}};
  }
  return std::nullopt;
}

void WarnOfOutput(const GraphDef& graph, const ModelOptions& options) {
  if (options.head.empty() && graph.outputs.size() > 1) {
    options.on_warning(
        fmt::format("of {} outputs the loss takes the first, '{}'; --head picks another",
                    graph.outputs.size(), graph.outputs[0].name));
  }
  const auto output = options.head.empty()
                          ? graph.outputs.begin()
                          : std::ranges::find(graph.outputs, options.head, &OutputDef::name);
  const Node* last = &graph.producer(output->value);
  while (last->Is("Identity") || last->Is("Transpose")) last = &graph.producer(last->inputs[0]);
  if (options.loss == "cross-entropy" && last->Is("Sigmoid")) {
    options.on_warning("cross-entropy takes logits, but the model ends in Sigmoid");
  }
}

WeightedMean AddNamedLoss(const Graph& graph, const ModelOptions& options) {
  if (OwnLoss(graph) || HasOptimizer(graph)) Fail("--loss: the graph has a loss of its own");
  if (options.loss != "mse" && options.loss != "cross-entropy") {
    Fail("--loss: expected cross-entropy or mse, got '{}'", options.loss);
  }
  WeightedMean loss =
      options.loss == "mse"
          ? AddSquaredErrorLoss(graph, options.head)
          : AddCrossEntropyLoss(graph, {options.head, options.class_axis, options.ignore_label});
  if (options.on_warning) WarnOfOutput(graph.def(), options);
  return loss;
}

}  // namespace

bool HasOptimizer(const Graph& graph) {
  return std::ranges::any_of(graph.def().updates,
                             [&](int n) { return graph.def().nodes[n].role == Role::kUpdate; });
}

void AddLossAndOptimizer(const Graph& graph, const ModelOptions& options) {
  if (options.loss != "cross-entropy" && (options.class_axis || options.ignore_label)) {
    Fail("{} needs --loss cross-entropy", options.class_axis ? "--class-axis" : "--ignore-label");
  }
  if (!options.head.empty() && options.loss.empty() && options.new_head == 0) {
    Fail("--head needs --loss or --new-head");
  }
  const std::optional<WeightedMean> loss =
      options.loss.empty() ? OwnLoss(graph) : AddNamedLoss(graph, options);

  const std::string flag = OptimizerFlag(options);
  if (flag.empty() && !(options.to_train && !options.loss.empty())) return;
  if (HasOptimizer(graph)) Fail("{}: the graph has an optimizer of its own", flag);
  if (!loss) Fail("{}: the model has no loss; choose the loss cross-entropy or mse", flag);
  if (nn::TrainableVariables(graph).empty()) {
    Fail("there is nothing to train: {}",
         options.freeze.empty() ? "the model has no weights" : "--freeze takes all the weights");
  }
  MakeOptimizer(options).Minimize(*loss, {.clip_value = options.clip_value.value_or(0),
                                          .clip_norm = options.clip_norm.value_or(0)});
}

}  // namespace gr
