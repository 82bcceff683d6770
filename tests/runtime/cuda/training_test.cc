// Whole sessions. Each test runs on the GPUs if there are any, and always on the test device.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <latch>

#include "graphrun/base/messages.h"
#include "graphrun/graph/autodiff.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/nn/nn.h"
#include "graphrun/onnx/import.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/cuda/fallback.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/fit.h"
#include "graphrun/train/predict.h"
#include "tests/runtime/cuda/delayed_device.h"
#include "tests/runtime/cuda/large_models.h"
#include "tests/runtime/distributed/workers.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/trajectory.h"

namespace gr::testing {
namespace {

// A user's op, which has a kernel on the CPU alone. It doubles its input, and refuses one above 50.
const OpFamily kOps({{
    .name = "DoubleOnCpu",
    .infer = [](const OpContext& c) { return std::vector{c.input(0)}; },
    .gradient = [](const GradientContext& c) { return std::vector{c.gradient() * 2}; },
    .elementwise = true,
}});

std::atomic<int> doublings;

Kernel MakeDouble(const OpContext& context) {
  return {[count = context.output().shape.elements()](const KernelArgs& args) {
    ++doublings;
    for (int64_t i = 0; i < count; ++i) {
      if (args.input<float>(0)[i] > 50) Fail("{} is too large", args.input<float>(0)[i]);
      args.output<float>()[i] = 2 * args.input<float>(0)[i];
    }
  }};
}
const KernelFamily kKernels(CpuKernels(), {{"DoubleOnCpu", MakeDouble}});

// Has dropout, Adam, a convolution and two stages, and is quick on a CPU.
Graph SmallModel(bool falls_back = false) {
  Graph g;
  const auto twice = [&](const Value& x) { return falls_back ? g.Add("DoubleOnCpu", {x}) : x * 2; };
  const Value labels = g.Input("labels", kInt64, {kBatch});
  Value x = twice(g.Input("x", kFloat32, {kBatch, 6, 6, 2}));
  x = nn::Flatten(MaxPool(Relu(nn::Conv2D("conv", x, 4, 3))));
  x = Dropout(twice(Tanh(nn::Dense("hidden", x, 12))), 0.25);
  {
    const OnSplitDevice second(g, 1);
    x = nn::Dense("out", x, 5);
  }
  nn::Adam({.rate = 0.01}).Minimize(g.Metric("loss", nn::CrossEntropy(x, labels)));
  g.Output("logits", x);
  return g;
}

Feeds Batch(int number, int64_t rows = 13) {
  Tensor x(kFloat32, {rows, 6, 6, 2});
  Tensor labels(kInt64, {rows});
  for (int64_t i = 0; i < x.elements(); ++i) x.Set(i, std::sin(0.37 * i + number));
  for (int64_t i = 0; i < rows; ++i) labels.Set(i, (i * 3 + number) % 5);
  return {{"x", x}, {"labels", labels}};
}

// Overlapped steps, enough for each slot to be captured and replayed. One batch leaves towers
// empty.
TensorMap Trained(Session session) {
  std::vector<Feeds> batches(8);
  for (int step = 0; step < 8; ++step) batches[step] = Batch(step, step == 5 ? 2 : 13);
  std::vector<double> losses;
  session.StartTrain(batches[0]);
  for (size_t next = 1; next <= batches.size(); ++next) {
    if (next < batches.size()) session.StartTrain(batches[next]);
    losses.push_back(session.FinishTrain().at("loss").value);
  }
  TensorMap outcome = session.Weights();
  outcome["losses"] = Tensor::Of({std::ssize(losses)}, losses);
  return outcome;
}

double Distance(const Tensor& a, const Tensor& b) {
  EXPECT_EQ(a.shape(), b.shape());
  double squares = 0;
  for (int64_t i = 0; i < a.elements(); ++i) squares += std::pow(a.At(i) - b.At(i), 2);
  return std::sqrt(squares);
}

void ExpectWithinRounding(const TensorMap& got, const TensorMap& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (const auto& [name, value] : expected) {
    EXPECT_LE(Distance(got.at(name), value), 1e-4 * Distance(value, Tensor(value.type()))) << name;
  }
}

// The parameter says whether the GPUs are real.
class Training : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && FindGpus().gpus.empty()) GTEST_SKIP() << FindGpus().why_none;
  }

  // Memories take the machine's GPUs in turn. The test device has three.
  Session Open(const Graph& graph, int memories, SessionOptions options = {}) {
    std::vector<std::string> ids;
    device_ = {.cards = {}, .seed = device_.seed + 1};
    for (int memory = 0; memory < memories; ++memory) {
      const int card =
          GetParam() ? FindGpus().gpus[memory % FindGpus().gpus.size()].id : memory % 3;
      device_.cards.push_back(card);
      ids.push_back(std::to_string(card));
    }
    options.devices = "gpu:" + Join(ids, ",");
    if (GetParam()) return Session(graph, options);
    return Session::Internal::Open(graph, options, MakeDelayedBackend(device_, options.gpu));
  }

  void FollowReference(const std::string& model, int towers) {
    Session session = Open(Load(SourcePath("examples/graphs/" + model + ".pbtxt")), towers);
    EXPECT_TRUE(FollowsReference(RunTrajectory(session, model), model)) << towers << " towers";
  }

  // After three good steps, so that the bad one and the one behind it are replayed graphs.
  template <typename E>
  void ExpectHarmlessFailure(const Graph& graph, const Feeds& bad,
                             std::initializer_list<const char*> message) {
    for (const int memories : {1, 3}) {
      SCOPED_TRACE(memories);
      Session session = Open(graph, memories, {.towers = 3});
      Session unharmed = Open(graph, memories, {.towers = 3});
      for (int step = 0; step < 3; ++step) {
        session.Train(Batch(step));
        unharmed.Train(Batch(step));
      }
      const Feeds good = Batch(3);
      session.StartTrain(bad);
      session.StartTrain(good);
      EXPECT_TRUE(Refuses<E>([&] { session.FinishTrain(); }, message));
      EXPECT_TRUE(session.Weights() == unharmed.Weights());
      // This shows the optimizer's state, and the copies in the other memories.
      EXPECT_TRUE(Trained(std::move(session)) == Trained(std::move(unharmed)));
    }
  }

  DelayedDeviceOptions device_;
};

TEST_P(Training, FollowsTheMlpReference) {
  for (const int towers : {1, 4}) FollowReference("mnist_mlp", towers);
}

TEST_P(Training, FollowsTheCnnReference) {
  for (const int towers : {1, 4}) FollowReference("fashion_cnn", towers);
}

TEST_P(Training, AgreesWithTheCpu) {
  const Graph graph = SmallModel();
  ExpectWithinRounding(Trained(Open(graph, 1)), Trained(Session(graph, {.devices = "cpu:0"})));
}

TEST_P(Training, FetchesSmallAndLargeResults) {
  const Graph graph = SmallModel();
  Session cpu(graph, {.devices = "cpu:0"});
  Session gpu = Open(graph, 2);
  for (const int64_t rows : {1, 5000, 5000, 5000}) {
    const Feeds batch = Batch(static_cast<int>(rows), rows);
    ExpectWithinRounding(gpu.Run(batch), cpu.Run(batch));
  }
}

TEST_P(Training, UploadsPinnedFeedsFromWhereTheyLie) {
  const Graph graph = SmallModel(true);
  Session staging = Open(graph, 2, {.towers = 3});
  Session session = Open(graph, 2, {.towers = 3});
  for (int step = 0; step < 4; ++step) {
    const Feeds batch = Batch(step, 900);
    Tensor x = session.PinnedTensor(batch[0].value.type());
    ASSERT_TRUE(x == Tensor(x.type()));
    std::ranges::copy(batch[0].value.values<float>(), x.data<float>());
    EXPECT_EQ(session.Train({{"x", x}, batch[1]}).at("loss").value,
              staging.Train(batch).at("loss").value);
    EXPECT_TRUE(GetParam() || device_.log->copied_from.contains(x.raw()));
  }
  EXPECT_TRUE(session.Weights() == staging.Weights());
}

TEST_P(Training, HasTheSameBitsOnAnyLayout) {
  const Graph graph = SmallModel();
  const TensorMap expected = Trained(Open(graph, 1, {.towers = 4}));
  const auto same = [&](int memories, const PlacerOptions& placer, const GpuOptions& gpu = {}) {
    return Trained(Open(graph, memories, {.towers = 4, .placer = placer, .gpu = gpu})) == expected;
  };
  EXPECT_TRUE(same(1, {}, {.capture = false}));
  EXPECT_TRUE(same(1, {}, {.streams = 1}));
  for (const int memories : {2, 3, 4}) EXPECT_TRUE(same(memories, {})) << memories;
  EXPECT_TRUE(same(4, {}, {.capture = false}));
  EXPECT_TRUE(same(4, {.routing = Routing::kHierarchical}));
  EXPECT_TRUE(same(4, {.routing = Routing::kOneDevice}));
  EXPECT_TRUE(same(4, {.bucket_bytes = 100}));
  EXPECT_TRUE(same(4, {.shard_optimizer = true}));
  try {
    EXPECT_TRUE(same(3, {}, {.links = GpuLinks::kPeer}));
  } catch (const InputError& error) {
    // Healthy cards need not have peer access.
    EXPECT_TRUE(GetParam() && std::strstr(error.what(), "no peer access")) << error.what();
  }
  EXPECT_TRUE(same(3, {}, {.links = GpuLinks::kHost}));
}

TEST_P(Training, HasTheSameBitsInAPipeline) {
  const Graph graph = SmallModel();
  const TensorMap whole = Trained(Open(graph, 1, {.towers = 2, .micro_batches = 3}));
  EXPECT_TRUE(Trained(Open(graph, 4, {.devices_per_split = 2, .micro_batches = 3})) == whole);
}

TEST_P(Training, HasTheSameBitsThroughNccl) {
  const Graph graph = SmallModel();
  const TensorMap expected = Trained(Open(graph, 1, {.towers = 3}));
  for (const bool capture : {false, true}) {
    const GpuOptions gpu = {.capture = capture, .links = GpuLinks::kNccl, .timeout_seconds = 20};
    EXPECT_TRUE(Trained(Open(graph, 3, {.gpu = gpu})) == expected) << capture;
    // Each round of a collective is one group.
    if (!GetParam()) {
      EXPECT_GT(device_.log->transfers, 2 * device_.log->exchanges);
      EXPECT_EQ(device_.log->replays, 0) << "NCCL between cards is not safe to capture";
    }
  }
}

TEST_P(Training, NcclsOwnSumAgreesWithinRounding) {
  const Graph graph = SmallModel();
  const SessionOptions options = {.placer = {.routing = Routing::kNccl},
                                  .gpu = {.timeout_seconds = 20}};
  ExpectWithinRounding(Trained(Open(graph, 4, options)), Trained(Open(graph, 1, {.towers = 4})));
}

TEST_P(Training, FailsHarmlesslyOnABadLabel) {
  Feeds bad = Batch(9);
  bad[1].value.Set(11, 77);
  ExpectHarmlessFailure<InputError>(SmallModel(), bad, {"step 4", "77"});
}

TEST_P(Training, FailsHarmlesslyOnNaN) {
  Feeds bad = Batch(9);
  for (int64_t i = 12 * 72; i < 13 * 72; ++i) bad[0].value.Set(i, NAN);
  ExpectHarmlessFailure<NumericsError>(SmallModel(), bad, {"step 4", "NaN"});
}

TEST_P(Training, FailsHarmlesslyInAnOpOnTheCpu) {
  Feeds bad = Batch(9);
  bad[0].value.Set(900, 51);
  ExpectHarmlessFailure<InputError>(SmallModel(true), bad, {"DoubleOnCpu", "51 is too large"});
}

TEST_P(Training, RunsNoOpOnTheCpuAfterAFailure) {
  Graph g;
  const Value x = CheckWeights(g.Input("x", kFloat32, {}));
  g.Output("y", g.Add("DoubleOnCpu", {g.Add("DoubleOnCpu", {x})}));
  Session session = Open(g, 1);
  for (const auto& [value, runs] : {std::pair{-1, 0}, {51, 1}, {-1, 0}, {26, 2}}) {
    doublings = 0;
    EXPECT_THROW(session.Run({{"x", Tensor::Scalar(value)}}), InputError);
    EXPECT_EQ(doublings, runs) << value;
  }
}

TEST_P(Training, FallsBackToTheCpu) {
  const TensorMap native = Trained(Open(SmallModel(), 2));
  ExpectWithinRounding(Trained(Open(SmallModel(true), 2)), native);
  if (!GetParam()) {
    EXPECT_GT(device_.log->host_calls, 0);
  }
}

// The work of a host's stream, which fills arrays in GPU memory only some time after it is queued.
class Simulation {
 public:
  explicit Simulation(DeviceLog* test_device) : test_device_(test_device) {
    if (test_device != nullptr) return;
    void* context = nullptr;
    Driver("cuDevicePrimaryCtxRetain", &context, FindGpus().gpus[0].id);
    Driver("cuCtxSetCurrent", context);
    Driver("cuStreamCreate", &stream_, 1U);
  }

  void* stream() { return test_device_ != nullptr ? &fill_ : stream_; }

  Tensor Produce(const Tensor& values) {
    if (test_device_ != nullptr) {
      Tensor array(values.type());
      test_device_->host_arrays[array.raw()] = array;
      waiting_.emplace_back(array, values);
      return array;
    }
    void* array = nullptr;
    void* pinned = nullptr;
    Driver("cuMemAlloc_v2", &array, values.bytes());
    Driver("cuMemAllocHost_v2", &pinned, values.bytes());
    std::memcpy(pinned, values.raw(), values.bytes());
    Driver(
        "cuLaunchHostFunc", stream_, +[](void*) { usleep(20'000); }, static_cast<void*>(nullptr));
    Driver("cuMemcpyHtoDAsync_v2", array, pinned, values.bytes(), stream_);
    return Tensor::View(values.type(), array);
  }

 private:
  template <typename... Args>
  static void Driver(const char* name, Args... args) {
    void* const function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
    ASSERT_EQ(reinterpret_cast<int (*)(Args...)>(function)(args...), 0) << name;
  }

  DeviceLog* test_device_;
  void* stream_ = nullptr;
  std::vector<std::pair<Tensor, Tensor>> waiting_;
  std::function<void()> fill_ = [this] {
    for (auto& [array, values] : std::exchange(waiting_, {}))
      std::memcpy(array.raw(), values.raw(), values.bytes());
  };
};

TEST_P(Training, TakesFeedsFromGpuMemoryInTheOrderOfTheHostsStream) {
  const Graph graph = SmallModel();
  Session plain = Open(graph, 2, {.towers = 3});
  Session session = Open(graph, 2, {.towers = 3});
  Simulation simulation(GetParam() ? nullptr : device_.log.get());
  session.set_stream(simulation.stream());
  for (int step = 0; step < 5; ++step) {
    Feeds batch = Batch(step);
    // These must be converted.
    if (step == 3) batch[1].value = batch[1].value.ConvertedTo(kInt32);
    const Tensor x = simulation.Produce(batch[0].value);
    EXPECT_TRUE(session.LiesOnGpu(x) && !session.LiesOnGpu(batch[0].value));
    EXPECT_EQ(
        session.Train({{"x", x}, {"labels", simulation.Produce(batch[1].value)}}).at("loss").value,
        plain.Train(batch).at("loss").value);
    EXPECT_TRUE(GetParam() || device_.log->copied_from.contains(x.raw()));
  }
  Feeds bad = Batch(9);
  for (int64_t i = 0; i < 72; ++i) bad[0].value.Set(i, NAN);
  bad[0].value = simulation.Produce(bad[0].value);
  EXPECT_TRUE(Refuses<NumericsError>([&] { session.Train(bad); }, {"x", "holds NaN"}));
  EXPECT_TRUE(session.Weights() == plain.Weights());
}

TEST_P(Training, TakesDataSetsFromGpuMemory) {
  const Graph graph = SmallModel();
  Session plain = Open(graph, 1);
  Session session = Open(graph, 1);
  Simulation simulation(GetParam() ? nullptr : device_.log.get());
  session.set_stream(simulation.stream());
  const Feeds rows = Batch(0);
  const Dataset on_host({{"x", rows[0].value}, {"labels", rows[1].value}});
  // The test device's arrays are readable, but hold their values only for who waits for the stream.
  const auto on_gpu = [&] {
    return Dataset({{"x", simulation.Produce(rows[0].value)}, {"labels", rows[1].value}});
  };
  Fit(plain, on_host.HoldOut(0.25, 1).first, {.epochs = 2, .batch = 4});
  Fit(session, on_gpu().HoldOut(0.25, 1).first, {.epochs = 2, .batch = 4});
  EXPECT_TRUE(session.Weights() == plain.Weights());
  EXPECT_EQ(Evaluate(session, on_gpu()).at("loss").value,
            Evaluate(plain, on_host).at("loss").value);
  EXPECT_TRUE(Predict(session, on_gpu()) == Predict(plain, on_host));
}

// Its slices lie at addresses that cuBLAS could not take.
TEST_P(Training, RunsRecurrentLayersWithoutTheCpu) {
  Graph g;
  const Value x = Reshape(g.Input("x", kFloat32, {kBatch, 6, 6, 2}), {kBatch, 8, 9});
  const Value first = Dropout(nn::Lstm("lstm", x, 7).sequence, 0.1);
  const Value logits =
      nn::Dense("out", nn::Gru("gru", first, 5, {.reverse = true, .recompute = true}).state, 5);
  nn::Sgd({.rate = 0.1})
      .Minimize(g.Metric("loss", nn::CrossEntropy(logits, g.Input("labels", kInt64, {kBatch}))));
  EXPECT_TRUE(CpuFallbacks(PlaceFor(g, {.devices = "gpu:0"})).empty());
  const TensorMap got = Trained(Open(g, 1, {.towers = 3}));
  EXPECT_EQ(device_.log->host_calls, 0);
  ExpectWithinRounding(got, Trained(Session(g, {.devices = "cpu:0"})));
  EXPECT_TRUE(Trained(Open(g, 3)) == got);
}

TEST_P(Training, RunsLoopsWithoutRowsAndAfterOneThatIsTooLong) {
  const auto recurrent = [](int64_t length) {
    Graph g;
    const Value x = g.Input("x", kFloat32, {kBatch, length, 3});
    g.Output("state", nn::Lstm("lstm", x, 7).state);
    return g;
  };
  constexpr int64_t kTooLong = 50'000;
  EXPECT_TRUE(CpuFallbacks(PlaceFor(recurrent(kTooLong), {.devices = "gpu:0"})).contains("Scan"));
  Session session = Open(recurrent(kAnyDim), 1);
  const auto state = [&](int64_t rows, int64_t length) {
    return session.Run({{"x", Tensor(kFloat32, {rows, length, 3})}}).at("state").shape();
  };
  EXPECT_EQ(state(0, 4), Shape({0, 7}));
  EXPECT_EQ(state(2, kTooLong), Shape({2, 7}));
  const int host_calls = device_.log->host_calls;
  EXPECT_TRUE(GetParam() || host_calls > 0);
  EXPECT_EQ(state(2, 6), Shape({2, 7}));
  EXPECT_EQ(device_.log->host_calls, host_calls);
}

// Large enough for the libraries, on real GPUs.
TEST_P(Training, PublishedModelsFollowTheCpuWithTheSameBitsOnAnyLayout) {
  const int64_t scale = GetParam() ? 8 : 1;
  const Graph decoder = Decoder({1003, 24 * scale, 64 * scale, scale, 2, 0.1});
  const Graph resnet = ResNet({16 * scale, 8 * scale, 1003, {1, 1}});
  for (const Graph& model : {decoder, resnet}) {
    for (const bool rounds : {false, true}) {
      const Graph graph = rounds ? WithBfloat16Products(model) : model;
      const auto losses = [&](Session session) {
        const Feeds batch = RandomRows(session, 4 * scale, 1003);
        std::vector<double> all(5);
        for (double& loss : all) loss = session.Train(batch).at("loss").value;
        return all;
      };
      const std::vector<double> got = losses(Open(graph, 1, {.towers = 2}));
      EXPECT_EQ(device_.log->host_calls, 0);
      const std::vector<double> expected = losses(Session(model, {.devices = "cpu:0"}));
      // A small share of what the steps change.
      const double bound = (expected.front() - expected.back()) * (rounds ? 0.1 : 0.01);
      for (size_t step = 0; step < got.size(); ++step)
        EXPECT_NEAR(got[step], expected[step], bound);
      EXPECT_EQ(
          losses(Open(graph, 2, {.placer = {.shard_weights = true}, .gpu = {.capture = false}})),
          got);
    }
  }
}

// Workers are threads, and each has a session of its own.
class Job : public Training {
 protected:
  using Work = std::function<void(Session, int rank, DeviceLog&)>;

  bool HasCards(size_t count) const { return !GetParam() || FindGpus().gpus.size() >= count; }

  // `cards` has, for each worker, the card of each memory.
  void Run(const Graph& graph, const std::vector<std::vector<int>>& cards, SessionOptions options,
           const Work& work) {
    options.gpu.timeout_seconds = 60;
    ++device_.seed;
    OnWorkers(static_cast<int>(cards.size()), options, [&](SessionOptions own, int rank) {
      std::vector<std::string> ids;
      for (const int card : cards[rank]) {
        ids.push_back(std::to_string(GetParam() ? FindGpus().gpus[card].id : card));
      }
      own.devices = "gpu:" + Join(ids, ",");
      const DelayedDeviceOptions device = {.cards = cards[rank], .seed = device_.seed * 8 + rank};
      Session session = Session::Internal::Open(
          graph, own, GetParam() ? nullptr : MakeDelayedBackend(device, own.gpu));
      own.communicator.reset();
      work(std::move(session), rank, *device.log);
    });
  }

  void ExpectSameBits(const std::vector<std::vector<int>>& cards, const SessionOptions& options,
                      bool by_nccl) {
    const Graph graph = SmallModel();
    const TensorMap expected =
        Trained(Open(graph, 1, {.towers = options.towers, .micro_batches = options.micro_batches}));
    Run(graph, cards, options, [&](Session session, int rank, DeviceLog& log) {
      EXPECT_TRUE(Trained(std::move(session)) == expected) << "worker " << rank;
      // The first is the check of the links.
      EXPECT_TRUE(GetParam() ||
                  (by_nccl ? log.job_exchanges + log.replays > 8 : log.job_exchanges == 0));
    });
  }

  // The last tower meets the bad row, in a step that has another behind it.
  void ExpectHarmlessFailure(const std::vector<std::vector<int>>& cards, const Feeds& bad,
                             std::initializer_list<const char*> message) {
    const Graph graph = SmallModel(true);
    const TensorMap expected = Trained(Open(graph, 1, {.towers = 4}));
    Run(graph, cards, {.towers = 4}, [&](Session session, int rank, DeviceLog&) {
      const Feeds good = Batch(3);
      session.StartTrain(bad);
      session.StartTrain(good);
      EXPECT_TRUE(Refuses<RunError>([&] { session.FinishTrain(); }, message));
      EXPECT_TRUE(Trained(std::move(session)) == expected) << "worker " << rank;
    });
  }

  void ExpectHarmlessFailures(const std::vector<std::vector<int>>& cards) {
    const std::string last = fmt::format("worker {}", cards.size() - 1);
    Feeds bad = Batch(9);
    bad[1].value.Set(12, 77);
    ExpectHarmlessFailure(cards, bad, {"step 1", last.c_str(), "77"});
    bad = Batch(9);
    bad[0].value.Set(900, 51);
    ExpectHarmlessFailure(cards, bad, {last.c_str(), "51 is too large"});
    for (int64_t i = 12 * 72; i < 13 * 72; ++i) bad[0].value.Set(i, NAN);
    ExpectHarmlessFailure(cards, bad, {last.c_str(), "tower 3", "NaN"});
  }
};

TEST_P(Job, SharesOneCardThroughTheHost) {
  ExpectSameBits({{0}, {0}}, {.towers = 4}, false);
  ExpectSameBits({{0, 0}, {0, 0}, {0, 0}}, {.towers = 5, .placer = {.shard_optimizer = true}},
                 false);
  ExpectHarmlessFailures({{0}, {0}});
  ExpectHarmlessFailures({{0, 0}, {0, 0}});
}

TEST_P(Job, HasTheSameBitsThroughNccl) {
  if (!HasCards(2)) GTEST_SKIP() << "NCCL between workers needs two GPUs";
  ExpectSameBits({{0}, {1}}, {.towers = 3}, true);
  ExpectSameBits({{0, 0}, {1, 1}}, {.towers = 4, .placer = {.shard_optimizer = true}}, true);
  ExpectSameBits({{0}, {1}}, {.towers = 3, .gpu = {.links = GpuLinks::kHost}}, false);
  if (!HasCards(5)) return;
  ExpectSameBits({{0}, {1}, {2}}, {.towers = 4, .placer = {.routing = Routing::kHierarchical}},
                 true);
  ExpectSameBits({{1, 0}, {2, 2}, {3, 4}},
                 {.towers = 3, .devices_per_split = 2, .micro_batches = 2}, true);
}

TEST_P(Job, ShardsWeightsAndLayersThroughNccl) {
  if (!HasCards(2)) GTEST_SKIP() << "NCCL between workers needs two GPUs";
  const Graph graph = Decoder({101, 8, 16, 2, 1, 0.1});
  const auto trained = [](Session session) {
    for (int step = 1; step < 6; ++step) session.Train(RandomRows(session, 6, 101, step));
    return session.GatherWeights();
  };
  SessionOptions options = {.towers = 6, .tensor_parallel = 2};
  const TensorMap expected = trained(Open(graph, 1, options));
  options.placer.shard_weights = true;
  for (const int workers : {2, 3, 6}) {
    std::vector<std::vector<int>> cards(HasCards(workers) ? workers : 0);
    for (size_t worker = 0; worker < cards.size(); ++worker)
      cards[worker] = {static_cast<int>(worker)};
    if (cards.empty()) continue;
    Run(graph, cards, options, [&](Session session, int rank, DeviceLog& log) {
      EXPECT_TRUE(trained(std::move(session)) == expected || rank > 0) << workers;
      EXPECT_TRUE(GetParam() || (log.job_exchanges > 8 && log.replays == 4));
    });
  }
}

// A call of one worker's own changes which of its graphs is next.
TEST_P(Job, CapturesNcclOnAllWorkersOrOnNone) {
  if (!HasCards(2)) GTEST_SKIP() << "NCCL between workers needs two GPUs";
  const Graph graph = SmallModel();
  Session alone = Open(graph, 1, {.towers = 2});
  for (int step = 0; step < 8; ++step) alone.Train(Batch(step));
  const TensorMap expected = alone.Weights();
  Run(graph, {{0}, {1}}, {}, [&](Session session, int rank, DeviceLog& log) {
    for (int step = 0; step < 8; ++step) {
      if (step == 4 && rank == 1) session.RunAlone({Batch(0)[0]});
      session.Train(Batch(step));
    }
    EXPECT_TRUE(session.Weights() == expected);
    // For each of the two slots, and again after that call.
    EXPECT_TRUE(GetParam() || (log.captures == 4 && log.replays == 7)) << log.captures;
  });
}

TEST_P(Job, FailsHarmlesslyThroughNccl) {
  if (!HasCards(2)) GTEST_SKIP() << "NCCL between workers needs two GPUs";
  ExpectHarmlessFailures({{0}, {1}});
  if (HasCards(4)) ExpectHarmlessFailures({{0, 1}, {2, 3}});
}

TEST_P(Job, NcclsOwnSumAgreesWithinRounding) {
  if (!HasCards(2)) GTEST_SKIP() << "NCCL between workers needs two GPUs";
  const Graph graph = SmallModel();
  const TensorMap expected = Trained(Open(graph, 1, {.towers = 6}));
  Run(graph, {{0, 0}, {1, 1}}, {.towers = 6, .placer = {.routing = Routing::kNccl}},
      [&](Session session, int, DeviceLog& log) {
        ExpectWithinRounding(Trained(std::move(session)), expected);
        EXPECT_TRUE(GetParam() || log.job_sums + log.replays >= 8);
      });
}

TEST_P(Job, AbortsNcclWhenAWorkerFails) {
  if (!HasCards(2)) GTEST_SKIP() << "NCCL between workers needs two GPUs";
  std::latch both_stepped(2);
  Run(SmallModel(), {{0}, {1}}, {}, [&](Session session, int rank, DeviceLog& log) {
    session.Train(Batch(0));
    both_stepped.arrive_and_wait();
    if (rank == 1) return session.options().communicator->Abort("its disk is gone");
    EXPECT_TRUE(Refuses<RunError>([&] { session.Train(Batch(1)); }, {"worker 1", "disk is gone"}));
    EXPECT_TRUE(GetParam() || log.abandoned);
  });
}

INSTANTIATE_TEST_SUITE_P(OnGpu, Training, ::testing::Values(true));
INSTANTIATE_TEST_SUITE_P(OnTestDevice, Training, ::testing::Values(false));
INSTANTIATE_TEST_SUITE_P(OnGpu, Job, ::testing::Values(true));
INSTANTIATE_TEST_SUITE_P(OnTestDevice, Job, ::testing::Values(false));

TEST(JobOnTestDevice, FindsABrokenLinkBetweenWorkers) {
  OnWorkers(2, {.devices = "gpu:0"}, [](const SessionOptions& options, int rank) {
    const auto start = [&] {
      Session::Internal::Open(SmallModel(), options,
                              MakeDelayedBackend({.cards = {rank}, .broken_link = {{0, 1}}}));
    };
    EXPECT_TRUE(Refuses<RunError>(start, {"of worker 0 to GPU 1 of worker 1", "is broken"}));
  });
}

TEST(JobOnTestDevice, GivesUpOnAFrozenCardAtTheDeadline) {
  std::latch both_open(2);
  OnWorkers(2, {.devices = "gpu:0"}, [&](const SessionOptions& options, int rank) {
    const DelayedDeviceOptions device = {.cards = {rank}};
    Session session = Session::Internal::Open(
        SmallModel(), options,
        MakeDelayedBackend(device, {.timeout_seconds = rank == 0 ? 2.0 : 60.0}));
    session.Train(Batch(0));
    both_open.arrive_and_wait();
    device.log->frozen = rank == 1;
    EXPECT_TRUE(Refuses<RunError>([&] { session.Train(Batch(1)); }, {"within 2 s"}));
    EXPECT_TRUE(device.log->abandoned);
  });
}

TEST(OnGpu, RefusesAPlanBeyondItsMemory) {
  if (FindGpus().gpus.empty()) GTEST_SKIP() << FindGpus().why_none;
  Graph g;
  const Value x = g.Input("x", kFloat32, {kBatch, 1});
  for (int i = 0; i < 256; ++i) {
    g.Output(fmt::format("y{}", i), MatMul(x + i, x, {.transpose_b = true}));
  }
  Session session(g, {.devices = fmt::format("gpu:{}", FindGpus().gpus[0].id)});
  EXPECT_TRUE(Refuses(
      [&] {
        session.Run({{"x", Tensor(kFloat32, {1 << 15, 1})}});
      },
      {"out of memory", "1.0 TiB", "are needed"}));
  EXPECT_EQ(session.Run({{"x", Tensor::Of<float>({2, 1}, {1, 2})}}).at("y255").ToDoubles(),
            (std::vector<double>{256, 512, 257, 514}));
}

TEST(CpuFallbacks, NamesTheOpsThatHaveNoGpuKernel) {
  const auto fallbacks = [](const Graph& graph, const char* devices) {
    return CpuFallbacks(PlaceFor(graph, {.devices = devices}));
  };
  using Counts = std::map<std::string, int>;
  EXPECT_EQ(fallbacks(SmallModel(true), "gpu:0-2"), (Counts{{"DoubleOnCpu", 6}}));
  EXPECT_EQ(fallbacks(SmallModel(true), "cpu:0-2"), Counts{});
  for (const std::string model : {"mnist_mlp", "fashion_cnn", "wide_cnn"}) {
    EXPECT_EQ(fallbacks(Load(SourcePath("examples/graphs/" + model + ".pbtxt")), "gpu:0-3"),
              Counts{});
  }
  for (const std::string model : {"resnet", "transformer"}) {
    const OnnxModel imported = ImportOnnx(SourcePath("tests/reference/" + model + ".onnx"));
    EXPECT_EQ(fallbacks(imported.graph(), "gpu:0-1"), Counts{});
  }
}

}  // namespace
}  // namespace gr::testing
