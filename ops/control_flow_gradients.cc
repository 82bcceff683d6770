#include "graphrun/ops/control_flow_gradients.h"

#include <cmath>
#include <map>

#include "graphrun/base/messages.h"
#include "graphrun/graph/pull_back.h"
#include "graphrun/graph/subgraph.h"
#include "graphrun/ops/elementwise.h"
#include "graphrun/ops/matmul.h"
#include "graphrun/ops/shape.h"
#include "graphrun/ops/sizes.h"
#include "graphrun/ops/tracing.h"

namespace gr {
namespace {

using Values = std::vector<Value>;

Value OrZeros(const Value& gradient, const Value& like) {
  return gradient ? gradient : ZerosLike(like);
}

// The inputs, with a node of its own for each whose gradient is wanted. One may follow from
// another, or be given twice, but the op takes them as independent.
struct Independent {
  Independent(const GradientContext& context, int first) : all(context.inputs) {
    for (int i = first; i < std::ssize(all); ++i) {
      if (!context.wanted[i]) continue;
      places.push_back(i);
      wanted.push_back(all[i] = Identity(all[i]));
    }
  }

  Values ByInput(const Values& gradients) const {
    Values by_input(all.size());
    for (size_t k = 0; k < places.size(); ++k) by_input[places[k]] = gradients[k];
    return by_input;
  }

  Values all;
  Values wanted;
  std::vector<int> places;
};

// Scans back through the turns. It takes what the forward scan has stacked, and computes the rest
// of each turn again.
class ScanDifferentiator {
 public:
  explicit ScanDifferentiator(const GradientContext& context)
      : context_(context),
        body_(context.attrs.GetGraph("body").def()),
        carries_(static_cast<int>(context.attrs.GetInt("carries"))),
        first_other_(carries_ + static_cast<int>(context.attrs.GetInt("sequences"))),
        first_sum_(static_cast<int>(std::ssize(context.outputs) - context.attrs.GetInt("sums"))),
        recompute_(context.attrs.GetBool("recompute")) {}

  Values Run() {
    Values seeds;
    for (int k = 0; k < carries_; ++k) {
      if (IsFloat(context_.input(k).dtype()))
        seeds.push_back(OrZeros(context_.gradients[k], context_.outputs[k]));
    }
    Values sequences(context_.inputs.begin() + carries_, context_.inputs.begin() + first_other_);
    for (int k = carries_; k < first_sum_; ++k) {
      stacked_[body_.outputs[k].value] = sequences.size();
      sequences.push_back(context_.outputs[k]);
      if (context_.gradients[k]) sequences.push_back(context_.gradients[k]);
    }
    const Turn all = AddScan(
        seeds, sequences,
        [&](const Values& carried, const Values& slices) { return TurnBack(carried, slices); },
        !context_.attrs.GetBool("reverse"), recompute_);

    Values gradients(context_.inputs.size());
    for (int k = 0, next = 0; k < carries_; ++k) {
      if (IsFloat(context_.input(k).dtype())) gradients[k] = all.carries[next++];
    }
    for (const Share& share : shares_) {
      const Value term = share.kind == Share::kSummed ? all.summed[share.place]
                         : share.kind == Share::kStacked
                             ? all.stacked[share.place]
                             : MatMul(AsRows(all.stacked[share.place]),
                                      AsRows(all.stacked[share.place + 1]), {.transpose_a = true});
      gradients[share.input] = gradients[share.input] ? gradients[share.input] + term : term;
    }
    return gradients;
  }

 private:
  // Where a term of an input's gradient is among the results of the backward scan.
  struct Share {
    enum Kind : uint8_t { kStacked, kSummed, kProduct };
    int input;
    Kind kind;
    size_t place;
  };

  static Value AsRows(const Value& stacked) {
    const Sizes sizes = SizesOf(stacked);
    return ReshapeTo(stacked, {sizes[0] * sizes[1], sizes[2]});
  }

  Turn TurnBack(const Values& carried, const Values& slices) {
    Independent inputs(context_, first_other_);
    for (int i = 0; i < first_other_; ++i) {
      if (i < carries_ && !stacked_.contains({i}))
        Fail("a Scan must stack its carries to have a gradient");
      inputs.all[i] = slices[i < carries_ ? stacked_.at({i}) : i - carries_];
      if (i < carries_ ? IsFloat(inputs.all[i].dtype()) : context_.wanted[i]) {
        inputs.places.push_back(i);
        inputs.wanted.push_back(inputs.all[i]);
      }
    }
    const Values inlined = Inline(body_, slices[0].graph(), inputs.all);
    Values seeds;
    auto carry = carried.begin();
    size_t slice = first_other_ - carries_;
    for (int k = 0; k < std::ssize(context_.outputs); ++k) {
      if (k < carries_) {
        seeds.push_back(IsFloat(context_.input(k).dtype()) ? *carry++ : Value());
      } else if (k < first_sum_) {
        ++slice;
        seeds.push_back(context_.gradients[k] ? slices[slice++] : Value());
      } else {
        seeds.push_back(context_.gradients[k]);
      }
    }
    const Values gradients =
        inputs.ByInput(PullBack(ResultsAmong(body_, inlined), seeds, inputs.wanted));

    Turn turn;
    for (const auto& [value, place] : stacked_) {
      if (!body_.producer(value).is_leaf())
        turn.known.emplace_back(inlined[value.node].output(value.output), slices[place]);
    }
    for (int i = 0; i < std::ssize(gradients); ++i) {
      if (i < carries_ && IsFloat(inputs.all[i].dtype())) {
        turn.carries.push_back(OrZeros(gradients[i], inputs.all[i]));
      } else if (gradients[i] && i < first_other_) {
        shares_.push_back({i, Share::kStacked, turn.stacked.size()});
        turn.stacked.push_back(gradients[i]);
      } else if (gradients[i]) {
        AddUpOverTurns(i, gradients[i], turn);
      }
    }
    return turn;
  }

  // A weight's gradient is a product for each turn. As one product after the loop it is much
  // faster.
  void AddUpOverTurns(int input, const Value& gradient, Turn& turn) {
    const Graph graph = gradient.graph();
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the graph grows below.
    const Node node = gradient.node();
    const bool is_product = !recompute_ && node.Is("MatMul") && node.attrs.GetBool("transpose_a") &&
                            !node.attrs.GetBool("transpose_b") &&
                            HasPlainRows({graph, node.inputs[0]}) &&
                            HasPlainRows({graph, node.inputs[1]});
    if (is_product) {
      shares_.push_back({input, Share::kProduct, turn.stacked.size()});
      for (const ValueId operand : node.inputs) turn.stacked.emplace_back(graph, operand);
    } else {
      shares_.push_back({input, Share::kSummed, turn.summed.size()});
      turn.summed.push_back(gradient);
    }
  }

  const GradientContext& context_;
  const GraphDef& body_;
  const int carries_, first_other_, first_sum_;
  const bool recompute_;
  // By the body's value: its place among the backward scan's sequences.
  std::map<ValueId, size_t> stacked_;
  std::vector<Share> shares_;
};

// Up to `turns` to the power `levels` turns of a While, as scans within scans that skip what is
// over. Its gradient keeps `turns` sets of carries for each level, however long the loop runs.
Values BoundedLoop(const GraphDef& body, const Values& carries, const Values& others, int64_t turns,
                   int levels) {
  const Graph graph = carries[0].graph();
  const auto go_on = [&] {
    if (levels == 0) {
      Values arguments = carries;
      arguments.insert(arguments.end(), others.begin(), others.end());
      return ResultsAmong(body, Inline(body, graph, arguments));
    }
    const auto inner = [&](const Values& carried, const Values&) {
      return Turn{BoundedLoop(body, carried, others, turns, levels - 1)};
    };
    return AddScan(carries, {Iota(graph, turns)}, inner, /*reverse=*/false, /*recompute=*/true)
        .carries;
  };
  return Cond(carries[0], go_on, [&] { return carries; });
}

}  // namespace

Values ScanGradient(const GradientContext& context) { return ScanDifferentiator(context).Run(); }

Values WhileGradient(const GradientContext& context) {
  constexpr double kMostTurnsOfALevel = 64;
  const auto most = static_cast<double>(context.attrs.GetInt("most_turns"));
  const int levels =
      std::max(1, static_cast<int>(std::ceil(std::log(most) / std::log(kMostTurnsOfALevel))));
  const auto turns = static_cast<int64_t>(std::pow(most, 1.0 / levels)) + 1;
  const Independent inputs(context, 0);
  const auto others = inputs.all.begin() + context.attrs.GetInt("carries");
  const Values results =
      BoundedLoop(context.attrs.GetGraph("body").def(), {inputs.all.begin(), others},
                  {others, inputs.all.end()}, turns, levels);
  // The flag is false once the loop has ended. Taking it keeps a gradient from passing for that of
  // a loop that never does.
  const Values gradients = PullBack(results, context.gradients, inputs.wanted);
  Values checked;
  for (const Value& gradient : gradients)
    checked.push_back(gradient ? Where(context.output(), 0, gradient) : gradient);
  return inputs.ByInput(checked);
}

Values CondGradient(const GradientContext& context) {
  const Independent inputs(context, 1);
  const auto back_through = [&](std::string_view name) {
    return [&, name] {
      const GraphDef& body = context.attrs.GetGraph(name).def();
      const Values inlined =
          Inline(body, context.input(0).graph(), {inputs.all.begin() + 1, inputs.all.end()});
      Values gradients = PullBack(ResultsAmong(body, inlined), context.gradients, inputs.wanted);
      for (size_t k = 0; k < gradients.size(); ++k)
        gradients[k] = OrZeros(gradients[k], inputs.wanted[k]);
      return gradients;
    };
  };
  return inputs.ByInput(Cond(context.input(0), back_through("then"), back_through("else")));
}

}  // namespace gr
