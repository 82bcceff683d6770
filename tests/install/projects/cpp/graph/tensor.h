// The project's own header, with the same path as one of graphrun's.
#pragma once

#include <vector>

using Tensor = std::vector<float>;
