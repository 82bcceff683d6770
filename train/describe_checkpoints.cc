// Summaries of checkpoints and run folders.
#include <algorithm>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/data/input_recipe.h"
#include "graphrun/train/checkpoint/folder_files.h"
#include "graphrun/train/checkpoint/folder_lock.h"
#include "graphrun/train/progress.h"

namespace gr {
namespace {

using Lines = std::vector<std::string>;

std::string Position(const Checkpoint& checkpoint) {
  const auto& [variables, step, epoch, other_calls] = checkpoint.state;
  const int64_t into = checkpoint.loop.step_in_epoch;
  return into == 0 ? fmt::format("step {}, after epoch {}", step, epoch)
                   : fmt::format("step {}, batch {} of epoch {}", step, into, epoch + 1);
}

void AddRecipe(const Checkpoint& checkpoint, Lines& lines) {
  lines.emplace_back("recipe");
  lines.push_back(fmt::format("  number of towers: {}", checkpoint.towers));
  for (const Recipe* recipe : {&checkpoint.settings, &checkpoint.loop.recipe}) {
    for (const auto& [name, value] : *recipe) lines.push_back(fmt::format("  {}: {}", name, value));
  }
  if (!checkpoint.input_recipe.empty()) lines.emplace_back("input recipe");
  for (const std::string& line : AlignColumns(DescribeInputRecipe(checkpoint.input_recipe))) {
    lines.push_back("  " + line);
  }
}

std::string ScoresText(const LoopState& loop) {
  std::string text;
  if (!loop.train.empty()) text += "  train: " + ToString(loop.train);
  if (!loop.eval.empty()) text += "  eval: " + ToString(loop.eval);
  return text;
}

Lines DescribeFile(const Checkpoint& checkpoint) {
  Lines lines = {"checkpoint at " + Position(checkpoint) + ScoresText(checkpoint.loop)};
  AddRecipe(checkpoint, lines);
  size_t bytes = 0;
  size_t width = 0;
  for (const auto& [name, value] : checkpoint.variables) {
    bytes += value.type.bytes();
    width = std::max(width, std::min<size_t>(name.size(), 60));
  }
  lines.push_back(fmt::format("variables ({})", HumanBytes(static_cast<double>(bytes))));
  for (const auto& [name, value] : checkpoint.variables) {
    lines.push_back(fmt::format("  {:{}}  {}{}", name, std::max<size_t>(width, 1),
                                ToString(value.type),
                                checkpoint.model.contains(name) ? "" : "  internal"));
  }
  return lines;
}

std::string_view Spelled(RunStatus status) {
  if (status == RunStatus::kRunning) return " of a job that is running";
  if (status == RunStatus::kCutOff) return " of a job that failed or was killed";
  return "";
}

Lines DescribeFolder(const std::string& folder) {
  Lines lines = {fmt::format("run folder{}", Spelled(StatusOf(folder)))};
  const std::vector<int64_t> steps = CheckpointSteps(folder);
  lines.emplace_back(steps.empty() ? "no checkpoints" : "checkpoints");
  Lines recipe;
  for (const int64_t step : steps) {
    try {
      const Checkpoint checkpoint = ReadCheckpointAt(folder, step);
      lines.push_back(fmt::format("  {}  {}{}", CheckpointPath(folder, step), Position(checkpoint),
                                  ScoresText(checkpoint.loop)));
      recipe.clear();
      AddRecipe(checkpoint, recipe);
    } catch (const InputError& error) {
      lines.push_back(fmt::format("  {}", error.what()));
    }
  }
  lines.insert(lines.end(), recipe.begin(), recipe.end());
  return lines;
}

// Names come from the file, and must not steer a terminal.
std::string AsText(Lines lines) {
  for (std::string& line : lines) line = Printable(line);
  return Join(lines, "\n");
}

}  // namespace

std::optional<std::string> DescribeCheckpoints(const std::string& path) {
  if (IsRunFolder(path)) return AsText(DescribeFolder(path));
  if (IsFolder(path) || Extension(path) != ".safetensors") return std::nullopt;
  if (!IsCheckpointFile(path)) return std::nullopt;
  return AsText(DescribeFile(ReadCheckpoint(path)));
}

}  // namespace gr
