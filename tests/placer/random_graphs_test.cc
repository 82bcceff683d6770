// Random graphs of ops that merge, part and mix the batch. One tower has nothing inserted, so it
// gives the values and gradients that all other layouts must have.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "graphrun/graph/autodiff.h"
#include "tests/placer/support.h"
#include "tests/runtime/distributed/workers.h"

namespace gr::testing {
namespace {

constexpr int64_t kRowsFed = 5;
constexpr int64_t kLengthFed = 3;

class GraphGrower {
 public:
  explicit GraphGrower(int seed, bool with_scopes = false) : random_(seed) {
    const Value x = g_.Input("x", kFloat64, {kBatch, kAnyDim, 4});
    batch_ = SizeAlong(x, 0);
    length_ = SizeAlong(x, 1);
    pool_.push_back(nn::Dense("first", x, 4));
    for (const size_t ops = 5 + Below(26); pool_.size() <= ops;) {
      const Value& from = pool_[Below(4) > 0 ? pool_.size() - 1 : Below(pool_.size())];
      const Value next = with_scopes && Below(3) == 0 ? StepInScope(from) : Step(from);
      if (next && IsSmall(next)) pool_.push_back(next);
    }
    const Value other = pool_[Below(pool_.size())];
    g_.Output("last", pool_.back());
    g_.Output("other", other);
    const Value loss = ReduceMean(Square(pool_.back() - 0.3)) + ReduceSum(Sin(other)) * 0.01;
    g_.Output("loss", loss);
    const std::vector<Value> weights = nn::TrainableVariables(g_);
    const std::vector<Value> gradients = Gradients(loss, weights);
    for (size_t i = 0; i < weights.size(); ++i) g_.Output("d " + weights[i].name(), gradients[i]);
    g_.Output("d x", Gradients(loss, {x})[0]);
    nn::Sgd({.rate = 0.05}).Minimize(loss);
  }

  const Graph& graph() const { return g_; }

 private:
  size_t Below(size_t count) { return random_() % count; }

  // As fed, or a guess for a size that is no product.
  bool IsSmall(const Value& x) const {
    int64_t elements = 1;
    for (Size size : SizesOf(x)) {
      for (const auto& [symbol, fed] : {std::pair(batch_, kRowsFed), {length_, kLengthFed}}) {
        for (; size.DividedExactly(symbol); elements *= fed) size = size / symbol;
      }
      elements *= size.known() ? size.number() : 40;
    }
    return elements <= 2000 && x.rank() >= 1 && x.rank() <= 5;
  }

  Value Merged(const Value& x, int axis) {
    if (axis + 1 == x.rank()) return {};
    Sizes sizes = SizesOf(x);
    sizes[axis] = Below(2) == 0 ? Size(-1) : sizes[axis] * sizes[axis + 1];
    sizes.erase(sizes.begin() + axis + 1);
    const bool is_plain = sizes[axis].Is(-1) && std::ranges::all_of(sizes, &Size::known);
    if (!is_plain) return ReshapeTo(x, sizes);
    Shape shape;
    for (const Size& size : sizes) shape.push_back(size.number());
    return Reshape(x, shape);
  }

  // Either factor may come first, which can deal the elements out to other rows.
  Value Parted(const Value& x, int axis) {
    const Size factor = Sizes{batch_, batch_, length_, 2}[Below(4)];
    Sizes sizes = SizesOf(x);
    const std::optional<Size> rest = sizes[axis].DividedExactly(factor);
    if (!rest || rest->Is(1)) return {};
    sizes[axis] = factor;
    sizes.insert(sizes.begin() + axis + static_cast<int>(Below(2)), *rest);
    return ReshapeTo(x, sizes);
  }

  Value Permuted(const Value& x) {
    Ints order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    const size_t first = Below(order.size());
    std::swap(order[first], order[Below(order.size())]);
    return Transpose(x, order);
  }

  Value Places(const Value& x, int axis) {
    Sizes sizes(x.rank(), 1);
    sizes[axis] = SizeAlong(x, axis);
    return Cast(ReshapeTo(Iota(g_, sizes[axis]), sizes), kFloat64);
  }

  Value Step(const Value& x) {
    const int axis = static_cast<int>(Below(x.rank()));
    const Size size = SizeAlong(x, axis);
    const std::string name = fmt::format("layer{}", layers_++);
    const bool has_channels = x.rank() > 1 && x.shape().back() > 1;
    const Value& earlier = pool_[Below(pool_.size())];
    switch (Below(24)) {
      case 0:
      case 1:
      case 2:
        return Merged(x, axis);
      case 3:
      case 4:
      case 5:
        return Parted(x, axis);
      case 6:
      case 7:
        return Permuted(x);
      case 8:
      case 9:
        return has_channels ? Tanh(nn::Dense(name, x, 2 + 2 * static_cast<int>(Below(2))))
                            : Value();
      case 10:
        return SizesOf(earlier) == SizesOf(x) ? Sin(x) * earlier : Value();
      case 11:
        return Softmax(x, axis);
      case 12:
        return Tanh(CumSum(x, axis));
      case 13:
        return x - ReduceMean(Square(x), {axis}, true);
      case 14:
        return Below(2) == 0 ? Sin(x - ReduceMax(x, {axis}, true)) : ReduceMean(x, {axis});
      case 15:
        return x - 0.5 * Slice(x, axis, 0, 1);
      case 16:
        return Below(2) == 0 ? Strided(x, axis, size - 1, size, -1) : Concat({x, Sin(x)}, axis);
      case 17:
        return Dropout(x, 0.3);
      case 18:
        return x + 0.1 * RandomNormalLike(x);
      case 19:
        return x * Cos(Places(x, axis));
      case 20:
        return x.rank() > 1 ? Tanh(BatchMatMul(x, Sin(x), {axis == 0, axis != 0})) : Value();
      case 21:
        return has_channels ? nn::LayerNorm(name, x, {.epsilon = 0.1}) : Value();
      case 22:
        return has_channels ? nn::BatchNorm(name, x, {.epsilon = 0.1}) : Value();
      default:
        return x * g_.Variable(name, {}, Initializer::Constant(1), {kFloat64}) /
               Sqrt(Cast((size + 1).In(g_), kFloat64));
    }
  }

  // Only values with rows may leave a scope.
  Value StepInScope(const Value& x) {
    const Sizes sizes = SizesOf(x);
    const int axis =
        static_cast<int>(std::ranges::find_if(sizes, &Size::is_per_row) - sizes.begin());
    if (axis == x.rank() || std::ranges::count_if(sizes, &Size::has_batch) > 1) return {};
    const std::string name = fmt::format("layer{}", layers_++);
    const size_t choice = Below(5);
    if (choice < 2) {
      if (x.rank() < 2 || x.shape().back() < 2) return {};
      return nn::BatchNorm(
          name, x, {.epsilon = 0.1, .per_tower = choice == 0, .per_micro_batch = choice == 1});
    }
    const Value w = g_.Variable(name, {}, Initializer::Constant(1), {kFloat64});
    const PerTower own(g_);
    if (choice == 2) return Tanh(x * w);
    return choice == 3 ? Softmax(x * w, axis) : Sin(x + ReduceSum(x * x, {axis}, true) * w * 0.1);
  }

  std::mt19937 random_;
  Graph g_;
  Size batch_;
  Size length_;
  std::vector<Value> pool_;
  int layers_ = 0;
};

// The outputs in training mode and, after a step, the variables.
TensorMap ValuesAndGradients(const Graph& graph, const SessionOptions& options) {
  const Feeds batch = {{"x", Wavy({kRowsFed, kLengthFed, 4}, 1, kFloat64)}};
  Session session(graph, options);
  VerifyPlaced(session.placed());
  TensorMap results = session.Run(batch, {}, /*training=*/true);
  session.TrainShare(OwnShare(session, batch), kRowsFed);
  results.merge(session.Weights());
  return results;
}

void ExpectOneAnswer(int seed) {
  SCOPED_TRACE(fmt::format("seed {}", seed));
  const GraphGrower grower(seed);
  const Graph& graph = grower.graph();
  const auto on = [](int towers, int micro_batches) {
    return SessionOptions{
        .towers = towers, .devices = "cpu:0", .threads = 1, .micro_batches = micro_batches};
  };
  const TensorMap whole = ValuesAndGradients(graph, on(1, 1));
  const SessionOptions of_job = on(seed % 2 == 0 ? 3 : 7, seed % 3 == 0 ? 2 : 1);
  TensorMap in_one_process;
  for (const SessionOptions& options : {on(2, 1), on(3, 1), on(7, 1), on(1, 3), of_job}) {
    SCOPED_TRACE(fmt::format("{} towers, {} micro-batches", options.towers, options.micro_batches));
    in_one_process = ValuesAndGradients(graph, options);
    for (const auto& [name, value] : whole) {
      const Tensor& got = in_one_process.at(name);
      ASSERT_EQ(ToString(got.type()), ToString(value.type())) << name;
      ASSERT_THAT(got.ToDoubles(),
                  ::testing::Pointwise(::testing::DoubleNear(1e-9), value.ToDoubles()))
          << name;
    }
  }
  OnWorkers(3, of_job, [&](const SessionOptions& options, int rank) {
    SCOPED_TRACE(fmt::format("seed {}, worker {}", seed, rank));
    const TensorMap results = ValuesAndGradients(graph, options);
    for (const auto& [name, value] : in_one_process) ASSERT_TRUE(results.at(name) == value) << name;
  });
}

int GraphsToTry() {
  const char* asked = std::getenv("GRAPHRUN_TEST_GRAPHS");
  return asked != nullptr ? std::stoi(asked) : 40;
}

TEST(RandomOps, AgreeOnAnyTowersAndKeepTheirBitsOnThreeWorkers) {
  for (int seed = 0; seed < GraphsToTry(); ++seed) {
    EXPECT_NO_THROW(ExpectOneAnswer(seed)) << "seed " << seed;
  }
  // A batch norm of a mean over the rows.
  for (const int seed : {175, 490}) ExpectOneAnswer(seed);
}

// With scopes the loss depends on the cut, but its gradient must still be its slope.
void ExpectGradientIsSlope(int seed) {
  const GraphGrower grower(seed, /*with_scopes=*/true);
  const Tensor x = Wavy({kRowsFed, kLengthFed, 4}, 1, kFloat64);
  const Tensor direction = Wavy(x.shape(), 2, kFloat64);
  for (const auto& [towers, micro_batches] : {std::pair{3, 1}, {2, 2}}) {
    // Each session draws the same random numbers.
    const auto at = [&, towers = towers, micro_batches = micro_batches](double step) {
      Tensor moved(x.type());
      for (int64_t i = 0; i < x.elements(); ++i) moved.Set(i, x.At(i) + step * direction.At(i));
      return Session(grower.graph(), {.towers = towers,
                                      .devices = "cpu:0",
                                      .threads = 1,
                                      .micro_batches = micro_batches})
          .Run({{"x", moved}}, {"loss", "d x"}, /*training=*/true);
    };
    const std::vector<double> gradient = at(0).at("d x").ToDoubles();
    const std::vector<double> along = direction.ToDoubles();
    EXPECT_NEAR(std::inner_product(gradient.begin(), gradient.end(), along.begin(), 0.0),
                (at(1e-6).at("loss").At(0) - at(-1e-6).at("loss").At(0)) / 2e-6, 1e-6)
        << "seed " << seed << ", " << towers << " towers";
  }
}

TEST(RandomOps, GradientsPassThroughPerTowerScopes) {
  for (int seed = 0; seed < GraphsToTry(); ++seed) {
    EXPECT_NO_THROW(ExpectGradientIsSlope(seed)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace gr::testing
