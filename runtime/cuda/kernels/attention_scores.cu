#include "graphrun/runtime/cuda/kernels/attention_scores.h"

namespace gr::cuda {
namespace {

// What the masks make of a score of 0 tells which keys they hide. That holds beside any score
// within ±10⁸, and only for a query that sees some other key: else its softmax is spread over all.
constexpr float kHidden = -1e9F;
constexpr float kSeen = -1e8F;

// Zeros at first. Threads only ever write 1, so their order does not matter.
struct Findings {
  // By pattern and tile.
  uint8_t* is_visible;
  uint8_t* is_masked;
  // By pattern and query.
  uint8_t* sees;
};

// A thread looks at some keys of one query.
struct LookAtMasks {
  static constexpr int kKeys = 16;

  GR_DEVICE void operator()(int i) const {
    const auto [row, run] = runs.Divide(i);
    const auto [pattern, query] = queries.Divide(row);
    float scores[kKeys] = {};
    const uint32_t replaced =
        steps.Apply<kKeys>(scores, matrix_of(pattern), false, [query = query, run = run](int k) {
          return ScorePlace{query, run * kKeys + k};
        });
    bool is_visible = false;
    bool is_masked = replaced != 0;
    bool sees = false;
    GR_UNROLL
    for (const float score : scores) {
      is_visible |= !(score <= kHidden);
      is_masked |= score != 0;
      sees |= score > kSeen;
    }
    const int tile = (pattern * tiles.query_tiles + query / kScoreTile) * tiles.key_tiles +
                     run * kKeys / kScoreTile;
    if (is_visible) findings.is_visible[tile] = 1;
    if (is_masked) findings.is_masked[tile] = 1;
    if (sees) findings.sees[row] = 1;
  }

  ScoreSteps steps;
  TileKinds tiles;
  IndexMap matrix_of;
  Divider queries, runs;
  Findings findings;
};

struct SortTiles {
  GR_DEVICE void operator()(int i) const {
    const int strip = i / tiles.key_tiles;
    const int first = strip % tiles.query_tiles * kScoreTile;
    const uint8_t* const sees = findings.sees + strip / tiles.query_tiles * queries;
    bool hidden = findings.is_visible[i] == 0;
    for (int query = first; hidden && query < std::min(first + kScoreTile, queries); ++query)
      hidden = sees[query] != 0;
    kinds[i] = hidden                       ? TileKind::kHidden
               : findings.is_masked[i] != 0 ? TileKind::kMasked
                                            : TileKind::kPlain;
  }

  TileKinds tiles;
  int queries;
  Findings findings;
  TileKind* kinds;
};

// 0 along the axes that it is broadcast over.
Ints StridesWithin(const Shape& operand, const Shape& scores) {
  Ints strides(scores.rank());
  int64_t stride = 1;
  for (int back = 1; back <= operand.rank(); ++back) {
    const int64_t size = operand[operand.rank() - back];
    if (size > 1) strides[scores.rank() - back] = stride;
    stride *= size;
  }
  return strides;
}

ScoreDropout DropoutOf(const Attrs& attrs, const Shape& scores) {
  const double rate = attrs.GetFloat("rate");
  const AxisGeometry batch = AroundAxis(scores, static_cast<int>(attrs.GetInt("batch_axis")));
  return {.stream = static_cast<uint32_t>(attrs.GetInt("stream")),
          .threshold = DropThreshold(rate),
          .scale = static_cast<float>(1 / (1 - rate)),
          .rows_per_outer = Divider(batch.size * batch.inner / scores.back()),
          .rows_per_example = Divider(batch.inner / scores.back())};
}

}  // namespace

PrepareScores ScorePreparation(const OpContext& context, const Shape& scores,
                               ScratchLayout& layout) {
  constexpr int kFirstOperand = 3;
  const int leading = scores.rank() - 2;
  const auto queries = static_cast<int>(scores[leading]);
  const auto keys = static_cast<int>(scores.back());
  LookAtMasks look = {.steps = {queries, keys},
                      .tiles = {.query_tiles = CeilDiv(queries, kScoreTile),
                                .key_tiles = CeilDiv(keys, kScoreTile)},
                      .queries = Divider(queries),
                      .runs = Divider(CeilDiv(keys, LookAtMasks::kKeys))};
  // The leading axes along which any mask varies.
  Shape varying(Ints(leading, 1));
  bool has_masks = false;
  int input = kFirstOperand;
  for (const int64_t kind : context.attrs().GetInts("steps")) {
    ScoreSteps::Step& step = look.steps.steps[look.steps.count++];
    const Ints strides = StridesWithin(context.input(input).shape, scores);
    step.kind = static_cast<ScoreStep>(kind);
    for (int axis = 0; axis < leading; ++axis) {
      step.start.AddAxis(scores[axis], strides[axis]);
      if (strides[axis] != 0) varying[axis] = scores[axis];
    }
    step.query_stride = static_cast<int>(strides[leading]);
    step.key_stride = static_cast<int>(strides[leading + 1]);
    has_masks |= step.kind >= ScoreStep::kAdd;
    input += OperandCount(step.kind);
  }
  const Ints pattern_strides = StridesWithin(varying, varying);
  for (int axis = 0; axis < leading; ++axis) {
    look.tiles.pattern_of.AddAxis(scores[axis], pattern_strides[axis]);
    look.matrix_of.AddAxis(varying[axis], scores.elements(axis + 1, leading));
  }

  const int64_t rows = has_masks ? varying.elements() * queries : 0;
  const int64_t tiles = rows / queries * look.tiles.query_tiles * look.tiles.key_tiles;
  const size_t findings_at = layout.Add(2 * tiles + rows);
  const size_t kinds_at = layout.Add(tiles);
  const bool drops = context.attrs().GetFloat("rate") > 0;
  return [=, plain = DropoutOf(context.attrs(), scores)](const KernelArgs& args, ScoreSteps& steps,
                                                         TileKinds& kinds, ScoreDropout& dropout) {
    LookAtMasks bound = look;
    void* const* operand = args.inputs + kFirstOperand;
    for (int s = 0; s < bound.steps.count; ++s) {
      ScoreSteps::Step& step = bound.steps.steps[s];
      step.operand = *operand++;
      if (OperandCount(step.kind) > 1) step.fill = static_cast<const float*>(*operand++);
    }
    steps = bound.steps;
    kinds = bound.tiles;
    dropout = plain;
    if (drops) {
      dropout.random = static_cast<const int64_t*>(operand[0]);
      dropout.first_row = static_cast<const int64_t*>(operand[1]);
    }
    if (!has_masks) return;
    auto* const findings = static_cast<uint8_t*>(ScratchAt(args, findings_at));
    auto* const sorted = static_cast<TileKind*>(ScratchAt(args, kinds_at));
    bound.findings = {findings, findings + tiles, findings + 2 * tiles};
    FillBytes(args, findings, 0, 2 * tiles + rows);
    ForEach(args, rows * bound.runs.divisor(), bound);
    ForEach(args, tiles, SortTiles{kinds, queries, bound.findings, sorted});
    kinds.kinds = sorted;
  };
}

}  // namespace gr::cuda
