#include "graphrun/runtime/cpu/kernels/gemm_simd.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "graphrun/runtime/cpu/kernels/simd_targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graphrun/runtime/cpu/kernels/gemm_simd.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// How the operands are packed. A pair is two bfloat16 that are neighbours in depth, in one word.
enum class Form : uint8_t { kExact, kRounded, kPairs };

// A tile of the result has this many rows and vectors, which is what the registers hold.
constexpr int64_t kRows = 6;
constexpr int kVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
// The rows of a that are prepared at once.
constexpr int64_t kChunk = 8 * kRows;
constexpr int64_t kLineBytes = 64;

template <typename T>
constexpr int64_t kVector = hn::MaxLanes(hn::ScalableTag<T>());
template <typename T>
constexpr int64_t kPanel = kVectors* kVector<T>;
// In words.
template <typename T>
constexpr int64_t kDeep = 1024 / sizeof(T);
// Of each of the three parts of the scratch: the packed a, an implicit a, and what is rounded.
template <typename T>
constexpr int64_t kPart = 2 * kChunk* kDeep<T> + kLineBytes;

constexpr int64_t WordsOf(int64_t depth, Form form) {
  return form == Form::kPairs ? (depth + 1) / 2 : depth;
}

// Asks for the lines of a rectangle, a few at a time.
class Fetcher {
 public:
  template <typename T>
  Fetcher(const Operand<T>& x, int64_t rows, int64_t columns, int64_t turns) {
    if (x.implicit != nullptr || rows <= 0 || columns <= 0) return;
    if (x.transposed) std::swap(rows, columns);
    start_ = reinterpret_cast<const char*>(x.matrix.From(x.row, x.column).data);
    stride_ = x.matrix.stride * sizeof(T);
    bytes_ = columns * sizeof(T) + kLineBytes - 1;
    rows_ = rows;
    each_turn_ = rows * (bytes_ / kLineBytes + 1) / turns + 1;
  }

  HWY_INLINE void Turn() {
    for (int64_t i = 0; i < each_turn_ && row_ < rows_; ++i) {
      __builtin_prefetch(start_ + row_ * stride_ + at_, 0, 2);
      if ((at_ += kLineBytes) < bytes_) continue;
      at_ = 0;
      ++row_;
    }
  }

 private:
  const char* start_ = nullptr;
  int64_t stride_ = 0, bytes_ = 0, rows_ = 0, each_turn_ = 0, row_ = 0, at_ = 0;
};

template <typename T>
HWY_INLINE void CopyRow(const T* from, int64_t count, T* to) {
  const hn::ScalableTag<T> d;
  int64_t i = 0;
  for (; i + kVector<T> <= count; i += kVector<T>) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
  if (i < count) std::memcpy(to + i, from + i, (count - i) * sizeof(T));
}

template <typename T>
bool AllZero(Matrix<const T> x, int64_t rows, int64_t columns) {
  const hn::ScalableTag<T> d;
  for (const T* row = x.data; rows > 0; --rows, row += x.stride) {
    int64_t i = 0;
    for (; i + kVector<T> <= columns; i += kVector<T>) {
      if (!hn::AllTrue(d, hn::Eq(hn::LoadU(d, row + i), hn::Zero(d)))) return false;
    }
    if (std::any_of(row + i, row + columns, [](T value) { return value != 0; })) return false;
  }
  return true;
}

#if HWY_TARGET != HWY_SCALAR

// 16 bytes from each of several rows that lie `step` apart.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const T* from, int64_t step) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) * sizeof(T) / 16;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadBlocks(half, from + kBlocks / 2 * step, step),
                       LoadBlocks(half, from, step));
  }
}

// Of a vector's worth of rows, and 16 bytes of columns.
template <typename T>
HWY_INLINE void TransposeStrip(Matrix<const T> from, Matrix<T> to) {
  const hn::ScalableTag<T> d;
  constexpr int kSide = 16 / sizeof(T);
  hn::Vec<decltype(d)> v[kSide];
  GRAPHRUN_UNROLL for (int i = 0; i < kSide; ++i) {
    v[i] = LoadBlocks(d, from.From(i, 0).data, kSide * from.stride);
  }
  GRAPHRUN_UNROLL for (int round = 1; round < kSide; round *= 2) {
    hn::Vec<decltype(d)> mixed[kSide];
    GRAPHRUN_UNROLL for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
    }
    GRAPHRUN_UNROLL for (int i = 0; i < kSide; ++i) v[i] = mixed[i];
  }
  GRAPHRUN_UNROLL for (int i = 0; i < kSide; ++i) hn::StoreU(v[i], d, to.From(i, 0).data);
}

#endif

// It moves bits, so T may stand for any type of its size.
template <typename T>
void Transpose(Matrix<const T> from, int64_t rows, int64_t columns, Matrix<T> to) {
  for (int64_t i = 0; i < rows; i += kVector<T>) {
    int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
    constexpr int64_t kSide = 16 / sizeof(T);
    for (; i + kVector<T> <= rows && j + kSide <= columns; j += kSide) {
      TransposeStrip(from.From(i, j), to.From(j, i));
    }
#endif
    for (; j < columns; ++j) {
      for (int64_t r = i; r < std::min(rows, i + kVector<T>); ++r) {
        std::memcpy(to.From(j, r).data, from.From(r, j).data, sizeof(T));
      }
    }
  }
}

#include "graphrun/runtime/cpu/kernels/simd_bfloat16.inc"

// A stored rectangle of an operand, in the form in which it is packed.
template <Form kForm, typename T>
Matrix<const T> Prepared(const Operand<T>& x, int64_t rows, int64_t columns, bool rows_are_depth,
                         T* scratch) {
  Matrix<const T> stored = {scratch + kPart<T>, columns};
  if (x.implicit != nullptr) {
    x.implicit->Copy(x.row, rows, x.column, columns, {scratch + kPart<T>, columns});
  } else {
    stored = x.matrix.From(x.row, x.column);
  }
  if constexpr (kForm == Form::kExact) {
    return stored;
  } else {
    const Matrix<T> to = {scratch + 2 * kPart<T>,
                          rows_are_depth ? columns : WordsOf(columns, kForm)};
    if (kForm == Form::kRounded) RoundRows(stored, rows, columns, to);
#if HWY_TARGET == HWY_AVX3
    if (kForm == Form::kPairs) (rows_are_depth ? PairRows : PairColumns)(stored, rows, columns, to);
#endif
    return {to.data, to.stride};
  }
}

template <Form kForm, typename T>
void Pack(const Operand<T>& b, int64_t width, const Panels<T>& to, void* scratch) {
  constexpr int64_t kWide = kPanel<T>;
  const int64_t all_words = WordsOf(to.depth, kForm);
  // In pieces that fit the scratch, and that are long as the operand lies.
  const int64_t deep = b.transposed ? 384 : 16;
  const int64_t wide = b.transposed ? 64 : 512;
  static_assert(384 * 64 <= kPart<T> || kForm == Form::kExact);
  for (int64_t j = 0; j < width; j += wide) {
    for (int64_t k = 0; k < to.depth; k += deep) {
      const int64_t depth = std::min(deep, to.depth - k);
      const int64_t columns = std::min(wide, width - j);
      const int64_t words = WordsOf(depth, kForm);
      const Matrix<const T> from =
          Prepared<kForm>(b.From(k, j), b.transposed ? columns : depth,
                          b.transposed ? depth : columns, !b.transposed, static_cast<T*>(scratch));
      for (int64_t p = 0; p < columns; p += kWide) {
        T* panel = to.data + (j + p) * all_words + WordsOf(k, kForm) * kWide;
        const int64_t filled = std::min(kWide, columns - p);
        if (filled < kWide) std::fill_n(panel, words * kWide, T{0});
        if (b.transposed) {
          Transpose(from.From(p, 0), filled, words, {panel, kWide});
        } else if (filled == kWide) {
          for (int64_t w = 0; w < words; ++w)
            CopyRow(from.From(w, p).data, kWide, panel + w * kWide);
        } else {
          for (int64_t w = 0; w < words; ++w)
            CopyRow(from.From(w, p).data, filled, panel + w * kWide);
        }
      }
    }
  }
}

// A transposed operand has its depth far apart. Each group of kRows rows gets it in one stretch.
template <typename T>
void PackColumns(Matrix<const T> a, int64_t rows, int64_t words, T* to) {
  const int64_t whole = rows / kRows * kRows;
  // Whole vectors are quicker, and the next word overwrites what is too much.
  constexpr int64_t kMoved = 8;
  const int64_t quick = std::max<int64_t>(rows - kMoved + kRows, 0) / kRows * kRows;
  const int64_t pitch = words + 1;
  for (int64_t w = 0; w < words; ++w, to += kRows) {
    const T* from = a.From(w, 0).data;
    int64_t i = 0;
    for (; i < quick; i += kRows) std::memcpy(to + i * pitch, from + i, kMoved * sizeof(T));
    for (; i < whole; i += kRows) std::memcpy(to + i * pitch, from + i, kRows * sizeof(T));
    for (; i < rows; ++i) std::memcpy(to + whole * pitch + i - whole, from + i, sizeof(T));
  }
}

template <bool kPaired, typename V>
HWY_INLINE V AddProducts(V a, V b, V sum) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kPaired) {
    // Highway has no target for this instruction.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

// Element (r, k) of a lies at r * a.stride + k * step.
template <typename T, bool kPaired, int kHeight, int kWidth>
HWY_NOINLINE void MultiplyTile(Matrix<const T> a, int64_t step, Matrix<const T> b, int64_t words,
                               Matrix<T> c, bool adds) {
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> sums[kHeight][kWidth];
  GRAPHRUN_UNROLL for (int r = 0; r < kHeight; ++r) {
    GRAPHRUN_UNROLL for (int v = 0; v < kWidth; ++v) {
      sums[r][v] = hn::Zero(d);
      __builtin_prefetch(c.From(r, v * kVector<T>).data, 1);
    }
  }
#pragma GCC unroll 2
  for (; words > 0; --words, b.data += b.stride, a.data += step) {
    hn::Vec<decltype(d)> row[kWidth];
    GRAPHRUN_UNROLL for (int v = 0; v < kWidth; ++v) row[v] = hn::LoadU(d, b.data + v * kVector<T>);
    GRAPHRUN_UNROLL for (int r = 0; r < kHeight; ++r) {
      const auto x = hn::Set(d, *a.From(r, 0).data);
      GRAPHRUN_UNROLL for (int v = 0; v < kWidth; ++v) {
        sums[r][v] = AddProducts<kPaired>(x, row[v], sums[r][v]);
      }
    }
  }
  GRAPHRUN_UNROLL for (int r = 0; r < kHeight; ++r, c.data += c.stride) {
    GRAPHRUN_UNROLL for (int v = 0; v < kWidth; ++v) {
      T* out = c.data + v * kVector<T>;
      hn::StoreU(adds ? hn::Add(hn::LoadU(d, out), sums[r][v]) : sums[r][v], d, out);
    }
  }
}

template <typename T, bool kPaired, int kWidth, int... kIndex>
constexpr auto TilesOf(std::integer_sequence<int, kIndex...> /*heights*/) {
  return std::array{MultiplyTile<T, kPaired, kIndex + 1, kWidth>...};
}

template <typename T, bool kPaired, int... kIndex>
constexpr auto AllTiles(std::integer_sequence<int, kIndex...> /*widths*/) {
  return std::array{TilesOf<T, kPaired, kIndex + 1>(std::make_integer_sequence<int, kRows>())...};
}

// A tile of any size. Unless it is whole vectors wide, it takes a copy.
template <typename T, bool kPaired>
void MultiplyEdge(Matrix<const T> a, int64_t step, Matrix<const T> b, const GemmSizes& sizes,
                  Matrix<T> c, bool adds) {
  static constexpr auto kTiles = AllTiles<T, kPaired>(std::make_integer_sequence<int, kVectors>());
  const auto tile = kTiles[(sizes.n - 1) / kVector<T>][sizes.m - 1];
  if (sizes.n % kVector<T> == 0) return tile(a, step, b, sizes.k, c, adds);
  T sums[kRows][kPanel<T>];
  tile(a, step, b, sizes.k, {sums[0], kPanel<T>}, false);
  for (int64_t r = 0; r < sizes.m; ++r) {
    T* out = c.From(r, 0).data;
    for (int64_t j = 0; adds && j < sizes.n; ++j) sums[r][j] += out[j];
    CopyRow(sums[r], sizes.n, out);
  }
}

template <Form kForm, typename T>
void Multiply(const GemmSizes& sizes, const Operand<T>& a, const Panels<T>& b, Matrix<T> c,
              bool adds, const Upcoming<T>& upcoming, void* scratch) {
  constexpr bool kPaired = kForm == Form::kPairs;
  constexpr int64_t kStep = kDeep<T> * (kPaired ? 2 : 1);
  T* const packed = static_cast<T*>(scratch);
  const int64_t panels = (sizes.n + kPanel<T> - 1) / kPanel<T>;
  Fetcher next_b(upcoming.b, upcoming.depth, upcoming.width, (sizes.m / kRows + 1) * panels);
  for (int64_t k = 0; k < sizes.k; k += kStep, adds = true) {
    const int64_t depth = std::min(kStep, sizes.k - k);
    const int64_t words = WordsOf(depth, kForm);
    const T* const first_panel = b.data + WordsOf(k, kForm) * kPanel<T>;
    for (int64_t i = 0; i < sizes.m; i += kChunk) {
      const int64_t rows = std::min(kChunk, sizes.m - i);
      const Matrix<const T> chunk =
          Prepared<kForm>(a.From(i, k), a.transposed ? depth : rows, a.transposed ? rows : depth,
                          a.transposed, packed);
      if (a.transposed) PackColumns(chunk, rows, words, packed);
      const int64_t step = a.transposed ? kRows : 1;
      Fetcher next_a(a.From(i + rows, k), std::min(kChunk, sizes.m - i - rows), depth,
                     kChunk / kRows * panels);
      for (int64_t r = 0; r < rows; r += kRows) {
        const Matrix<const T> left =
            a.transposed ? Matrix<const T>{packed + r * (words + 1), 1} : chunk.From(r, 0);
        const int64_t height = std::min(kRows, rows - r);
        if (a.skips_zeros && !a.transposed &&
            AllZero(a.matrix.From(a.row + i + r, a.column + k), height, depth)) {
          for (int64_t y = 0; !adds && y < height; ++y)
            std::fill_n(c.From(i + r + y, 0).data, sizes.n, T{0});
          continue;
        }
        for (int64_t j = 0; j < sizes.n; j += kPanel<T>) {
          next_a.Turn();
          next_b.Turn();
          const Matrix<const T> panel = {first_panel + j * WordsOf(b.depth, kForm), kPanel<T>};
          const GemmSizes part = {height, words, std::min(kPanel<T>, sizes.n - j)};
          if (part.m == kRows && part.n == kPanel<T>) {
            MultiplyTile<T, kPaired, kRows, kVectors>(left, step, panel, words, c.From(i + r, j),
                                                      adds);
          } else {
            MultiplyEdge<T, kPaired>(left, step, panel, part, c.From(i + r, j), adds);
          }
        }
      }
    }
  }
}

// Into a panel that is one vector wide.
template <typename T>
void PackFewColumns(const Operand<T>& b, int64_t depth, int64_t width, T* to) {
  const T* const from = b.matrix.From(b.row, b.column).data;
  const int64_t down = b.transposed ? 1 : b.matrix.stride;
  const int64_t across = b.transposed ? b.matrix.stride : 1;
  std::fill_n(to, depth * kVector<T>, T{0});
  for (int64_t j = 0; j < width; ++j) {
    for (int64_t k = 0; k < depth; ++k) to[k * kVector<T> + j] = from[k * down + j * across];
  }
}

template <typename T>
void MultiplyInCache(const GemmSizes& sizes, const Operand<T>& a, const Operand<T>& b, Matrix<T> c,
                     void* scratch) {
  // Rows that lie further apart would crowd a few sets of the first-level cache.
  const bool is_close = !b.transposed && b.matrix.stride * sizeof(T) <= 512;
  for (int64_t j = 0; j < sizes.n; j += kPanel<T>) {
    const int64_t width = std::min(kPanel<T>, sizes.n - j);
    Matrix<const T> panel = {static_cast<T*>(scratch), kPanel<T>};
    if (is_close && width % kVector<T> == 0) {
      panel = b.matrix.From(0, j);
    } else if (width < kVector<T>) {
      panel.stride = kVector<T>;
      PackFewColumns(b.From(0, j), sizes.k, width, static_cast<T*>(scratch));
    } else {
      Pack<Form::kExact>(b.From(0, j), width, {static_cast<T*>(scratch), sizes.k}, scratch);
    }
    for (int64_t i = 0; i < sizes.m; i += kRows) {
      const Matrix<const T> left =
          a.transposed ? Matrix<const T>{a.matrix.data + i, 1} : a.matrix.From(i, 0);
      MultiplyEdge<T, false>(left, a.transposed ? a.matrix.stride : 1, panel,
                             {std::min(kRows, sizes.m - i), sizes.k, width}, c.From(i, j), false);
    }
  }
}

template <Form kForm, typename T>
GemmLoops<T> LoopsOf() {
  // Processors with AVX-512 have the larger caches.
  return {HWY_TARGET == HWY_AVX3 ? 384 : 256,
          kDeep<T> * (kForm == Form::kPairs ? 2 : 1),
          (kForm == Form::kExact ? 2 : 3) * kPart<T> * sizeof(T),
          Pack<kForm, T>,
          Multiply<kForm, T>,
          MultiplyInCache<T>,
          AllZero<T>,
          Transpose<T>};
}

GemmLoops<float> RoundingLoops() {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512bf16")) return LoopsOf<Form::kPairs, float>();
#endif
  return LoopsOf<Form::kRounded, float>();
}

}  // namespace

std::tuple<GemmLoops<float>, GemmLoops<float>, GemmLoops<double>> MakeGemmLoops() {
  return {LoopsOf<Form::kExact, float>(), RoundingLoops(), LoopsOf<Form::kExact, double>()};
}

}  // namespace gr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::cpu {

HWY_EXPORT(MakeGemmLoops);

template <typename T>
const GemmLoops<T>& TheGemmLoops(bool in_bfloat16) {
  static const auto loops = HWY_DYNAMIC_DISPATCH(MakeGemmLoops)();
  if constexpr (std::is_same_v<T, double>) {
    return std::get<2>(loops);
  } else {
    return in_bfloat16 ? std::get<1>(loops) : std::get<0>(loops);
  }
}

template const GemmLoops<float>& TheGemmLoops(bool);
template const GemmLoops<double>& TheGemmLoops(bool);

}  // namespace gr::cpu
#endif
