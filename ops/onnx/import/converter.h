// Turns a program's steps into nodes of a graph, and works out at once what needs none.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graphrun/ops/onnx/import/program.h"

namespace gr::onnx_import {

using Bindings = std::unordered_map<std::string, Binding>;

// `bindings` starts with the inputs and initialisers, and gets the outputs of all steps.
void Convert(const Program& program, const Graph& graph, Unknowns& unknowns, Bindings& bindings);

// Old opsets spell layer norm out. If `step` ends such a spelling: the one step that does it all.
std::optional<Step> AsLayerNorm(const Step& step,
                                const std::unordered_map<std::string, const Step*>& producers,
                                const Bindings& bindings);

}  // namespace gr::onnx_import
