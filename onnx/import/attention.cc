// Attention and its rotary positions, in the plain ops that a plan fuses.
#include <cmath>

#include "graphrun/onnx/import/operator.h"
#include "graphrun/ops/ops.h"

namespace gr::onnx_import {
namespace {

// [batch, heads, places, width], from that or from [batch, places, heads * width].
Array ByHead(const Call& call, int input, std::string_view heads_name) {
  const Array& x = call.input(input);
  if (x.rank() == 4) return x;
  const int64_t heads = x.rank() == 3 ? call.Int(heads_name) : 0;
  if (heads < 1)
    Fail("expected 4 axes, or 3 and a number of heads, but got {}", ToString(x.sizes()));
  return x.Reshaped({x.size(0), x.size(1), heads, x.size(2) / heads}).Transposed({0, 2, 1, 3});
}

Array AsGiven(const Call& call, const Array& y) {
  if (call.input().rank() == 4) return y;
  return y.Transposed({0, 2, 1, 3}).Reshaped({y.size(0), y.size(2), y.size(1) * y.size(3)});
}

// Each head of the keys or values serves several neighbouring heads of the queries.
Array ForEachQueryHead(const Array& x, const Size& heads) {
  if (x.size(1) == heads) return x;
  const Array copies = Expanded(Unsqueezed(x, 2), {1, 1, heads / x.size(1), 1, 1});
  return copies.Reshaped({x.size(0), heads, x.size(2), x.size(3)});
}

Array Hidden(const Array& bias, const Array& seen) {
  return Combine({bias, seen}, [](const Values& v) { return Where(v[1], v[0], -HUGE_VAL); });
}

Array AtMost(const Array& a, const Array& b) {
  return Combine({a, b}, [](const Values& v) { return v[0] <= v[1]; });
}

// What is added to the scores, if anything.
std::optional<Array> BiasOf(const Call& call, const Array& q, const Size& keys) {
  Graph graph = call.graph();
  const int64_t left = call.Int("left_window_size", -1);
  const int64_t right = call.Flag("is_causal") ? 0 : call.Int("right_window_size", -1);
  if (!call.has_input(3) && !call.has_input(6) && left < 0 && right < 0) return std::nullopt;
  Array bias(graph.Scalar(0, q.dtype()));
  if (call.has_input(3)) {
    const Array& mask = call.input(3);
    bias = mask.dtype() == kBool ? Hidden(bias, mask) : CastTo(mask, q.dtype());
    if (bias.rank() > 0 && bias.size(-1) != keys) {
      const Frame frame({bias}, {bias.rank() - 1});
      const Value hidden = graph.Scalar(-HUGE_VAL, q.dtype());
      const Size missing = keys - bias.size(-1);
      bias = frame.Result(
          Pad(frame.value(), frame.axis(bias.rank() - 1), 0, missing, PadMode::kConstant, hidden),
          {keys});
    }
  }
  const Array key = Along(Places(graph, keys), 1, 2);
  // A query's place among the keys.
  Array query = Along(Places(graph, q.size(2)), 0, 2);
  if (call.has_input(4)) query = query + Array(call.input(4).size(2).In(graph));
  if (call.has_input(6)) {
    const Array valid = Along(call.input(6), 0, 4);
    query = query + valid.With(valid.stored() - q.size(2).In(graph));
    bias = Hidden(bias, AtMost(key, valid.With(valid.stored() - 1)));
  }
  if (right >= 0) bias = Hidden(bias, AtMost(key, query.With(query.stored() + right)));
  if (left >= 0) bias = Hidden(bias, AtMost(query.With(query.stored() - left), key));
  return bias.WithRank(4);
}

Binding ConvertAttention(Call& call) {
  const Array q = ByHead(call, 0, "q_num_heads");
  Array k = ByHead(call, 1, "kv_num_heads");
  Array v = ByHead(call, 2, "kv_num_heads");
  if (call.has_input(4)) k = Joined({call.input(4), k}, 2);
  if (call.has_input(5)) v = Joined({call.input(5), v}, 2);
  call.Give(1, k);
  call.Give(2, v);
  const int64_t shown = call.Int("qk_matmul_output_mode", 0);

  Array scores = MatrixProduct(q, ForEachQueryHead(k, q.size(1)).Transposed({0, 1, 3, 2}));
  const Value scale = call.has("scale") ? call.graph().Scalar(call.Float("scale"), q.dtype())
                                        : 1 / Sqrt(Cast(q.size(3).In(call.graph()), q.dtype()));
  scores = scores.With(scores.stored() * scale);
  if (shown == 0) call.Give(3, scores);
  if (const double cap = call.Float("softcap", 0); cap > 0)
    scores = scores.With(Tanh(scores.stored() / cap) * cap);
  if (shown == 1) call.Give(3, scores);
  const std::optional<Array> bias = BiasOf(call, q, k.size(2));
  if (shown == 2) call.Give(3, bias ? scores + *bias : scores);

  // A query that sees no key attends to all and is zeroed afterwards, so that no NaN arises.
  std::optional<Array> blind;
  const auto unless_blind = [&](const Array& x) {
    return blind ? Combine({x, *blind}, [](const Values& in) { return Where(in[1], 0, in[0]); })
                 : x;
  };
  if (bias) {
    const Array peak = MaxOver(bias->With(StopGradient(bias->stored())), {3});
    blind = peak.With(Equal(peak.stored(), -HUGE_VAL));
    scores = scores + unless_blind(*bias);
  }
  const DType exact = call.Type("softmax_precision", kFloat32) == kFloat64 ? kFloat64 : q.dtype();
  const Array weights = CastTo(SoftmaxAlong(CastTo(scores, exact), 3), q.dtype());
  if (shown == 3) call.Give(3, unless_blind(weights));
  return AsGiven(call, unless_blind(MatrixProduct(weights, ForEachQueryHead(v, q.size(1)))));
}

Binding ConvertRotaryEmbedding(Call& call) {
  const Array x = ByHead(call, 0, "num_heads");
  const int64_t given = call.Int("rotary_embedding_dim", 0);
  const Size width = given > 0 ? Size(given) : x.size(3);
  const Size half = width / 2;
  const auto table = [&](int input) {
    const Array& all = call.input(input);
    const Array by_place = call.has_input(3) ? Gathered(all, call.input(3), 0) : all;
    if (by_place.rank() != 3) Fail("the sines and cosines {} do not fit", ToString(all.sizes()));
    return Unsqueezed(Part(by_place, 2, 0, half), 1);
  };
  const Array cos = table(1);
  const Array sin = table(2);
  const bool interleaved = call.Flag("interleaved");
  const Array first = Part(x, 3, 0, half, interleaved ? 2 : 1);
  const Array second = Part(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  const Array first_along = first * cos;
  const Array second_along = second * cos;
  const int axis = interleaved ? 4 : 3;
  const Array real = Unsqueezed(first_along - second * sin, axis);
  const Array imaginary = Unsqueezed(second_along + first * sin, axis);
  Array y = Joined({real, imaginary}, axis).Reshaped({x.size(0), x.size(1), x.size(2), width});
  if (width != x.size(3)) y = Joined({y, Part(x, 3, width, x.size(3) - width)}, 3);
  return AsGiven(call, y);
}

}  // namespace

std::vector<Operator> AttentionOperators() {
  return {
      {"Attention", ConvertAttention, 3, 7, 4,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size scale softcap softmax_precision"},
      {"RotaryEmbedding", ConvertRotaryEmbedding, 3, 4, 1,
       "interleaved num_heads rotary_embedding_dim"},
  };
}

}  // namespace gr::onnx_import
