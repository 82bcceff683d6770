// The ways in which a graph file from elsewhere may differ from a case of the table.
#pragma once

#include <functional>
#include <vector>

#include "tests/ops/op_cases.h"

namespace gr::testing {

using Mutation = std::function<void(OpCase&)>;

// Each attribute at each edge of its kind; each input dropped, doubled, retyped, reshaped or filled
// with extreme integers; and each size changed in all inputs at once, so that they still agree.
std::vector<Mutation> MutationsOf(const OpCase& test);

}  // namespace gr::testing
