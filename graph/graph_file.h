// Graph files: proto/graph.proto, as binary (.pb) or text (.pbtxt).
#pragma once

#include <string>
#include <string_view>

#include "graphrun/graph/builder.h"

#pragma GCC visibility push(default)
namespace gr {

inline constexpr int kGraphFormatVersion = 3;

// The file's ending picks the form. An existing file is replaced whole or not at all.
void Save(const Graph& graph, const std::string& path);
void Save(const GraphDef& graph, const std::string& path);
// Verifies the graph. Errors name the file, and for text the line. For .onnx, see ImportOnnx().
Graph Load(const std::string& path);

std::string ToText(const GraphDef& graph);
std::string ToBinary(const GraphDef& graph);
// `file` is the name to use in messages.
GraphDef FromText(std::string_view text, const std::string& file = "graph");
GraphDef FromBinary(std::string_view bytes, const std::string& file = "graph");

}  // namespace gr
#pragma GCC visibility pop
