#pragma once

#include <string>

namespace gr::cli {

// Prints a summary of a file of arrays, or of a folder of data.
void InspectData(const std::string& path);

}  // namespace gr::cli
