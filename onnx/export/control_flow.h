// Says the ops that hold bodies in ONNX. Not part of the public API.
#pragma once

#include "graphrun/onnx/export/rules.h"

namespace gr::onnx_export {

// Gives a body's results for these arguments.
using BodyTranslator = std::function<Refs(const GraphDef& body, const Refs& arguments)>;

// `used` says for each of the node's results whether something takes it.
Refs TranslateWithBodies(const Call& call, const std::vector<bool>& used,
                         const BodyTranslator& translate);

}  // namespace gr::onnx_export
