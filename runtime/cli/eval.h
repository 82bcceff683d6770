// The flags that only `graphrun eval` takes.
#pragma once

#include "graphrun/runtime/cli/drift.h"

namespace gr::cli {

struct EvalFlags {
  DriftFlags drift;
};

}  // namespace gr::cli
