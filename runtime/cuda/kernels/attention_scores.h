// What comes between attention's two products: scales, masks and the dropout. Scores are handled in
// square tiles.
#pragma once

#include <limits>

#include "graphrun/ops/philox.h"
#include "graphrun/runtime/compiler/fusion/fused_attention.h"
#include "graphrun/runtime/cuda/kernels/indexing.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"
#include "graphrun/runtime/cuda/kernels/threads.h"

namespace gr::cuda {

inline constexpr int kScoreTile = 64;
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

struct ScorePlace {
  int query, key;
};

// The scales and masks. A `matrix` is the number of one head of one example.
struct ScoreSteps {
  struct Step {
    ScoreStep kind;
    const void* operand;
    const float* fill;
    IndexMap start;
    int query_stride, key_stride;
  };

  // Changes scores whose places `place_of` gives, or if they are `plain` only scales them. Returns
  // a bit for each that a mask has replaced.
  template <int kCount, typename PlaceOf>
  GR_DEVICE uint32_t Apply(float* scores, int matrix, bool plain, const PlaceOf& place_of) const {
    uint32_t replaced = 0;
    GR_NO_UNROLL
    for (int s = 0; s < count; ++s) {
      const Step& step = steps[s];
      if (step.kind < ScoreStep::kAdd) {
        const float factor = FactorOf(step);
        GR_UNROLL
        for (int i = 0; i < kCount; ++i) scores[i] *= factor;
        continue;
      }
      if (plain) continue;
      const int start = step.start(matrix);
      GR_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const ScorePlace place = place_of(i);
        const int at = start + std::min(place.query, queries - 1) * step.query_stride +
                       std::min(place.key, keys - 1) * step.key_stride;
        if (step.kind == ScoreStep::kAdd) {
          scores[i] += static_cast<const float*>(step.operand)[at];
        } else if (static_cast<const bool*>(step.operand)[at] ==
                   (step.kind == ScoreStep::kFillWhere)) {
          scores[i] = *step.fill;
          replaced |= 1U << i;
        }
      }
    }
    return replaced;
  }

  // Of a score that is not replaced, by the product that it comes from.
  GR_DEVICE float Slope() const {
    float slope = 1;
    for (int s = 0; s < count; ++s)
      slope *= steps[s].kind < ScoreStep::kAdd ? FactorOf(steps[s]) : 1;
    return slope;
  }

  static GR_DEVICE float FactorOf(const Step& step) {
    const float operand = *static_cast<const float*>(step.operand);
    return step.kind == ScoreStep::kMultiply ? operand : 1 / operand;
  }

  int queries, keys, count;
  Step steps[kMostScoreSteps];
};

// What the masks do to a tile. One that is hidden adds nothing to any softmax, and is skipped. So
// causal attention needs no flag.
enum class TileKind : uint8_t { kPlain, kMasked, kHidden };

struct TileKinds {
  GR_DEVICE TileKind At(int matrix, int query_tile, int key_tile) const {
    if (kinds == nullptr) return TileKind::kPlain;
    return kinds[(int64_t{pattern_of(matrix)} * query_tiles + query_tile) * key_tiles + key_tile];
  }

  // Matrices that have the same masks share a pattern of tiles.
  IndexMap pattern_of;
  int query_tiles, key_tiles;
  const TileKind* kinds;
};

// The elements that the Dropout op would keep.
struct ScoreDropout {
  // A bit for each of 32 keys.
  GR_DEVICE uint32_t Kept(int score_row, int keys, int first_key) const {
    const auto [outer, rest] = rows_per_outer.Divide(score_row);
    const auto [example, row] = rows_per_example.Divide(rest);
    const int64_t first = (int64_t{outer} * rows_per_example.divisor() + row) * keys + first_key;
    const RandomKey key = {static_cast<uint64_t>(random[0]), static_cast<uint32_t>(random[1]),
                           stream};
    uint64_t bits = 0;
    GR_NO_UNROLL
    for (int done = 0; done < first % 4 + 32; done += 4) {
      const RandomBlock block = DrawBlock(key, *first_row + example, (first + done) / 4);
      GR_UNROLL
      for (int lane = 0; lane < 4; ++lane)
        bits |= uint64_t{block.words[lane] >= threshold} << (done + lane);
    }
    return static_cast<uint32_t>(bits >> first % 4);
  }

  // Null without a dropout.
  const int64_t* random;
  const int64_t* first_row;
  uint32_t stream, threshold;
  float scale;
  Divider rows_per_outer, rows_per_example;
};

// Fills these in for one run of an attention node, and queues the kernels that sort its tiles.
using PrepareScores =
    std::function<void(const KernelArgs&, ScoreSteps&, TileKinds&, ScoreDropout&)>;
// Takes the scratch memory that those need from `layout`.
PrepareScores ScorePreparation(const OpContext& context, const Shape& scores,
                               ScratchLayout& layout);

}  // namespace gr::cuda
