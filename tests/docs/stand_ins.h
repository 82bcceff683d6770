// Small files under the names that the manual uses for large ones. README.md lists them.
#pragma once

#include <string>

#include "tests/support/files.h"

namespace gr::testing {

void MakeStandIns(const TempDir& folder);

// A block's text, with paths outside the folder led to their stand-ins.
std::string WithStandIns(const std::string& text, const TempDir& folder);

}  // namespace gr::testing
