// The command line's use of a run folder.
#pragma once

#include <functional>
#include <optional>

#include "graphrun/cli/options.h"
#include "graphrun/train/checkpoint/run_folder.h"

namespace gr::cli {

// That of the chief's --run-dir, if any. `options` gets the checkpoint's number of towers, unless
// it has one, and the chief's --checkpoint-every.
std::optional<RunFolder> OpenRunDir(Options& options);

// Writes what --save asks for: the best weights if they are kept, else the last.
void SaveResult(const Options& options, Session& session, const std::optional<RunFolder>& folder,
                const std::optional<OnnxModel>& imported);

// Prints the evaluation of each checkpoint in `folder`, until its run has ended. The data is opened
// once the first has told the input recipe.
void FollowRunDir(const Options& options, const std::string& folder, Session& session,
                  const std::function<Dataset()>& open);

}  // namespace gr::cli
