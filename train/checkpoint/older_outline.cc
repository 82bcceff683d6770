#include "graphrun/train/checkpoint/older_outline.h"

#include <set>

#include "graphrun/base/messages.h"

namespace gr {
namespace {

const std::set<std::string, std::less<>> kServingOps = {
    "Add",           "AllReduce",  "And",          "BroadcastFromTower",
    "BroadcastLike", "Cast",       "Check",        "CheckWeights",
    "Concat",        "ConcatGrad", "Constant",     "DimSize",
    "Div",           "Equal",      "ExpandDims",   "Gather",
    "GatherGrad",    "Identity",   "Iota",         "KeepOnTower",
    "Less",          "LessEqual",  "Maximum",      "Minimum",
    "Mul",           "Or",         "Reshape",      "ReshapeLike",
    "SizedZeros",    "Slice",      "SliceGrad",    "Squeeze",
    "Sub",           "SumLike",    "SumOverBatch", "TowerCount",
    "TowerIndex",    "Transpose",  "Where"};

// They follow how the elements lie.
const std::set<std::string, std::less<>> kLayoutAttrs = {"axes", "axis",        "batch_axis",
                                                         "rows", "transpose_a", "transpose_b"};

// Of "Op(input, name=value, ...) ...".
std::string OpAndSettings(std::string_view line) {
  std::string text(line.substr(0, line.find('(')));
  line = line.substr(0, line.rfind(')'));
  for (size_t at = std::min(text.size() + 1, line.size()); at < line.size();) {
    const std::string_view part = line.substr(at, line.find(", ", at) - at);
    const size_t equals = part.find('=');
    if (equals != std::string_view::npos && !kLayoutAttrs.contains(part.substr(0, equals))) {
      text += fmt::format(" {}", part);
    }
    at += part.size() + 2;
  }
  return text;
}

}  // namespace

Recipe EssentialsOf(const Recipe& outline) {
  Recipe essentials;
  for (const auto& [name, line] : outline) {
    if (name == kViewLine || name.starts_with("node '$")) continue;
    if (!name.starts_with("node '")) {
      essentials[name] = name.starts_with("list") ? line : "there";
      continue;
    }
    const std::string text = OpAndSettings(line);
    if (!kServingOps.contains(line.substr(0, line.find('(')))) essentials[name] = text;
    // Gradients add zeros and ones of their own.
    if (text.starts_with("Constant value=float") && !text.ends_with(" 0") &&
        !text.ends_with(" 1")) {
      essentials["the " + text] = "there";
    }
  }
  return essentials;
}

}  // namespace gr
