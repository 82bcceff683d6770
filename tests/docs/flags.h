// Holds what a page says about the command line against `graphrun --help`.
#pragma once

#include "tests/docs/page.h"

namespace gr::testing {

// Commands and flags that graphrun lacks, in the prose and in the blocks that are skipped.
Problems UnknownFlags(const Page& page);

// Commands and flags that graphrun has, and that the prose does not name.
Problems MissingFlags(const Page& page);

}  // namespace gr::testing
