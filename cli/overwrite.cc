#include "graphrun/cli/overwrite.h"

#include <filesystem>

#include "graphrun/base/files.h"
#include "graphrun/base/messages.h"
#include "graphrun/train/checkpoint/checkpoint.h"
#include "graphrun/train/model_files.h"

namespace gr::cli {
namespace {

namespace fs = std::filesystem;

struct FlagFile {
  std::string flag;
  std::string path;
};

std::vector<FlagFile> InputsOf(const Options& options) {
  std::vector<FlagFile> inputs;
  const auto add = [&](const char* flag, const std::vector<std::string>& paths) {
    for (const std::string& path : paths) inputs.push_back({flag, path});
  };
  add("the model", FilesOfModel(options.file));
  for (const auto& [flag, path] : {FlagFile{"--weights", options.weights},
                                   {"--run-dir", options.run_dir},
                                   {"--follow", options.eval.follow}}) {
    if (!path.empty()) add(flag.c_str(), FilesOfModel(path));
  }
  for (const std::string& source : options.data) add("--data", FilesOfData(source));
  for (const std::string& source : options.eval_data) add("--eval-data", FilesOfData(source));
  for (const std::string& source : options.feeds) add("--feed", FilesOfData(source));
  for (const std::string& list : options.sources.class_lists) {
    add("--classes", {list, list.substr(list.find('=') + 1)});
  }
  add("--cluster", {options.workers.cluster, options.place_cluster});
  return inputs;
}

// Also of the files that the run has yet to write.
bool BelongsToRun(const std::string& path, const std::string& folder) {
  const fs::path file = Destination(path);
  const std::string name = file.filename();
  const bool is_checkpoint =
      name.starts_with("checkpoint-") && name.ends_with(".safetensors") &&
      name.find_first_not_of("0123456789", name.find('-') + 1) == name.find('.');
  return IsSameFile(file.parent_path(), folder) &&
         (is_checkpoint || name.starts_with(".graphrun-") ||
          name.starts_with("events.out.tfevents."));
}

// Trained weights may replace those that they started from, unless a checkpoint would be lost.
bool UpdatesWeights(const FlagFile& output, const FlagFile& input, const Options& options) {
  if (output.flag != "--save") return false;
  return input.flag == "--weights" && input.path == options.weights &&
         !DescribeCheckpoints(input.path);
}

}  // namespace

void RefuseToOverwrite(const Options& options) {
  if (!options.workers.chief) return;
  const std::vector<FlagFile> outputs = {{"--save", options.save},
                                         {"the output", options.out},
                                         {"--trace", options.observe.trace_file}};
  const std::string& run = options.eval.follow.empty() ? options.run_dir : options.eval.follow;
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    if (output->path.empty()) continue;
    for (auto other = outputs.begin(); other != output; ++other) {
      if (!IsSameFile(output->path, other->path)) continue;
      Fail("{}: {} would replace what {} writes; choose another name", output->path, output->flag,
           other->flag);
    }
    if (IsSameFile(output->path, run) || BelongsToRun(output->path, run)) {
      Fail("{}: {} would replace what belongs to the run folder {}; choose another name",
           output->path, output->flag, run);
    }
    // To list the inputs takes a while for a large model or folder.
    if (std::error_code ignored; !fs::is_regular_file(output->path, ignored)) continue;
    for (const FlagFile& input : InputsOf(options)) {
      if (!IsSameFile(output->path, input.path) || UpdatesWeights(*output, input, options))
        continue;
      Fail("{}: {} would replace {}, which is read for {}; choose another name", output->path,
           output->flag, input.path, input.flag);
    }
  }
}

}  // namespace gr::cli
