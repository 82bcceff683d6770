// Turns a program's steps into nodes of a graph, and works out at once what needs none.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graphrun/onnx/import/free_batch.h"
#include "graphrun/onnx/import/gradient_rules.h"

namespace gr::onnx_import {

using Bindings = std::unordered_map<std::string, Binding>;

// `bindings` starts with the inputs and initialisers, and gets the outputs of all steps. The two
// pointers may be null.
void Convert(const Program& program, const Graph& graph, Bindings& bindings,
             GradientRules* gradients, BatchFreer* freer, bool local_batch_norm);

// Old opsets spell layer norm out. If `step` ends such a spelling: the one step that does it all.
std::optional<Step> AsLayerNorm(const Step& step,
                                const std::unordered_map<std::string, const Step*>& producers,
                                const Bindings& bindings);

}  // namespace gr::onnx_import
