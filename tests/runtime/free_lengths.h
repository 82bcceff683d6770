// Models of an input "x", float32[batch,?,4], on which the passes decide by the length.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "graphrun/graphrun.h"

namespace gr::testing {

inline Graph SequenceModel(const std::function<Value(const Value&)>& layers) {
  Graph g;
  const Value y = layers(nn::Dense("first", g.Input("x", kFloat32, {kBatch, kAnyDim, 4}), 8));
  g.Output("y", y);
  nn::Adam().Minimize(g.Metric("loss", nn::MeanOverRows(ReduceMean(Square(y), {1, 2}))));
  return g;
}

// Its masks are folded only while they are small, and a length may equal any of its other sizes.
inline Graph AttentionModel() {
  return SequenceModel([](Value x) {
    x = x + nn::Embedding("places", Iota(x.graph(), SizeAlong(x, 1)), 100, 8);
    x = x + nn::MultiHeadAttention("attention", nn::LayerNorm("norm", x), 2, {.causal = true});
    return nn::Dropout(Relu(nn::Dense("last", x, 12)), 0.1);
  });
}

inline Graph ConvModel(const Padding& padding = Padding::Explicit({2, 1, 2, 1})) {
  return SequenceModel([&](const Value& x) {
    const Value y = nn::Conv2D("conv", ExpandDims(x, {3}), 3, 3, {.padding = padding});
    return ReduceSum(MaxPool(Relu(y)), {3});
  });
}

// The gradients of the slices are joined only at the length 50. Some sizes stop growing, and some
// constants.
inline Graph SlicedModel() {
  return SequenceModel([](const Value& x) {
    const Size length = SizeAlong(x, 1);
    const Value scale = Cast(Smaller(length, 20).In(x.graph()), kFloat32);
    const Value shift = Cast((length / 3).In(x.graph()), kFloat32);
    const Value start = ReduceSum(Tanh(Slice(x, 1, 0, 21)), {1}, true);
    return start * scale + Sin(Slice(x, 1, -29)) * shift + 7;
  });
}

inline std::vector<Graph> FreeLengthModels() {
  return {AttentionModel(), ConvModel(), SlicedModel()};
}

// From 1 to `most`.
inline std::vector<int64_t> ShuffledLengths(int64_t most, int seed = 0) {
  std::vector<int64_t> lengths(most);
  std::iota(lengths.begin(), lengths.end(), 1);
  std::ranges::shuffle(lengths, std::mt19937(seed));
  return lengths;
}

inline Feeds Sequences(int64_t rows, int64_t length) {
  Tensor x(kFloat32, {rows, length, 4});
  for (int64_t i = 0; i < x.elements(); ++i) x.Set(i, std::sin(static_cast<double>(i + length)));
  return {{"x", x}};
}

// Takes each step, two at a time, in one session, and again in sessions that know no other shape.
inline void ExpectTheBitsOfFreshSessions(const std::function<Session()>& open,
                                         const std::vector<Feeds>& batches) {
  Session rotating = open();
  SessionState state = rotating.State();
  rotating.StartTrain(batches[0]);
  for (size_t i = 0; i < batches.size(); ++i) {
    if (i + 1 < batches.size()) rotating.StartTrain(batches[i + 1]);
    Session fresh = open();
    fresh.SetState(state);
    ASSERT_EQ(rotating.FinishTrain().at("loss").value, fresh.Train(batches[i]).at("loss").value);
    state = fresh.State();
  }
  ASSERT_TRUE(rotating.State().variables == state.variables);
  for (const Feeds& batch : batches) {
    Session fresh = open();
    fresh.SetState(state);
    ASSERT_TRUE(rotating.Run(batch) == fresh.Run(batch));
  }
}

}  // namespace gr::testing
