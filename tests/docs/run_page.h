// Does what a reader of a page would do.
#pragma once

#include "tests/docs/page.h"

namespace gr::testing {

// Runs, loads or compares each block that is not skipped, in a scratch folder.
Problems RunPage(const Page& page);

}  // namespace gr::testing
