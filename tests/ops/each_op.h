// For tests that run once for each op of the case table.
#pragma once

#include "tests/ops/op_cases.h"

namespace gr::testing {

inline std::vector<OpCase> CasesOf(const std::string& op) {
  std::vector<OpCase> cases = OpCases();
  std::erase_if(cases, [&](const OpCase& test) { return test.op != op; });
  return cases;
}

inline int64_t InputElements(const OpCase& test) {
  int64_t elements = 0;
  for (const CaseInput& input : test.inputs) elements += input.type.shape.elements();
  return elements;
}

// Runs a node's CPU kernel as awkwardly as a plan may: the pieces backwards, the buffers aligned to
// their elements only, garbage in outputs and scratch, and the result over an input where the op
// allows it. Throws a std::logic_error if the kernel writes outside its buffers.
std::vector<Tensor> RunAwkwardly(const OpContext& context, std::vector<Tensor>& inputs);

// Computes `values` with the reference kernels. `feeds` are for the graph's first nodes.
std::vector<Tensor> Interpret(const std::vector<Value>& values, const std::vector<Tensor>& feeds);

}  // namespace gr::testing
