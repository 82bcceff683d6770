#include "graphrun/runtime/cpu/kernels/gemm.h"

#include <cmath>

namespace gr::cpu {
namespace {

// A multiple of any panel's width, and of any tile's rows.
constexpr int64_t kPanelStep = 64;
constexpr int64_t kRowStep = 6;

// The size of the pieces if `size` is cut into `count` near-even multiples of `step`.
int64_t EvenShare(int64_t size, int64_t count, int64_t step) {
  return RoundUp(CeilDiv(size, count), step);
}

struct Depths {
  int64_t first, count;
};

// The next stretch of at most `most` depths. It goes on through a few dead ones, as a further pass
// over the result would cost more than they do.
Depths NextDepths(const bool* dead, int64_t first, int64_t end, int64_t most) {
  constexpr int64_t kShortestGap = 16;
  if (dead == nullptr) return {first, std::min(most, end - first)};
  first = std::find(dead + first, dead + end, false) - dead;
  int64_t stop = first;
  for (int64_t k = first; k < std::min(first + most, end) && k < stop + kShortestGap; ++k) {
    if (!dead[k]) stop = k + 1;
  }
  return {first, stop - first};
}

}  // namespace

template <typename T>
Gemm<T>::Gemm(const GemmSizes& sizes, bool in_bfloat16, int64_t count)
    : loops_(&TheGemmLoops<T>(in_bfloat16)), sizes_(sizes) {
  // Each piece packs its operands anew, so their number grows only as the root of the work.
  constexpr double kWorkOfOnePiece = 2e7;
  const double work = static_cast<double>(sizes.m * sizes.n) * static_cast<double>(sizes.k * count);
  const double wanted = std::sqrt(work / kWorkOfOnePiece) / static_cast<double>(count);
  int64_t down = 1;
  int64_t across = CeilDiv(sizes.n, loops_->width);
  // An even number leaves no core of two, or of four, to end alone.
  const auto needs_more = [&](int64_t pieces) {
    return pieces < wanted || (wanted > 1 && pieces < 16 && pieces % 2 == 1);
  };
  while (needs_more(down * across * parts_)) {
    const int64_t rows = sizes.m / down;
    const int64_t columns = sizes.n / across;
    if (count == 1 && sizes.k / parts_ >= 4 * std::max({rows, columns, int64_t{128}})) {
      parts_ *= 2;
    } else if (rows >= columns && rows >= 8 * kRowStep) {
      down *= 2;
    } else if (columns >= 2 * kPanelStep) {
      across *= 2;
    } else {
      break;
    }
  }
  tile_ = {EvenShare(sizes.m, down, kRowStep), EvenShare(sizes.k, parts_, kPanelStep),
           EvenShare(sizes.n, across, kPanelStep)};
  parts_ = CeilDiv(sizes.k, tile_.k);
}

template <typename T>
size_t Gemm<T>::piece_scratch_bytes() const {
  return loops_->scratch_bytes + std::min(tile_.k, loops_->depth) * tile_.n * sizeof(T);
}

template <typename T>
const bool* Gemm<T>::FindDeadDepths(const KernelArgs& args, const Operands& operands) const {
  if (!operands.a.skips_zeros || !operands.a.transposed || operands.b.transposed) return nullptr;
  bool* const dead = At<bool>(args.scratch, sums_bytes());
  for (int64_t k = 0; k < sizes_.k; ++k) {
    dead[k] = loops_->all_zero(operands.b.matrix.From(k, 0), 1, sizes_.n) ||
              loops_->all_zero(operands.a.matrix.From(k, 0), 1, sizes_.m);
  }
  return dead;
}

template <typename T>
void Gemm<T>::Run(const KernelArgs& args, const Operands& operands) const {
  const int64_t size = sizes_.m * sizes_.n;
  T* const others = static_cast<T*>(args.scratch);
  const bool* const dead = FindDeadDepths(args, operands);
  args.ParallelFor(tiles() * parts_, [&](int64_t piece, void* scratch) {
    const int64_t part = piece / tiles();
    const Operands own = {.a = operands.a,
                          .b = operands.b,
                          .c = part == 0 ? operands.c : others + (part - 1) * size,
                          .adds = part == 0 && operands.adds};
    RunPiece(parts_ == 1 ? operands : own, piece % tiles(), part * tile_.k, dead, scratch);
  });
  if (parts_ == 1) return;
  ForRanges(args, sizes_.m, GrainOf(sizes_.n * parts_), [&](int64_t row, int64_t rows, void*) {
    T* const sums = operands.c + row * sizes_.n;
    const int64_t count = rows * sizes_.n;
    for (int64_t part = 1; part < parts_; ++part) {
      FinishRows(others + (part - 1) * size + row * sizes_.n, ScalarOp::kIdentity, sums, 1, count,
                 count);
    }
    FinishRows(operands.bias, operands.activation, sums, rows, sizes_.n, sizes_.n);
  });
}

template <typename T>
void Gemm<T>::RunPiece(const Operands& operands, int64_t tile, int64_t start, const bool* dead,
                       void* scratch) const {
  const int64_t across = CeilDiv(sizes_.n, tile_.n);
  const int64_t row = tile / across * tile_.m;
  const int64_t column = tile % across * tile_.n;
  const int64_t rows = std::min(tile_.m, sizes_.m - row);
  const int64_t width = std::min(tile_.n, sizes_.n - column);
  const int64_t end = std::min(start + tile_.k, sizes_.k);
  const int64_t step = EvenShare(end - start, CeilDiv(end - start, loops_->depth), kPanelStep);
  const Matrix<T> c = Matrix<T>{operands.c, sizes_.n}.From(row, column);
  bool adds = operands.adds;
  for (Depths now = NextDepths(dead, start, end, step); now.count > 0; adds = true) {
    const Depths next = NextDepths(dead, now.first + now.count, end, step);
    const Panels<T> panels = {At<T>(scratch, loops_->scratch_bytes), now.count};
    loops_->pack(operands.b.From(now.first, column), width, panels, scratch);
    loops_->multiply({rows, now.count, width}, operands.a.From(row, now.first), panels, c, adds,
                     {operands.b.From(next.first, column), next.count, width}, scratch);
    now = next;
  }
  for (int64_t i = 0; !adds && i < rows; ++i) std::fill_n(c.From(i, 0).data, width, T{0});
  FinishRows(operands.bias != nullptr ? operands.bias + column : nullptr, operands.activation,
             c.data, rows, width, c.stride);
}

template class Gemm<float>;
template class Gemm<double>;

}  // namespace gr::cpu
