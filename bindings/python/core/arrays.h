// Between Python's arrays and tensors. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "graphrun/runtime/session.h"

namespace gr::python {

namespace nb = nanobind;

// Views of Python's arrays, which it keeps alive. Only one that is not dense is copied.
class Borrowed {
 public:
  // Only a session on GPUs takes arrays that lie there.
  explicit Borrowed(bool takes_gpu) : takes_gpu_(takes_gpu) {}

  // Of an array by DLPack or the buffer protocol, or else of what NumPy can make one of.
  Tensor View(nb::handle object);
  // From a mapping by the inputs' names, a tuple or list in their order, one array, or None.
  Feeds FeedsOf(nb::handle batch);

 private:
  const bool takes_gpu_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
};

// A NumPy array that shares the elements. It has no bfloat16, so that becomes float32.
nb::object ToNumPy(Tensor tensor);
nb::dict ToNumPy(const TensorMap& tensors);

}  // namespace gr::python
