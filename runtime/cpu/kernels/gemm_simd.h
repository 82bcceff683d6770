// The parts of a dense matrix product, as in Goto's algorithm: b is packed into panels that stay in
// cache, and a passes over them a few rows at a time. Each element of a result adds its terms in
// the order of the depth, so its bits do not depend on how rows and columns are shared out.
#pragma once

#include <cstddef>

#include "graphrun/runtime/cpu/kernels/matrix.h"

namespace gr::cpu {

// A matrix that is stored nowhere, such as the patches of a convolution.
template <typename T>
class ImplicitMatrix {
 public:
  virtual void Copy(int64_t row, int64_t rows, int64_t column, int64_t columns,
                    Matrix<T> to) const = 0;

 protected:
  ~ImplicitMatrix() = default;
};

// The part of a matrix, or of its transpose, that starts at a stored row and column.
template <typename T>
struct Operand {
  Matrix<const T> matrix;
  bool transposed = false;
  // If set, it stands in for `matrix`. Only a left operand may have one.
  const ImplicitMatrix<T>* implicit = nullptr;
  int64_t row = 0;
  int64_t column = 0;
  // A left operand's rows of zeros give zeros, even where the right one is not finite.
  bool skips_zeros = false;

  Operand From(int64_t down, int64_t across) const {
    return {matrix,
            transposed,
            implicit,
            row + (transposed ? across : down),
            column + (transposed ? down : across),
            skips_zeros};
  }
};

struct GemmSizes {
  int64_t m, k, n;
};

// A right operand after GemmLoops::pack, which was given this `depth`.
template <typename T>
struct Panels {
  T* data;
  int64_t depth;
};

// The part of the right operand that will be packed next, to be fetched into cache meanwhile.
template <typename T>
struct Upcoming {
  Operand<T> b = {};
  int64_t depth = 0;
  int64_t width = 0;
};

template <typename T>
struct GemmLoops {
  // Of a packed block that takes under half of a second-level cache. multiply() passes over the
  // result once for each such depth.
  int64_t width, depth;
  size_t scratch_bytes;
  // Fills the panels, which take the depth times the width, both rounded up to a multiple of 64.
  void (*pack)(const Operand<T>& b, int64_t width, const Panels<T>& to, void* scratch);
  // c = a b, or c += a b, with the first k rows and n columns of b. No size is 0, and k is even or
  // the depth of b.
  void (*multiply)(const GemmSizes& sizes, const Operand<T>& a, const Panels<T>& b, Matrix<T> c,
                   bool adds, const Upcoming<T>& upcoming, void* scratch);
  // c = a b, for small stored operands, which it packs only if it must. It rounds none of them. The
  // scratch holds 256 bytes for each depth.
  void (*multiply_in_cache)(const GemmSizes& sizes, const Operand<T>& a, const Operand<T>& b,
                            Matrix<T> c, void* scratch);
  bool (*all_zero)(Matrix<const T> x, int64_t rows, int64_t columns);
  // to(j, i) = from(i, j)
  void (*transpose)(Matrix<const T> from, int64_t rows, int64_t columns, Matrix<T> to);
};

// With `in_bfloat16`, float32 operands are rounded to bfloat16, and the sums stay float32.
template <typename T>
const GemmLoops<T>& TheGemmLoops(bool in_bfloat16 = false);

}  // namespace gr::cpu
