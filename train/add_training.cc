#include "graphrun/train/add_training.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "graphrun/base/messages.h"
#include "graphrun/base/text.h"
#include "graphrun/nn/lbfgs.h"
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

// Of those that L-BFGS does not take.
std::string FirstOrderFlag(const ModelOptions& options) {
  return FirstGiven({{"--momentum", options.momentum.has_value()},
                     {"--nesterov", options.nesterov},
                     {"--lazy-embeddings", options.lazy_embeddings},
                     {"--weight-decay", options.weight_decay.has_value()},
                     {"--clip-norm", options.clip_norm.has_value()},
                     {"--clip-value", options.clip_value.has_value()},
                     {"--schedule", !options.schedule.empty()},
                     {"--warmup", !options.warmup.empty()}});
}

std::string OptimizerFlag(const ModelOptions& options) {
  const std::string flag = FirstGiven({{"--optimizer", !options.optimizer.empty()},
                                       {"--history", options.history != 0},
                                       {"--freeze", !options.freeze.empty()}});
  return flag.empty() ? FirstOrderFlag(options) : flag;
}

double ParseNonNegative(std::string_view flag, std::string_view text) {
  double number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || !std::isfinite(number) ||
      number < 0) {
    Fail("{}: expected a number of at least 0, got '{}'", flag, text);
  }
  return number;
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
    return nn::StepDecay(ParseNonNegative("--schedule", parts[2]), every.count, every.unit);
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
    Fail("--optimizer: expected sgd, adam, adamw or lbfgs, got '{}'", options.optimizer);
  }
  if (options.weight_decay) Fail("--weight-decay needs --optimizer adamw or sgd");
  return nn::Adam({.rate = rate(nn::AdamOptions()),
                   .form = nn::AdamForm::kTorch,
                   .schedule = schedule,
                   .lazy = options.lazy_embeddings});
}

nn::Lbfgs MakeLbfgs(const ModelOptions& options) {
  if (const std::string flag = FirstOrderFlag(options); !flag.empty())
    Fail("{} does not go with --optimizer lbfgs", flag);
  nn::LbfgsOptions lbfgs;
  if (options.rate > 0) lbfgs.rate = options.rate.value_or(0);
  if (options.history != 0) lbfgs.history = options.history;
  return nn::Lbfgs(lbfgs);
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
  const auto cross_entropy = [&](const Graph& model, const std::string& head) {
    CrossEntropyOptions how = {
        head, options.class_axis, options.ignore_label, {}, options.label_smoothing.value_or(0)};
    if (!options.class_weights.empty()) {
      for (const std::string& text : SplitList(options.class_weights, ','))
        how.class_weights.push_back(ParseNonNegative("--class-weights", text));
    }
    return AddCrossEntropyLoss(model, how);
  };
  const std::map<std::string, std::function<WeightedMean(const Graph&, const std::string&)>>
      losses = {{"cross-entropy", cross_entropy},
                {"mse", AddSquaredErrorLoss},
                {"bce", AddBinaryCrossEntropyLoss},
                {"l1", AddAbsoluteErrorLoss},
                {"huber", AddHuberLoss},
                {"output", AddOutputAsLoss}};
  const auto add = losses.find(options.loss);
  if (add == losses.end())
    Fail("--loss: expected cross-entropy, mse, bce, l1, huber or output, got '{}'", options.loss);
  WeightedMean loss = add->second(graph, options.head);
  if (options.on_warning) WarnOfOutput(graph.def(), options);
  return loss;
}

}  // namespace

bool HasOptimizer(const Graph& graph) {
  return std::ranges::any_of(graph.def().updates,
                             [&](int n) { return graph.def().nodes[n].role == Role::kUpdate; });
}

void AddLossAndOptimizer(const Graph& graph, const ModelOptions& options) {
  const std::string of_classes =
      FirstGiven({{"--class-axis", options.class_axis.has_value()},
                  {"--ignore-label", options.ignore_label.has_value()},
                  {"--class-weights", !options.class_weights.empty()},
                  {"--label-smoothing", options.label_smoothing.has_value()}});
  if (options.loss != "cross-entropy" && !of_classes.empty())
    Fail("{} needs --loss cross-entropy", of_classes);
  if (!options.head.empty() && options.loss.empty() && options.new_head == 0) {
    Fail("--head needs --loss or --new-head");
  }
  const std::optional<WeightedMean> loss =
      options.loss.empty() ? OwnLoss(graph) : AddNamedLoss(graph, options);

  const std::string flag = OptimizerFlag(options);
  if (flag.empty() && !(options.to_train && !options.loss.empty())) return;
  if (HasOptimizer(graph)) Fail("{}: the graph has an optimizer of its own", flag);
  if (!loss) Fail("{}: the model has no loss; choose a loss such as cross-entropy or mse", flag);
  if (nn::TrainableVariables(graph).empty()) {
    Fail("there is nothing to train: {}",
         options.freeze.empty() ? "the model has no weights" : "--freeze takes all the weights");
  }
  if (options.optimizer == "lbfgs") {
    MakeLbfgs(options).Minimize(*loss);
    return;
  }
  if (options.history != 0) Fail("--history needs --optimizer lbfgs");
  MakeOptimizer(options).Minimize(*loss, {.clip_value = options.clip_value.value_or(0),
                                          .clip_norm = options.clip_norm.value_or(0)});
}

}  // namespace gr
