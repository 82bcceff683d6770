#pragma once

#include <string>

#include "graphrun/runtime/data/data_options.h"

namespace gr::cli {

// Prints a summary of a file of arrays, a table, an image, or a folder of data.
void InspectData(const std::string& path, const DataOptions& options);

}  // namespace gr::cli
