// The first steps of most commands.
#pragma once

#include <string>
#include <vector>

#include "graphrun/cli/options.h"

namespace gr::cli {

// Throws unless `path` has one of the endings and can be written, so that a run fails before it
// has done any work. Does nothing if `path` is empty.
void CheckOutput(const std::string& path, const std::vector<std::string>& endings);

// The chief's `own`, on all workers. Only the chief has files, so the others need not be given the
// flags that name them.
std::string FromChief(const Options& options, const std::string& own);

// Has the weights of --weights, if given.
Session OpenSession(const Graph& graph, const Options& options);

// Such as "2 towers on cpu:0 with 2 threads".
std::string DescribeLayout(const Session& session);

}  // namespace gr::cli
