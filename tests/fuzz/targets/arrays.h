// What the targets for files of arrays share.
#pragma once

#include <string>

namespace gr::fuzz {

// Opens a source of data with its arrays in memory, and again with them in their file. Both ways
// must give the same rows.
void ReadBothWays(const std::string& source);

}  // namespace gr::fuzz
