// What kernels throw, worded once for all back ends. Not part of the public API.
#pragma once

#include <cstdint>
#include <string>

namespace gr {

[[noreturn]] void FailLabel(int64_t label, int64_t classes);
[[noreturn]] void FailIndex(int64_t index, int64_t size);
[[noreturn]] void FailWeight(double weight);
// `message` is the node's attribute.
[[noreturn]] void FailNumerics(const std::string& message);
[[noreturn]] void FailCheck(const std::string& message);

}  // namespace gr
