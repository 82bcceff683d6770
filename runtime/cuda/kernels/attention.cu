// Attention on the tensor cores, tile by tile with a running softmax, as in FlashAttention. cuDNN's
// would draw a dropout of its own, which changes with the layout.
//
// A block owns 64 queries or 64 keys, a warp 16 of them, and goes through all tiles of the others.
// The gradient takes three such passes, so that no two blocks add to one element.
#include "graphrun/runtime/cuda/kernels/attention_scores.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"
#include "graphrun/runtime/cuda/kernels/tensor_cores.h"

namespace gr::cuda {
namespace {

using Part = AttentionGeometry::Part;

constexpr int kAttentionThreads = 128;
// A lane's scores of a tile: four of each eight columns, as AddFragmentProduct() lays them out.
constexpr int kOwnScores = 32;

// One of q, k, v, y and their gradients.
struct Heads {
  GR_DEVICE float* Row(int matrix, int row) const { return data + start(matrix) + row * stride; }

  IndexMap start;
  int rows, width, stride;
  float* data;
};

// Of a query's softmax: p = exp(score - top) * inverse, and Σ p times its gradient.
struct RowStatistics {
  float top, inverse, tilt;
};

struct Attention {
  Heads parts[Part::kDv + 1];
  ScoreSteps steps;
  TileKinds tiles;
  ScoreDropout dropout;
  bool guarded;
  // Null in the forward op. In the other, parts[kY] is the gradient.
  RowStatistics* statistics;
  // Null unless that is wanted.
  float* score_gradients;
};

// What the passes share, for heads of up to kWidth.
template <int kWidth>
struct Tiles {
  // So that the rows of a fragment lie in different banks.
  static constexpr int kStride = kWidth + 8;
  static constexpr int kFragments = kWidth / 16;

  struct Shared {
    uint16_t first[kScoreTile * kStride];
    uint16_t second[kScoreTile * kStride];
    uint32_t kept[kScoreTile][2];
    RowStatistics statistics[kScoreTile];
  };
  using Rows = Fragment[kFragments];
  using Scores = float[kOwnScores / 4][4];
  using Sums = float[kWidth / 8][4];

  // Within the tile, of a lane's value number `i` among its scores or its sums.
  static GR_DEVICE int RowOf(int i) { return WarpId() * 16 + LaneRow() + i % 4 / 2 * 8; }
  static GR_DEVICE int ColumnOf(int i) { return i / 4 * 8 + LaneColumn() + i % 2; }

  // What lies beyond the rows or the width is 0.
  static GR_DEVICE void Load(const Heads& from, int matrix, int tile, uint16_t* to) {
    const float* const data = from.Row(matrix, tile * kScoreTile);
    GR_UNROLL
    for (int turn = 0; turn < kScoreTile * kWidth / 4 / kAttentionThreads; ++turn) {
      const int element = (turn * kAttentionThreads + ThreadId()) * 4;
      const int row = element / kWidth;
      const int column = element % kWidth;
      const bool exists = tile * kScoreTile + row < from.rows && column < from.width;
      const Float4 four =
          exists ? LoadUpTo4(data + row * from.stride + column, from.width - column) : Float4{};
      *reinterpret_cast<uint64_t*>(to + row * kStride + column) =
          PackBfloat16(four.at[0], four.at[1]) | uint64_t{PackBfloat16(four.at[2], four.at[3])}
                                                     << 32;
    }
  }

  // The warp's own rows, by way of `room`.
  static GR_DEVICE void LoadOwn(const Heads& from, int matrix, int tile, uint16_t* room,
                                Rows& own) {
    Load(from, matrix, tile, room);
    SyncBlock();
    GR_UNROLL
    for (int f = 0; f < kFragments; ++f)
      own[f] = LoadFragment<false>(room + WarpId() * 16 * kStride + f * 16, kStride);
  }

  // scores += own tileᵀ
  static GR_DEVICE void AddScores(Scores& scores, const Rows& own, const uint16_t* tile) {
    GR_UNROLL
    for (int f = 0; f < kFragments; ++f) {
      GR_UNROLL
      for (int n = 0; n < kScoreTile / 16; ++n) {
        const Fragment b = LoadFragment<false>(tile + n * 16 * kStride + f * 16, kStride);
        AddFragmentProduct(scores[2 * n], own[f], b.at[0], b.at[2]);
        AddFragmentProduct(scores[2 * n + 1], own[f], b.at[1], b.at[3]);
      }
    }
  }

  // sums += weights tile
  static GR_DEVICE void AddWeighted(Sums& sums, const Scores& weights, const uint16_t* tile) {
    GR_UNROLL
    for (int n = 0; n < kScoreTile / 16; ++n) {
      Fragment a;
      GR_UNROLL
      for (int block = 0; block < 4; ++block) {
        const float* const pair = weights[2 * n + block / 2] + block % 2 * 2;
        a.at[block] = PackBfloat16(pair[0], pair[1]);
      }
      GR_UNROLL
      for (int f = 0; f < kFragments; ++f) {
        const Fragment b = LoadFragment<true>(tile + n * 16 * kStride + f * 16, kStride);
        AddFragmentProduct(sums[2 * f], a, b.at[0], b.at[1]);
        AddFragmentProduct(sums[2 * f + 1], a, b.at[2], b.at[3]);
      }
    }
  }

  // Calls visit(i, element) for those of a lane's sums that `heads` has a place for.
  template <typename Visit>
  static GR_DEVICE void ForEachElement(const Heads& heads, int matrix, int tile,
                                       const Visit& visit) {
    float* const data = heads.Row(matrix, tile * kScoreTile);
    GR_UNROLL
    for (int i = 0; i < kWidth / 2; ++i) {
      if (tile * kScoreTile + RowOf(i) < heads.rows && ColumnOf(i) < heads.width)
        visit(i, data[RowOf(i) * heads.stride + ColumnOf(i)]);
    }
  }

  static GR_DEVICE void Store(const Sums& sums, const Heads& to, int matrix, int tile) {
    ForEachElement(to, matrix, tile, [&](int i, float& element) { element = sums[i / 4][i % 4]; });
  }
};

// One tile of scores, whose rows are its queries or, with kByKeys, its keys.
template <int kWidth, bool kByKeys>
struct ScoreTile {
  using T = Tiles<kWidth>;

  GR_DEVICE ScoreTile(const Attention& attention, int matrix, int own, int other)
      : a(attention),
        shared(*SharedMemory<typename T::Shared>()),
        matrix(matrix),
        query_tile(kByKeys ? other : own),
        key_tile(kByKeys ? own : other),
        kind(a.tiles.At(matrix, query_tile, key_tile)) {}

  static GR_DEVICE ScorePlace Within(int i) {
    return kByKeys ? ScorePlace{T::ColumnOf(i), T::RowOf(i)}
                   : ScorePlace{T::RowOf(i), T::ColumnOf(i)};
  }
  GR_DEVICE ScorePlace PlaceOf(int i) const {
    return {query_tile * kScoreTile + Within(i).query, key_tile * kScoreTile + Within(i).key};
  }
  GR_DEVICE bool Exists(int i) const {
    return PlaceOf(i).query < a.steps.queries && PlaceOf(i).key < a.steps.keys;
  }

  // Brings the others' rows into shared memory, with the dropout and perhaps the statistics.
  GR_DEVICE void Load(bool with_statistics) const {
    SyncBlock();
    const int tile = kByKeys ? query_tile : key_tile;
    T::Load(a.parts[kByKeys ? Part::kQ : Part::kK], matrix, tile, shared.first);
    T::Load(a.parts[kByKeys ? Part::kY : Part::kV], matrix, tile, shared.second);
    const int row = ThreadId() / 2;
    const int half = ThreadId() % 2;
    const int score_row =
        matrix * a.steps.queries + std::min(query_tile * kScoreTile + row, a.steps.queries - 1);
    if (a.dropout.random != nullptr) {
      shared.kept[row][half] =
          a.dropout.Kept(score_row, a.steps.keys, key_tile * kScoreTile + half * 32);
    }
    if (with_statistics && half == 0) shared.statistics[row] = a.statistics[score_row];
    SyncBlock();
  }

  // Returns a bit for each score that a mask has replaced.
  GR_DEVICE uint32_t Score(typename T::Scores& scores, const typename T::Rows& own) const {
    T::AddScores(scores, own, shared.first);
    return a.steps.template Apply<kOwnScores>(scores[0], matrix, kind == TileKind::kPlain,
                                              [&](int i) { return PlaceOf(i); });
  }

  GR_DEVICE float Dropped(int i, float x) const {
    if (a.dropout.random == nullptr) return x;
    const ScorePlace place = Within(i);
    return (shared.kept[place.query][place.key / 32] >> place.key % 32 & 1) != 0
               ? x * a.dropout.scale
               : 0;
  }

  // Gives the softmax after its dropout, and the gradient of the product that the scores came from.
  GR_DEVICE void Differentiate(const typename T::Rows& own, const typename T::Rows& own_second,
                               typename T::Scores& weights, typename T::Scores& slopes) const {
    const uint32_t replaced = Score(weights, own);
    T::AddScores(slopes, own_second, shared.second);
    const float slope = a.steps.Slope();
    GR_UNROLL
    for (int i = 0; i < kOwnScores; ++i) {
      const RowStatistics row = shared.statistics[Within(i).query];
      float& weight = weights[i / 4][i % 4];
      float& gradient = slopes[i / 4][i % 4];
      const bool counts = Exists(i) && row.inverse != 0;
      const float p = counts ? RoughExp(weight - row.top) * row.inverse : 0;
      gradient = counts ? p * (Dropped(i, gradient) - row.tilt) : 0;
      if (!kByKeys && a.score_gradients != nullptr && Exists(i)) {
        a.score_gradients[(matrix * a.steps.queries + PlaceOf(i).query) * a.steps.keys +
                          PlaceOf(i).key] = gradient;
      }
      gradient = (replaced >> i & 1) != 0 ? 0 : gradient * slope;
      weight = Dropped(i, p);
    }
  }

  const Attention& a;
  typename T::Shared& shared;
  const int matrix, query_tile, key_tile;
  const TileKind kind;
};

// Gives y or, for the gradient, each query's statistics.
template <int kWidth>
struct AttendBody {
  static constexpr int kThreads = kAttentionThreads;
  using T = Tiles<kWidth>;

  // Four lanes share a row.
  static GR_DEVICE float RowSum(float x) {
    return AcrossLanes(x, 4, [](float u, float v) { return u + v; });
  }

  // For one of a lane's two rows: turns the scores into weights, and takes the sums so far to the
  // same scale.
  static GR_DEVICE void Weigh(const ScoreTile<kWidth, false>& tile, int half,
                              typename T::Scores& scores, typename T::Sums& sums, float& top,
                              float& total) {
    float largest = top;
    GR_UNROLL
    for (int j = 0; j < kOwnScores / 2; ++j) {
      float& score = scores[j / 2][2 * half + j % 2];
      if (!tile.Exists(j / 2 * 4 + 2 * half + j % 2)) score = kMinusInfinity;
      largest = std::fmax(largest, score);
    }
    largest = AcrossLanes(largest, 4, [](float u, float v) { return std::fmax(u, v); });
    const float shift = largest == kMinusInfinity ? 0 : largest;
    const float decay = RoughExp(top - shift);
    top = largest;
    total *= decay;
    GR_UNROLL
    for (int j = 0; j < kWidth / 4; ++j) sums[j / 2][2 * half + j % 2] *= decay;
    GR_UNROLL
    for (int j = 0; j < kOwnScores / 2; ++j) {
      float& score = scores[j / 2][2 * half + j % 2];
      const float weight = RoughExp(score - shift);
      total += weight;
      score = tile.Dropped(j / 2 * 4 + 2 * half + j % 2, weight);
    }
  }

  GR_DEVICE void operator()() const {
    const int matrix = BlockX() / a.tiles.query_tiles;
    const int own = BlockX() % a.tiles.query_tiles;
    typename T::Rows queries;
    T::LoadOwn(a.parts[Part::kQ], matrix, own, SharedMemory<typename T::Shared>()->first, queries);
    typename T::Sums sums = {};
    float tops[2] = {kMinusInfinity, kMinusInfinity};
    float totals[2] = {};
    GR_NO_UNROLL
    for (int other = 0; other < a.tiles.key_tiles; ++other) {
      const ScoreTile<kWidth, false> tile(a, matrix, own, other);
      if (tile.kind == TileKind::kHidden) continue;
      tile.Load(/*with_statistics=*/false);
      typename T::Scores scores = {};
      tile.Score(scores, queries);
      GR_UNROLL
      for (int half = 0; half < 2; ++half)
        Weigh(tile, half, scores, sums, tops[half], totals[half]);
      T::AddWeighted(sums, scores, tile.shared.second);
    }

    float inverses[2];
    GR_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float total = RowSum(totals[half]);
      inverses[half] = total > 0 ? 1 / total : a.guarded ? 0 : NAN;
    }
    float tilts[2] = {};
    T::ForEachElement(a.parts[Part::kY], matrix, own, [&](int i, float& element) {
      const float inverse = inverses[i % 4 / 2];
      const float y = inverse == 0 ? 0 : sums[i / 4][i % 4] * inverse;
      if (a.statistics == nullptr) {
        element = y;
      } else {
        // Rounded as for its product with the values, or a row's gradients would not add up to 0.
        tilts[i % 4 / 2] += y * WidenedBfloat16(PackBfloat16(element, 0));
      }
    });
    GR_UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowStatistics row = {tops[half], inverses[half], RowSum(tilts[half])};
      const int query = own * kScoreTile + T::RowOf(2 * half);
      if (a.statistics != nullptr && query < a.steps.queries && LaneColumn() == 0)
        a.statistics[matrix * a.steps.queries + query] = row;
    }
  }

  Attention a;
};

// Gives dq, or with kByKeys dk and dv.
template <int kWidth, bool kByKeys>
struct AttendBackBody {
  static constexpr int kThreads = kAttentionThreads;
  using T = Tiles<kWidth>;

  GR_DEVICE void operator()() const {
    const int own_tiles = kByKeys ? a.tiles.key_tiles : a.tiles.query_tiles;
    const int matrix = BlockX() / own_tiles;
    const int own = BlockX() % own_tiles;
    typename T::Shared& shared = *SharedMemory<typename T::Shared>();
    typename T::Rows first;
    typename T::Rows second;
    T::LoadOwn(a.parts[kByKeys ? Part::kK : Part::kQ], matrix, own, shared.first, first);
    T::LoadOwn(a.parts[kByKeys ? Part::kV : Part::kY], matrix, own, shared.second, second);
    typename T::Sums of_first = {};
    typename T::Sums of_values = {};
    GR_NO_UNROLL
    for (int other = 0; other < (kByKeys ? a.tiles.query_tiles : a.tiles.key_tiles); ++other) {
      const ScoreTile<kWidth, kByKeys> tile(a, matrix, own, other);
      if (tile.kind == TileKind::kHidden) continue;
      tile.Load(/*with_statistics=*/true);
      typename T::Scores weights = {};
      typename T::Scores slopes = {};
      tile.Differentiate(first, second, weights, slopes);
      T::AddWeighted(of_first, slopes, shared.first);
      if constexpr (kByKeys) T::AddWeighted(of_values, weights, shared.second);
    }
    T::Store(of_first, a.parts[kByKeys ? Part::kDk : Part::kDq], matrix, own);
    if constexpr (kByKeys) T::Store(of_values, a.parts[Part::kDv], matrix, own);
  }

  Attention a;
};

template <int kWidth>
void Attend(const KernelArgs& args, const Attention& a, int64_t matrices) {
  constexpr size_t kShared = sizeof(typename Tiles<kWidth>::Shared);
  const Grid by_queries = {.x = matrices * a.tiles.query_tiles, .shared_bytes = kShared};
  Launch(args, by_queries, AttendBody<kWidth>{a});
  if (a.statistics == nullptr) return;
  Launch(args, by_queries, AttendBackBody<kWidth, false>{a});
  Launch(args, {.x = matrices * a.tiles.key_tiles, .shared_bytes = kShared},
         AttendBackBody<kWidth, true>{a});
}

Kernel MakeAttention(const OpContext& context, Device& /*device*/) {
  const AttentionGeometry g = AttentionGeometryOf(context);
  const int leading = g.scores.rank() - 2;
  const int64_t matrices = g.scores.elements(0, leading);
  Attention a = {.guarded = context.attrs().GetBool("guarded")};
  for (int part = 0; part < std::ssize(g.strides); ++part) {
    const bool has_queries = part == Part::kQ || part == Part::kY || part == Part::kDq;
    const bool has_values = part == Part::kV || part == Part::kY || part == Part::kDv;
    Heads& heads = a.parts[part];
    for (int axis = 0; axis < leading; ++axis)
      heads.start.AddAxis(g.scores[axis], g.strides[part][axis]);
    heads.rows = static_cast<int>(g.scores[has_queries ? leading : leading + 1]);
    heads.width = static_cast<int>(has_values ? g.value_width : g.key_width);
    heads.stride = static_cast<int>(g.strides[part][leading]);
  }
  const int outputs = context.output_count();
  const bool backward = outputs > 1;
  ScratchLayout layout;
  layout.Add(backward ? matrices * g.scores[leading] * sizeof(RowStatistics) : 0);
  const PrepareScores prepare = ScorePreparation(context, g.scores, layout);
  const size_t score_bytes = outputs > 3 ? context.output(3).bytes() : 0;
  const auto attend =
      std::max(g.key_width, g.value_width) <= 64 ? Attend<64> : Attend<kWidestHeads>;
  return {[=, last = context.input_count() - 1](const KernelArgs& args) {
            Attention bound = a;
            prepare(args, bound.steps, bound.tiles, bound.dropout);
            for (int i = 0; i < 3; ++i) {
              bound.parts[i].data = static_cast<float*>(args.inputs[i]);
              if (backward) bound.parts[Part::kDq + i].data = args.output<float>(i);
            }
            bound.parts[Part::kY].data =
                static_cast<float*>(backward ? args.inputs[last] : args.outputs[0]);
            if (backward) bound.statistics = static_cast<RowStatistics*>(args.scratch);
            if (score_bytes > 0) {
              bound.score_gradients = args.output<float>(3);
              FillBytes(args, bound.score_gradients, 0, score_bytes);
            }
            attend(args, bound, matrices);
          },
          layout.bytes()};
}

}  // namespace

Factories AttentionFactories() {
  return {{"FusedAttention", MakeAttention}, {"FusedAttentionGrad", MakeAttention}};
}

}  // namespace gr::cuda
