#include "graphrun/ops/cpu/panel_gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graphrun/ops/cpu/simd_targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "graphrun/ops/cpu/panel_gemm.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gr::cpu::HWY_NAMESPACE {
namespace {

#include "graphrun/ops/cpu/simd_floats.inc"

constexpr int64_t kBlock = 2 * kLanes;
constexpr int kRowsAtOnce = 6;
constexpr int64_t kMaxDepth = 128;
constexpr int64_t kFloatsPerLine = 16;

// Laid out as [block of columns][depth][kBlock].
struct Panel {
  float* data;
  int64_t depth, width;
  // Whether an earlier panel has left sums in the result.
  bool adds;
};

template <int kRows, bool kTransposed>
void MultiplyRows(Matrix<const float> a, const Panel& panel, Matrix<float> c) {
  const float* b = panel.data;
  for (int64_t j = 0; j < panel.width; j += kBlock) {
    Vec sums[2 * kRows];
    GRAPHRUN_UNROLL for (Vec& sum : sums) sum = All(0);
    GRAPHRUN_UNROLL for (int r = 0; r < kRows; ++r) __builtin_prefetch(c.From(r, j).data, 1);
    const float* column = a.data;
#pragma GCC unroll 4
    for (int64_t k = panel.depth; k > 0; --k, b += kBlock, column += kTransposed ? a.stride : 1) {
      const Vec low = Load(b);
      const Vec high = Load(b + kLanes);
      GRAPHRUN_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec x = All(column[kTransposed ? r : r * a.stride]);
        sums[2 * r] = hn::MulAdd(x, low, sums[2 * r]);
        sums[2 * r + 1] = hn::MulAdd(x, high, sums[2 * r + 1]);
      }
    }
    const bool adds = panel.adds;
    GRAPHRUN_UNROLL for (int i = 0; i < 2 * kRows; ++i) {
      float* out = c.From(i / 2, j + i % 2 * kLanes).data;
      Store(adds ? hn::Add(Load(out), sums[i]) : sums[i], out);
    }
  }
}

template <bool kTransposed, int... kIndex>
constexpr auto RowLoops(std::integer_sequence<int, kIndex...> /*counts*/) {
  return std::array{MultiplyRows<kIndex + 1, kTransposed>...};
}

void Fill(const Panel panel, Matrix<const float> b) {
  for (int64_t k = 0; k < panel.depth; ++k) {
    for (int64_t j = 0; j < panel.width; j += kBlock) {
      float* to = panel.data + j * panel.depth + k * kBlock;
      Store(Load(b.From(k, j).data), to);
      Store(Load(b.From(k, j + kLanes).data), to + kLanes);
    }
  }
}

// Meanwhile it fetches the rows of the next panel, a few at each step.
void MultiplyPanel(const MatMulGeometry& g, Matrix<const float> a, const Panel& panel,
                   Matrix<float> c, Matrix<const float> next, const Panel& next_panel) {
  constexpr auto kCounts = std::make_integer_sequence<int, kRowsAtOnce>();
  static constexpr std::array kLoops = {RowLoops<false>(kCounts), RowLoops<true>(kCounts)};
  const int64_t fetches = next_panel.depth * kRowsAtOnce / g.m + 1;
  for (int64_t i = 0, fetched = 0; i < g.m; i += kRowsAtOnce) {
    for (const int64_t end = std::min(next_panel.depth, fetched + fetches); fetched < end;
         ++fetched) {
      for (int64_t j = 0; j < next_panel.width; j += kFloatsPerLine) {
        __builtin_prefetch(next.From(fetched, j).data, 0, 2);
      }
    }
    kLoops[g.transpose_a][std::min<int64_t>(kRowsAtOnce, g.m - i) - 1](
        g.transpose_a ? a.From(0, i) : a.From(i, 0), panel, c.From(i, 0));
  }
}

void Multiply(const MatMulGeometry& g, Matrix<const float> a, Matrix<const float> b,
              Matrix<float> c, float* scratch) {
  const int64_t layers = (g.k + kMaxDepth - 1) / kMaxDepth;
  const int64_t depth = (g.k + layers - 1) / layers;
  const int64_t width = kPanelFloats / depth / kBlock * kBlock;
  const auto panel_at = [&](int64_t k, int64_t j) {
    return Panel{scratch, std::min(depth, g.k - k), std::min(width, g.n - j), k > 0};
  };
  for (int64_t k = 0; k < g.k; k += depth) {
    for (int64_t j = 0; j < g.n; j += width) {
      const int64_t next_j = j + width < g.n ? j + width : 0;
      const int64_t next_k = next_j == 0 && k + depth < g.k ? k + depth : k;
      Fill(panel_at(k, j), b.From(k, j));
      MultiplyPanel(g, g.transpose_a ? a.From(k, 0) : a.From(0, k), panel_at(k, j), c.From(0, j),
                    b.From(next_k, next_j), panel_at(next_k, next_j));
    }
  }
}

}  // namespace

PanelGemm MakePanelGemm() { return {kLanes >= 8 ? kBlock : 0, Multiply}; }

}  // namespace gr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gr::cpu {

HWY_EXPORT(MakePanelGemm);

const PanelGemm& ThePanelGemm() {
  static const PanelGemm gemm = HWY_DYNAMIC_DISPATCH(MakePanelGemm)();
  return gemm;
}

}  // namespace gr::cpu
#endif
