// Between the C API's arrays and tensors.
#pragma once

#include <string>
#include <vector>

#include "graphrun/bindings/c/c_api.h"
#include "graphrun/runtime/session.h"

namespace gr::c_api {

// These check all that can be checked. `what` names the argument in messages.
std::vector<std::string> NamesOf(const graphrun_array* arrays, size_t count, const char* what);
Feeds FeedsOf(const Session& session, const graphrun_array* arrays, size_t count, const char* what);
// Only with a session may it lie in GPU memory.
Tensor ViewOf(const graphrun_array& array, const Session* session = nullptr);

// See graphrun_copy().
void CopyArray(const graphrun_array& from, const graphrun_array& like, void* to);

graphrun_array ArrayOf(const char* name, const TensorType& type, const void* data = nullptr);

}  // namespace gr::c_api
