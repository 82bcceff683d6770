// Turns the bytes of an array in a file into a tensor. Not part of the public API.
#pragma once

#include <string_view>

#include "graphrun/graph/tensor.h"
#include "graphrun/runtime/data/input_file.h"

namespace gr {

// How a file stores one element.
struct Encoding {
  // The letters are NumPy's, which has none for bfloat16.
  enum class Kind : char {
    kFloat = 'f',
    kSigned = 'i',
    kUnsigned = 'u',
    kBool = 'b',
    kBrainFloat = 'B'
  };

  Kind kind = Kind::kUnsigned;
  int bytes = 1;
  bool big_endian = false;

  bool operator==(const Encoding&) const = default;
};

Encoding EncodingOf(DType dtype);
bool IsReadable(Encoding encoding);

// The tensor has the smallest element type that holds every value. `what` names it in messages.
Tensor ReadElements(InputFile& file, Encoding encoding, const Shape& shape, std::string_view what);

std::string_view BytesOf(const Tensor& tensor);

}  // namespace gr
