// graphrun eval --drift
#pragma once

#include "graphrun/train/drift.h"
#include "graphrun/train/options/flags.h"

namespace gr::cli {

struct DriftFlags {
  bool wanted = false;
  DriftOptions options;
};

void AddDriftFlags(Flags& flags, DriftFlags& drift);

// Evaluates, and prints a table or a JSON line for each time.
void PrintDrift(Session& session, const Dataset& data, const DriftOptions& options, bool json);

}  // namespace gr::cli
