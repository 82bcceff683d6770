// The kernels of fused_attention.h. A piece takes one head, a block of queries at a time, and
// leaves out the last keys where the masks hide them from the whole block: the later half of a
// causal mask, or padding. The gradient computes the block's softmax again.
#include <array>
#include <cmath>
#include <span>

#include "graphrun/runtime/compiler/fusion/fused_attention.h"
#include "graphrun/runtime/cpu/kernels/gemm.h"
#include "graphrun/runtime/cpu/kernels/random_simd.h"

namespace gr::cpu {
namespace {

// What every head of a node has in common.
struct AttentionPlan {
  static constexpr int64_t kMostQueries = 96;

  struct Step {
    ScoreStep kind;
    int input;
    // Of its first operand, by axis of the scores; 0 where it is broadcast.
    Ints strides;
  };

  explicit AttentionPlan(const OpContext& context)
      : g(AttentionGeometryOf(context)),
        queries(g.scores.end()[-2]),
        keys(g.scores.back()),
        block(RoundUp(CeilDiv(queries, CeilDiv(queries, kMostQueries)), 6)),
        pitch(RoundUp(keys, 32) + 16),
        gemm(&TheGemmLoops<float>(InBfloat16(context))),
        guarded(context.attrs().GetBool("guarded")),
        gives_scores(context.attrs().GetBool("gives_scores")),
        rate(context.attrs().GetFloat("rate")),
        stream(static_cast<uint32_t>(context.attrs().GetInt("stream"))),
        by_batch(AroundAxis(g.scores, static_cast<int>(context.attrs().GetInt("batch_axis")))),
        last_input(context.input_count() - 1) {
    for (const int64_t kind : context.attrs().GetInts("steps")) {
      const Shape& shape = context.input(random_input).shape;
      Ints strides(g.scores.size());
      for (int64_t back = 1, stride = 1; back <= shape.rank(); stride *= shape.end()[-back++]) {
        if (shape.end()[-back] != 1) strides.end()[-back] = stride;
      }
      steps.push_back({static_cast<ScoreStep>(kind), random_input, strides});
      random_input += OperandCount(steps.back().kind);
    }
    const bool is_backward = context.output_count() > 1;
    const int64_t width = RoundUp(std::max(g.key_width, g.value_width), 64);
    scratch.Add(gemm->scratch_bytes);
    for (size_t& at : panels) {
      at = scratch.Add(is_backward || &at < &panels[2] ? RoundUp(keys, 64) * width * sizeof(float)
                                                       : 0);
    }
    small_panels = scratch.Add(RoundUp(block, 64) * width * sizeof(float));
    weights = scratch.Add(block * pitch * sizeof(float));
    slopes = scratch.Add(is_backward ? block * pitch * sizeof(float) : 0);
    factors = scratch.Add(pitch * sizeof(float));
  }

  AttentionGeometry g;
  int64_t queries, keys, block, pitch;
  const GemmLoops<float>* gemm;
  bool guarded, gives_scores;
  double rate;
  uint32_t stream;
  AxisGeometry by_batch;
  std::vector<Step> steps;
  int random_input = 3;
  int last_input;
  // Offsets into a piece's scratch.
  ScratchLayout scratch;
  std::array<size_t, 3> panels{};
  size_t small_panels = 0, weights = 0, slopes = 0, factors = 0;
};

class AttentionHead {
 public:
  AttentionHead(const AttentionPlan& plan, const KernelArgs& args, int64_t head, void* scratch)
      : plan_(plan),
        args_(args),
        head_(head),
        scratch_(scratch),
        q_(Of(Part::kQ, args.input<float>(0))),
        weights_{At<float>(scratch, plan.weights), plan.pitch},
        keys_(Packed({Of(Part::kK, args.input<float>(1)), true}, plan.g.key_width, plan.keys,
                     plan.panels[0])) {}

  void Forward() {
    const int64_t width = plan_.g.value_width;
    const Panels<float> values =
        Packed({Of(Part::kV, args_.input<float>(2))}, plan_.keys, width, plan_.panels[1]);
    const Matrix<float> y = Of(Part::kY, args_.output<float>());
    for (first_ = 0; first_ < plan_.queries; first_ += plan_.block) {
      ComputeWeights(/*hides_nan=*/plan_.guarded);
      for (int64_t i = 0; plan_.rate > 0 && i < rows_; ++i) DropRow(i, weights_.From(i, 0).data);
      Multiply({rows_, seen_, width}, {ReadOnly(weights_)}, values, y.From(first_, 0));
    }
  }

  void Backward() {
    const int64_t key_width = plan_.g.key_width;
    const int64_t value_width = plan_.g.value_width;
    const Panels<float> values = Packed({Of(Part::kV, args_.input<float>(2)), true}, value_width,
                                        plan_.keys, plan_.panels[1]);
    const Panels<float> keys =
        Packed({Of(Part::kK, args_.input<float>(1))}, plan_.keys, key_width, plan_.panels[2]);
    const Matrix<const float> dy = Of(Part::kY, args_.input<float>(plan_.last_input));
    const Matrix<float> dq = Of(Part::kDq, args_.output<float>(0));
    const Matrix<float> dk = Of(Part::kDk, args_.output<float>(1));
    const Matrix<float> dv = Of(Part::kDv, args_.output<float>(2));
    const Matrix<float> slopes = {At<float>(scratch_, plan_.slopes), plan_.pitch};
    for (int64_t j = 0; j < plan_.keys; ++j) {
      std::fill_n(dk.From(j, 0).data, key_width, 0.0F);
      std::fill_n(dv.From(j, 0).data, value_width, 0.0F);
    }
    for (first_ = 0; first_ < plan_.queries; first_ += plan_.block) {
      ComputeWeights(/*hides_nan=*/false);
      Multiply({rows_, value_width, seen_}, {dy.From(first_, 0)}, values, slopes);
      for (int64_t i = 0; i < rows_; ++i) BackThroughRow(i, slopes.From(i, 0).data);
      Multiply({rows_, seen_, key_width}, {ReadOnly(slopes)}, keys, dq.From(first_, 0));
      Multiply({seen_, rows_, key_width}, {ReadOnly(slopes), true},
               Packed({q_.From(first_, 0)}, rows_, key_width, plan_.small_panels), dk, true);
      Multiply({seen_, rows_, value_width}, {ReadOnly(weights_), true},
               Packed({dy.From(first_, 0)}, rows_, value_width, plan_.small_panels), dv, true);
    }
  }

 private:
  using Part = AttentionGeometry::Part;
  using Step = AttentionPlan::Step;

  // Beside a score above kLeastSeen, one below kHidden has a weight of exactly 0.
  static constexpr float kHidden = -1e30F;
  static constexpr float kLeastSeen = -1e20F;

  static Matrix<const float> ReadOnly(Matrix<float> x) { return {x.data, x.stride}; }

  int64_t OffsetOfHead(const Ints& strides) const {
    int64_t offset = 0;
    for (int64_t axis = plan_.g.scores.rank() - 3, rest = head_; axis >= 0;
         rest /= plan_.g.scores[axis--]) {
      offset += rest % plan_.g.scores[axis] * strides[axis];
    }
    return offset;
  }

  template <typename T>
  Matrix<T> Of(Part part, T* data) const {
    const Ints& strides = plan_.g.strides[part];
    return {data + OffsetOfHead(strides), strides.back()};
  }

  // A step's first operand, from the block's first query on.
  template <typename T>
  Matrix<const T> OperandOf(const Step& step) const {
    const T* data = args_.input<T>(step.input) + OffsetOfHead(step.strides);
    return Matrix<const T>{data, step.strides.end()[-2]}.From(first_, 0);
  }

  Panels<float> Packed(const Operand<float>& b, int64_t depth, int64_t width, size_t at) const {
    const Panels<float> panels = {At<float>(scratch_, at), depth};
    plan_.gemm->pack(b, width, panels, scratch_);
    return panels;
  }

  void Multiply(const GemmSizes& sizes, const Operand<float>& a, const Panels<float>& b,
                Matrix<float> c, bool adds = false) const {
    plan_.gemm->multiply(sizes, a, b, c, adds, {}, scratch_);
  }

  // Whether a mask hides these keys from every query of the block.
  bool Hides(const Step& step, int64_t key, int64_t count) const {
    if (step.strides.back() == 0) return false;
    const int64_t rows = step.strides.end()[-2] == 0 ? 1 : rows_;
    if (step.kind == ScoreStep::kAdd) {
      const Matrix<const float> bias = OperandOf<float>(step);
      for (int64_t i = rows - 1; i >= 0; --i) {
        if (!(Vectors().peak(bias.From(i, key).data, count) <= kHidden)) return false;
      }
      return true;
    }
    const Matrix<const uint8_t> holds = OperandOf<uint8_t>(step);
    const auto keeps = [&](uint8_t byte) {
      return (byte != 0) == (step.kind == ScoreStep::kKeepWhere);
    };
    for (int64_t i = rows - 1; i >= 0; --i) {
      if (std::ranges::any_of(std::span(holds.From(i, key).data, count), keeps)) return false;
    }
    return *args_.input<float>(step.input + 1) <= kHidden;
  }

  int64_t KeysInSight() const {
    constexpr int64_t kKeysAtOnce = 16;
    int64_t seen = plan_.keys;
    // A later factor might bring a hidden score back, and so might a later fill.
    for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
      if (step->kind < ScoreStep::kAdd) break;
      while (seen > kKeysAtOnce) {
        const int64_t key = (seen - 1) / kKeysAtOnce * kKeysAtOnce;
        if (!Hides(*step, key, seen - key)) break;
        seen = key;
      }
      if (step->kind != ScoreStep::kAdd && !(*args_.input<float>(step->input + 1) <= kHidden))
        break;
    }
    return seen;
  }

  // A gradient goes back through a step as the scores went, but for what is added or filled in.
  void Apply(const Step& step, int64_t first_row, int64_t rows, Matrix<float> x,
             bool is_gradient) const {
    const bool is_flat = step.strides.back() == 0;
    if (step.kind >= ScoreStep::kKeepWhere) {
      const float fill = is_gradient ? 0 : *args_.input<float>(step.input + 1);
      const Matrix<const uint8_t> holds = OperandOf<uint8_t>(step).From(first_row, 0);
      const bool keeps = step.kind == ScoreStep::kKeepWhere;
      float* const fills = At<float>(scratch_, plan_.factors);
      std::fill_n(fills, seen_, fill);
      for (int64_t i = 0; i < rows; ++i) {
        float* const row = x.From(i, 0).data;
        const void* operands[] = {holds.From(i, 0).data, keeps ? row : fills, keeps ? fills : row};
        if (!is_flat) {
          Vectors().step(ScalarOp::kWhere)(operands, row, seen_);
        } else if ((*holds.From(i, 0).data != 0) != keeps) {
          std::fill_n(row, seen_, fill);
        }
      }
      return;
    }
    if (is_gradient && step.kind == ScoreStep::kAdd) return;
    const Matrix<const float> operand = OperandOf<float>(step).From(first_row, 0);
    for (int64_t i = 0; i < rows; ++i) {
      float* const row = x.From(i, 0).data;
      const float* const by = operand.From(i, 0).data;
      if (step.kind != ScoreStep::kAdd) {
        Vectors().shift_and_scale(row, 0, step.kind == ScoreStep::kDivide ? 1 / *by : *by, row,
                                  seen_);
      } else if (is_flat) {
        Vectors().shift_and_scale(row, *by, 1, row, seen_);
      } else {
        Vectors().add_bias(by, seen_, row, 1, 0);
      }
    }
  }

  // Returns whether each query has a key in sight, so that those left out cannot matter.
  bool ComputeScores() {
    Multiply({rows_, plan_.g.key_width, seen_}, {q_.From(first_, 0)}, keys_, weights_);
    for (const Step& step : plan_.steps) Apply(step, 0, rows_, weights_, false);
    bool all_see = true;
    for (int64_t i = 0; i < rows_; ++i) {
      peaks_[i] = Vectors().peak(weights_.From(i, 0).data, seen_);
      all_see &= peaks_[i] > kLeastSeen;
    }
    return all_see;
  }

  void ComputeWeights(bool hides_nan) {
    rows_ = std::min(plan_.block, plan_.queries - first_);
    seen_ = KeysInSight();
    if (!ComputeScores() && seen_ < plan_.keys) {
      seen_ = plan_.keys;
      ComputeScores();
    }
    for (int64_t i = 0; i < rows_; ++i) {
      float* const row = weights_.From(i, 0).data;
      const float sum = Vectors().exponentials(row, -peaks_[i], row, seen_);
      if (std::isnan(sum) && (hides_nan || (plan_.guarded && peaks_[i] == -HUGE_VALF))) {
        std::fill_n(row, seen_, 0.0F);
      } else {
        Vectors().shift_and_scale(row, 0, 1 / sum, row, seen_);
      }
    }
  }

  int64_t ElementOf(int64_t i) const { return (head_ * plan_.queries + first_ + i) * plan_.keys; }

  // Draws what a Dropout of the whole scores would.
  void DropRow(int64_t i, float* row) const {
    const int64_t* random = args_.input<int64_t>(plan_.random_input);
    const RandomKey key = {static_cast<uint64_t>(random[0]), static_cast<uint32_t>(random[1]),
                           plan_.stream};
    const auto [outer, size, inner] = plan_.by_batch;
    const int64_t line = ElementOf(i) / inner;
    Drop(key, *args_.input<int64_t>(plan_.random_input + 1) + line % size,
         line / size * inner + ElementOf(i) % inner, seen_, plan_.rate, row, row);
  }

  // From the gradient of the dropped weights to that of q kᵀ. It drops the weights too.
  void BackThroughRow(int64_t i, float* slopes) const {
    float* const factors = At<float>(scratch_, plan_.factors);
    std::fill_n(factors, seen_, 1.0F);
    if (plan_.rate > 0) DropRow(i, factors);
    Vectors().softmax_gradient(factors, weights_.From(i, 0).data, slopes, seen_);
    if (plan_.gives_scores) {
      float* const all = args_.output<float>(3) + ElementOf(i);
      std::fill(std::copy_n(slopes, seen_, all), all + plan_.keys, 0.0F);
    }
    for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
      Apply(*step, i, 1, {slopes, 0}, true);
    }
  }

  const AttentionPlan& plan_;
  const KernelArgs& args_;
  const int64_t head_;
  void* const scratch_;
  const Matrix<const float> q_;
  const Matrix<float> weights_;
  const Panels<float> keys_;
  // The block in hand: its first query, their number, and the keys that they may see.
  int64_t first_ = 0;
  int64_t rows_ = 0;
  int64_t seen_ = 0;
  std::array<float, AttentionPlan::kMostQueries> peaks_{};
};

template <void (AttentionHead::*kRun)()>
Kernel MakeAttention(const OpContext& context) {
  const AttentionPlan plan(context);
  const auto run = [plan](const KernelArgs& args) {
    const int64_t scores = plan.queries * plan.keys;
    ForRanges(args, plan.g.scores.elements() / scores, GrainOf(4 * scores),
              [&](int64_t first, int64_t count, void* scratch) {
                for (int64_t head = first; head < first + count; ++head) {
                  (AttentionHead(plan, args, head, scratch).*kRun)();
                }
              });
  };
  return {.run = run, .piece_scratch_bytes = plan.scratch.bytes()};
}

const KernelFamily kAttentionKernels(CpuKernels(),
                                     {{"FusedAttention", MakeAttention<&AttentionHead::Forward>},
                                      {"FusedAttentionGrad",
                                       MakeAttention<&AttentionHead::Backward>}});

}  // namespace
}  // namespace gr::cpu
