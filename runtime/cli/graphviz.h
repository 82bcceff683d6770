#pragma once

#include <string>

namespace gr::cli {

// Runs Graphviz's `dot`, which must be on the PATH.
std::string RenderSvg(const std::string& dot);

}  // namespace gr::cli
