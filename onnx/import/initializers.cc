#include "graphrun/onnx/import/initializers.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "graphrun/onnx/model_edits.h"

namespace gr::onnx_import {
namespace {

// Each looks through the updates of all those before it, for its own statistics.
constexpr int kMostBatchNorms = 10'000;

// Whether the pattern matches the name, or a part of it that ends before a '.' or '/'.
bool Picks(std::string_view pattern, std::string_view name) {
  // Entry i: whether the pattern so far matches the first i characters.
  std::vector<bool> matches(name.size() + 1);
  matches[0] = true;
  for (const char wanted : pattern) {
    std::vector<bool> next(matches.size());
    for (size_t i = 0; i < next.size(); ++i) {
      next[i] = wanted == '*' ? matches[i] || (i > 0 && next[i - 1])
                              : i > 0 && matches[i - 1] && (wanted == '?' || wanted == name[i - 1]);
    }
    matches = next;
  }
  const auto parts = [](char letter) { return letter == '.' || letter == '/'; };
  for (size_t i = 1; i < name.size(); ++i) {
    if (matches[i] && (parts(name[i]) || parts(name[i - 1]))) return true;
  }
  return matches.back();
}

bool TakesParameters(std::string_view op, int input) {
  if (op == "MatMul" || op == "Gemm" || op == "Einsum") return true;
  if (op == "LSTM" || op == "GRU" || op == "RNN") return input >= 1 && input <= 3;
  return input > 0 &&
         (op == "Conv" || op == "ConvTranspose" || op == "PRelu" || op == "BatchNormalization" ||
          op == "LayerNormalization" || op == "GroupNormalization" || op == "RMSNormalization");
}

}  // namespace

// A parameter also goes by the name that it had in the source.
Names Picked(const onnx_proto::GraphProto& graph, const TrainingRecord& record,
             const std::vector<std::string>& patterns) {
  std::vector<std::string> names;
  for (const auto& tensor : graph.initializer()) names.push_back(tensor.name());
  Names picked;
  for (const std::string& pattern : patterns) {
    bool any = false;
    for (const std::string& name : names) {
      const auto parameter = record.parameters.find(name);
      const bool by_source =
          parameter != record.parameters.end() && Picks(pattern, parameter->second);
      if (!by_source && !Picks(pattern, name)) continue;
      picked.insert(name);
      any = true;
    }
    if (!any) {
      Fail("the pattern '{}' picks none of the model's initialisers{}", pattern,
           Suggestion(pattern, names));
    }
  }
  return picked;
}

InitializerSorter::InitializerSorter(const OnnxSource& source, const Program& program,
                                     const OnnxImportOptions& options, bool frees_batch)
    : program_(program),
      record_(source.training.value_or(TrainingRecord())),
      frees_batch_(frees_batch),
      frozen_(Picked(source.proto.graph(), record_, options.frozen)),
      trained_(Picked(source.proto.graph(), record_, options.trained)) {
  // Whoever unfreezes a layer means its parameters.
  std::erase_if(trained_, [&](const std::string& name) {
    return (record_.buffers.contains(name) || record_.literals.contains(name)) &&
           std::ranges::count(options.trained, name) == 0;
  });
  for (const auto* names : {&record_.frozen, &record_.buffers, &record_.literals}) {
    frozen_.insert(names->begin(), names->end());
  }
  trained_.insert(source.fresh.begin(), source.fresh.end());
  for (const std::string& name : trained_) frozen_.erase(name);
  FindStatistics();
  FindParameters();
}

void InitializerSorter::FindStatistics() {
  // What each value that only renames another stands for.
  std::unordered_map<std::string_view, std::string_view> originals;
  const auto original = [&](std::string_view name) {
    const auto found = originals.find(name);
    return found == originals.end() ? name : found->second;
  };
  const auto pair = [&](std::string_view name, std::string_view partner) {
    std::string_view& known = partners_.emplace(name, partner).first->second;
    if (known != partner) known = name;
  };
  int norms = 0;
  for (const auto& [node, opset, op, bodies] : program_.steps) {
    if (op->name == "Identity") originals[node.output(0)] = original(node.input(0));
    if (op->name != "BatchNormalization") continue;
    if (++norms > kMostBatchNorms) Fail("the model has more than {} batch norms", kMostBatchNorms);
    const std::string_view mean = original(node.input(3));
    const std::string_view variance = original(node.input(4));
    pair(mean, variance);
    pair(variance, mean);
  }
}

void InitializerSorter::FindParameters() {
  std::deque<const Step*> backwards;
  ForEachStep(program_.steps, [&](const Step& step) { backwards.push_front(&step); });
  for (const Step* step : backwards) {
    const bool passes_on = (step->op->moves == 1 || step->op->name == "Identity") &&
                           step->op->name != "Expand" && parameters_.contains(step->node.output(0));
    for (int i = 0; i < step->node.input_size(); ++i) {
      if ((passes_on && i == 0) || TakesParameters(step->op->name, i)) {
        parameters_.insert(step->node.input(i));
      }
    }
  }
}

bool InitializerSorter::LooksConstant(const std::string& name, const Tensor& value) const {
  if (value.shape().empty()) return true;
  if (parameters_.contains(name)) return false;
  // A mask hides places behind infinity or the lowest float, and is made of two values.
  constexpr double kHuge = 1e30;
  constexpr double kLowestFloat16 = -65504;
  constexpr size_t kValuesOfAMask = 2;
  std::set<double> distinct;
  const bool is_mask = VisitDType(value.dtype(), [&]<typename T>(T) {
    return std::ranges::any_of(value.values<T>(), [&](double element) {
      if (std::abs(element) >= kHuge || element == kLowestFloat16) return true;
      if (distinct.size() <= kValuesOfAMask && !std::isnan(element)) distinct.insert(element);
      return false;
    });
  });
  return is_mask || (IsMadeUpName(name) && distinct.size() <= kValuesOfAMask);
}

OnnxInitializer::Kind InitializerSorter::KindOf(const std::string& name,
                                                const Tensor& value) const {
  using Kind = OnnxInitializer::Kind;
  if (!IsFloat(value.dtype()) || value.elements() == 0 || program_.deciding.contains(name)) {
    return Kind::kConstant;
  }
  if (const auto found = partners_.find(name); found != partners_.end()) {
    const std::string partner(found->second);
    const bool is_pair = partner != name && partners_.at(partner) == name;
    const bool is_frozen = frozen_.contains(name) || frozen_.contains(partner);
    return is_pair && !is_frozen ? Kind::kStatistic : Kind::kFrozen;
  }
  if (trained_.contains(name)) return Kind::kTrainable;
  // Only a constant can be seen to repeat itself for each row. Otherwise what does not train is a
  // variable whenever it looks like one, as stored weights may hold it.
  if (frees_batch_ && record_.literals.contains(name)) return Kind::kConstant;
  const bool is_parameter = record_.parameters.contains(name) || record_.frozen.contains(name);
  if (!is_parameter && LooksConstant(name, value)) return Kind::kConstant;
  return frozen_.contains(name) ? Kind::kFrozen : Kind::kTrainable;
}

}  // namespace gr::onnx_import
