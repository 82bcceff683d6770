// The data that a command works on.
#pragma once

#include <string>
#include <vector>

#include "graphrun/runtime/session.h"

namespace gr::cli {

class Flags;
struct Options;

struct SourceFlags {};

void AddData(Flags& flags, Options& options, const std::string& help);

// Those of --eval-data, or else the test sets that come with --data.
std::vector<std::string> EvalSources(const Options& options);

// Throws if the graph has inputs, and there are no sources.
void ExpectData(const Session& session, const std::vector<std::string>& sources);

}  // namespace gr::cli
