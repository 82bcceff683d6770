// Sessions whose workers are threads: feeding, state and failures.
#include <fmt/core.h>

#include <cmath>
#include <latch>

#include "graphrun/runtime/comm/agree.h"
#include "tests/placer/support.h"
#include "tests/runtime/distributed/tap.h"
#include "tests/runtime/distributed/workers.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;

SessionOptions OnCpu(int towers = 0) {
  return {.towers = towers, .devices = "cpu:0", .threads = 1};
}

// The mean of (w - y)² / 2 by SGD at the rate 1, so that each step sets w to the mean of y.
Graph MeanOfY() {
  Graph g;
  const Value w = g.Variable("w", {});
  const Value y = g.Input("y", kFloat32, {kBatch});
  g.Output("error", w - y);
  nn::Sgd({.rate = 1}).Minimize(g.Metric("loss", nn::MeanOverRows(Square(w - y) / 2)));
  return g;
}

TEST(Shares, AreNearEvenRangesOfTowersAndRows) {
  SessionOptions options = OnCpu(3);
  options.micro_batches = 2;
  // Micro-batches of 6 and 5 rows. The towers take 2, 2, 2 and 2, 2, 1 of them.
  const std::vector<std::string> expected = {"0+1: 0+2 6+2", "1+1: 2+2 8+2", "2+1: 4+2 10+1",
                                             "3+0:"};
  std::latch all_open(4);
  OnWorkers(4, options, [&](const SessionOptions& own, int rank) {
    Session session(MeanOfY(), own);
    std::string text =
        fmt::format("{}+{}:", session.own_towers().first, session.own_towers().count);
    for (const Range& rows : session.ShareOf(11))
      text += fmt::format(" {}+{}", rows.first, rows.count);
    EXPECT_EQ(text, expected[rank]);
    // The refusal ends the job, for those who are still starting too.
    all_open.arrive_and_wait();
    EXPECT_TRUE(Refuses(
        [&] {
          session.TrainShare({{"y", Wavy({11})}}, 11);
        },
        {"share", "given 11"}));
  });
}

TEST(OwnRows, WorkersWithFiveAndSixBatchesMakeSixSteps) {
  for (const int longer : {0, 1}) {
    OnWorkers(2, OnCpu(3), [&](const SessionOptions& options, int rank) {
      Session session(MeanOfY(), options);
      const auto next = [&]() -> Feeds {
        if (session.step() >= (rank == longer ? 6 : 5)) return {};
        return {{"y", rank == longer ? std::vector<float>{1, 2, 6} : std::vector<float>{11}}};
      };
      std::vector<double> weights;
      std::vector<double> means;
      while (const std::optional<Metrics> metrics = session.TrainOwn(next())) {
        weights.push_back(metrics->at("loss").weight);
        means.push_back(std::round(session.Variable("w").At(0) * 1e4) / 1e4);
      }
      EXPECT_EQ(session.step(), 6);
      EXPECT_THAT(weights, ElementsAre(4, 4, 4, 4, 4, 3));
      EXPECT_THAT(means, ElementsAre(5, 5, 5, 5, 5, 3));
    });
  }
}

TEST(OwnRows, GiveTheBitsOfOneProcessWithTheSameBatchPerTower) {
  Graph g;
  const Value x = Dropout(g.Input("x", kFloat32, {kBatch, 8}), 0.3) * g.Input("gain", kFloat32, {});
  const Value logits = nn::Dense("dense", nn::BatchNorm("norm", x), 8);
  nn::Adam().Minimize(
      g.Metric("loss", nn::CrossEntropy(logits, g.Input("labels", kInt64, {kBatch}))));
  std::vector<Feeds> batches = {MlpBatch(3, 1), {}, MlpBatch(7, 2), MlpBatch(1, 3)};
  batches[0].emplace_back("gain", Tensor::Scalar(2));
  Session alone(g, OnCpu(4));
  alone.TrainTowers(batches);
  const double loss = alone.EvaluateTowers(batches).at("loss").value;

  OnWorkers(3, OnCpu(4), [&](const SessionOptions& options, int) {
    Session session(g, options);
    const auto first = batches.begin() + session.own_towers().first;
    const std::vector<Feeds> own(first, first + session.own_towers().count);
    EXPECT_TRUE(Refuses([&] { session.TrainTowers({{}}); }, {"2 towers of worker 0", "got 1"}));
    session.TrainTowers(own);
    EXPECT_EQ(session.EvaluateTowers(own).at("loss").value, loss);
    EXPECT_TRUE(session.Weights() == alone.Weights());
  });
}

TEST(OwnRows, ThatDoNotFitAreRefusedOnAllWorkers) {
  OnWorkers(3, OnCpu(2), [](const SessionOptions& options, int rank) {
    Session session(MeanOfY(), options);
    const Feeds good = {{"y", Floats({1})}};
    EXPECT_TRUE(Refuses([&] { session.TrainOwn(good); }, {"worker 2", "no tower"}));
    const Feeds mixed = rank == 1 ? Feeds{{"z", Floats({1})}} : Feeds{};
    EXPECT_TRUE(Refuses([&] { session.TrainOwn(mixed); }, {"worker 1", "no input 'z'"}));
    EXPECT_EQ(session.EvaluateOwn(rank == 1 ? good : Feeds{})->at("loss").value, 0.5);
  });
}

TEST(Embedding, EveryCopyHasTheSameBitsAfterAThousandSteps) {
  Graph g;
  const Value rows = nn::Embedding("embedding", g.Input("ids", kInt64, {kBatch}), 4, 8);
  nn::Adam({.rate = 0.01}).Minimize(nn::SquaredError(rows, g.Input("y", kFloat32, {kBatch, 8})));
  const auto trained = [&](const SessionOptions& options) {
    Session session(g, options);
    Tensor ids(kInt64, {64});
    for (int step = 0; step < 1000; ++step) {
      for (int i = 0; i < 64; ++i) ids.Set(i, (i * i + step * (i / 5)) % 4);
      session.Train({{"ids", ids}, {"y", Wavy({64, 8}, step)}});
    }
    // It compares the copies in all memories.
    session.State();
    return session.Weights();
  };
  const TensorMap expected = trained(OnCpu(4));
  OnWorkers(2, Apart(4, 2), [&](SessionOptions options, int) {
    options.threads = 1;
    EXPECT_TRUE(trained(options) == expected);
  });
}

TEST(Start, WorkersSayWhatDiffers) {
  const auto expect_refusal = [](const std::function<Graph(SessionOptions&, int)>& make,
                                 std::initializer_list<const char*> parts) {
    OnWorkers(3, OnCpu(), [&](SessionOptions options, int rank) {
      const Graph graph = make(options, rank);
      EXPECT_TRUE(Refuses([&] { Session(graph, options); }, parts)) << rank;
    });
  };
  const auto model = [](int64_t weights, double factor) {
    Graph g;
    nn::Sgd().Minimize(ReduceSum(g.Variable("w", {weights}) * factor));
    return g;
  };
  expect_refusal([&](SessionOptions&, int rank) { return model(rank == 2 ? 998 : 1000, 2); },
                 {"variable 'w'", "[1000] on worker 0", "[998] on worker 2"});
  expect_refusal([&](SessionOptions&, int rank) { return model(9, rank == 1 ? 3 : 2); },
                 {"graphs differ", "Constant", "worker 1"});
  expect_refusal(
      [&](SessionOptions& options, int rank) {
        if (rank == 1)
          options = {.devices = Cpus(2), .seed = 7, .communicator = options.communicator};
        return model(9, 2);
      },
      {"seed is 0 on worker 0 but 7 on worker 1", "devices is 1 on worker 0 but 2"});
}

TEST(Start, AWorkerThatCannotStartEndsTheJobWithItsCause) {
  OnWorkers(2, OnCpu(), [](SessionOptions options, int rank) {
    if (rank == 1) options.threads = -1;
    const auto start = [&] { Session(MeanOfY(), options); };
    EXPECT_TRUE(Refuses<Error>(start, {rank == 0 ? "worker 1" : "", "threads cannot be -1"}));
  });
}

TEST(Start, APlacedGraphMustBeForTheJobsWorkers) {
  const Graph placed(Place(MeanOfY().def(), {.towers = 3, .workers = 2}));
  OnWorkers(2, {}, [&](const SessionOptions& options, int) {
    Session session(placed, options);
    session.Train({{"y", Floats({1, 2, 3, 6})}});
    EXPECT_EQ(session.Variable("w").At(0), 3);
  });
  OnWorkers(3, {}, [&](const SessionOptions& options, int) {
    EXPECT_TRUE(Refuses([&] { Session(placed, options); }, {"for 2 workers, not 3"}));
  });
}

// With dropout, Adam and variables of each tower's own.
Graph WithAllKindsOfState() {
  Graph g;
  const Value x = Dropout(g.Input("x", kFloat32, {kBatch, 8}), 0.3);
  g.Output("dropped", x);
  g.Output("noise", RandomUniformLike(x));
  for (const auto& [name, sync] :
       {std::pair("each", VariableSync::kPerTower), {"sum", VariableSync::kSumOnRead}}) {
    const Value own =
        g.Variable(name, {8}, Initializer::Uniform(0, 1), {kFloat32, VariableUse::kState, sync});
    g.Update(AssignAdd(own, ReduceSum(x, {0})));
  }
  nn::Adam().Minimize(
      nn::CrossEntropy(nn::Dense("dense", x, 8), g.Input("labels", kInt64, {kBatch})));
  return g;
}

TEST(State, MovesBetweenLayoutsWithoutChangingABit) {
  const Graph graph = WithAllKindsOfState();
  const auto go_on = [](Session& session) {
    session.Train(MlpBatch(9, static_cast<int>(session.step())));
    return session.Run(MlpBatch(5)).at("noise");
  };
  Session unbroken(graph, OnCpu(3));
  SessionState state = unbroken.State();
  for (const int workers : {4, 1, 2, 3, 4, 1, 2, 3}) {
    const Tensor noise = go_on(unbroken);
    SessionOptions layout = Apart(3, 2);
    (state.step < 4 ? layout.placer.shard_optimizer : layout.placer.shard_weights) = true;
    OnWorkers(workers, layout, [&](const SessionOptions& options, int rank) {
      Session session(graph, options);
      session.SetState(rank == 0 ? state : SessionState());
      EXPECT_TRUE(go_on(session) == noise);
      const TensorMap weights = session.GatherWeights();
      EXPECT_TRUE(weights == (rank == 0 ? unbroken.Weights() : TensorMap()));
      SessionState saved = session.State();
      if (rank == 0) state = std::move(saved);
    });
    EXPECT_TRUE(state.variables == unbroken.State().variables) << workers;
  }
  EXPECT_EQ(state.step, 8);
  EXPECT_EQ(state.other_calls, 8);
  EXPECT_EQ(state.variables.at("sum").shape(), (Shape{3, 8}));
}

TEST(State, ComesFromTheChiefOrNotAtAll) {
  OnWorkers(2, OnCpu(), [](const SessionOptions& options, int rank) {
    Session session(WithAllKindsOfState(), options);
    EXPECT_TRUE(Refuses([&] { session.Variable("each"); }, {"'each'", "GatherWeights()"}));
    session.SetVariable("dense/bias", Wavy({8}, rank));
    EXPECT_TRUE(session.Variable("dense/bias") == Wavy({8}, 0));

    SessionState state = session.State();
    state.step = 5;
    state.variables["dense/bias"] = Wavy({8}, 3);
    state.variables["sum"] = Wavy({3, 8});
    EXPECT_TRUE(Refuses([&] { session.SetState(state); }, {"'sum'", "[2,8]", "[3,8]"}));
    EXPECT_TRUE(session.Variable("dense/bias") == Wavy({8}, 0));
    EXPECT_EQ(session.step(), 0);
  });
}

TEST(State, IsRefusedOnceTheCopiesHaveParted) {
  Graph g;
  g.Update(Assign(g.Variable("w", {}), g.Input("shared", kFloat32, {})));
  OnWorkers(3, OnCpu(), [&](const SessionOptions& options, int rank) {
    Session session(g, options);
    session.Train({{"shared", Tensor::Scalar(rank == 2 ? 1 : 0)}});
    EXPECT_TRUE(Refuses<RunError>([&] { session.State(); }, {"'w'", "parted", "worker 2"}));
  });
}

TEST(Stop, IsAgreedAfterOneAndTheSameStep) {
  OnWorkers(3, OnCpu(2), [](const SessionOptions& options, int rank) {
    Session session(MeanOfY(), options);
    while (!session.stop_agreed() && session.step() < 9) {
      session.set_stop_wanted(rank == 2 && session.step() == 3);
      session.Train({{"y", Floats({1, 2})}});
    }
    EXPECT_EQ(session.step(), 4);
  });
}

TEST(RunAlone, UsesTheLiveWeightsAndNoOtherWorker) {
  Graph g = Mlp(true);
  g.Output("scaled", g.Input("more", kFloat32, {kBatch, 8}) * g.Variables()[1]);
  const Value count =
      g.Variable("count", {}, {}, {kFloat32, VariableUse::kState, VariableSync::kPerTower});
  g.Update(g.Output("counted", AssignAdd(count, Cast(TowerIndex(g) + 1, kFloat32))));
  SessionOptions layout = Apart(3, 2);
  layout.devices_per_split = 2;
  layout.placer.shard_optimizer = true;
  OnWorkers(4, layout, [&](SessionOptions options, int rank) {
    Tap& tap = AddTap(options);
    Session session(g, options);
    session.Train(MlpBatch(9));
    tap.on_exchange = [] { ADD_FAILURE() << "an exchange"; };
    const Feeds ones = {{"more", std::vector<float>(8, 1)}};
    if (rank == 3) {
      EXPECT_TRUE(Refuses([&] { session.RunAlone(ones); }, {"worker 3 has no tower"}));
    }
    for (int call = 0; call < rank % 3; ++call) {
      const TensorMap results = session.RunAlone(ones);
      EXPECT_EQ(results.at("scaled").ToDoubles(),
                session.Variable(g.Variables()[1].name()).ToDoubles());
      EXPECT_THAT(results.at("counted").ToDoubles(), ElementsAre(rank + 1));
    }
    tap.on_exchange = [] {};
    session.Train(MlpBatch(9));
  });
}

TEST(Failure, OnOneWorkersRowsThrowsOnAllAndChangesNothing) {
  const Graph graph = Mlp();
  Session unharmed(graph, OnCpu(4));
  unharmed.Train(MlpBatch(8));
  Feeds bad_label = MlpBatch(8);
  bad_label[1].value.Set(7, 99);
  Feeds overflow = MlpBatch(8);
  overflow[0].value.Set(4 * 8, INFINITY);
  for (const auto& [count, shard_weights] :
       {std::pair(2, false), {4, false}, {5, false}, {2, true}, {5, true}}) {
    const int workers = count;
    SessionOptions layout = OnCpu(4);
    layout.placer.shard_optimizer = workers == 4;
    layout.placer.shard_weights = shard_weights;
    OnWorkers(workers, layout, [&](const SessionOptions& options, int rank) {
      Session session(graph, options);
      EXPECT_TRUE(Refuses<RunError>([&] { session.Train(bad_label); },
                                    {"step 1", workers == 2 ? "worker 1" : "worker 3", "99"}));
      EXPECT_TRUE(
          Refuses<NumericsError>([&] { session.Train(overflow); },
                                 {workers == 2 ? "worker 1" : "worker 2", "/x'", "tower 2"}));
      session.Train(MlpBatch(8));
      EXPECT_EQ(session.step(), 1);
      const TensorMap variables = session.State().variables;
      EXPECT_TRUE(rank > 0 || variables == unharmed.State().variables);
    });
  }
}

// Only the chief computes this check, and only after the last sum.
TEST(Failure, AfterTheLastSumStillHoldsBackEveryWorker) {
  Graph g;
  const Value total = SumOverBatch(ReduceSum(g.Input("x", kFloat32, {kBatch})));
  g.Update(AssignAdd(g.Variable("w", {}), total));
  const ControlDependencies after(g, {total});
  g.SumMetric("root", CheckNumerics(Sqrt(total), "no root"));
  OnWorkers(2, OnCpu(), [&](const SessionOptions& options, int) {
    Session session(g, options);
    EXPECT_TRUE(Refuses<RunError>([&] { session.Train({{"x", Floats({1, -2})}}); }, {"no root"}));
    EXPECT_EQ(session.Train({{"x", Floats({1, 3})}}).at("root").value, 2);
    EXPECT_EQ(session.Variable("w").At(0), 4);
  });
}

TEST(Failure, BeforeTheStepEndsTheJobWithItsCause) {
  std::latch all_open(3);
  OnWorkers(3, OnCpu(), [&](const SessionOptions& options, int rank) {
    Session session(Mlp(), options);
    all_open.arrive_and_wait();
    Feeds batch = MlpBatch(3);
    batch[1].value = Floats({1, rank == 1 ? 2.5F : 2, 3});
    const auto step = [&] { session.Train(batch); };
    EXPECT_TRUE(Refuses<RunError>(step, {rank == 1 ? "" : "worker 1", "'labels'", "2.5"}));
  });
}

TEST(Failure, ComesOfCallsThatDiffer) {
  const auto expect_failure = [](const std::function<void(Session&, int)>& call,
                                 const char* cause) {
    OnWorkers(2, OnCpu(), [&](const SessionOptions& options, int rank) {
      Session session(Mlp(), options);
      EXPECT_TRUE(Refuses<RunError>([&] { call(session, rank); }, {cause}));
    });
  };
  expect_failure([](Session& s, int rank) { s.Train(MlpBatch(4 + rank)); }, "different shapes");
  expect_failure(
      [](Session& s, int rank) { rank == 0 ? s.Train(MlpBatch(4)) : s.Evaluate(MlpBatch(4)); },
      "out of step");
  expect_failure(
      [](Session& session, int rank) {
        session.set_epoch(rank);
        session.Train(MlpBatch(4));
      },
      "different epochs");
}

TEST(Failure, ComesOfAChiefOfAnotherProtocol) {
  OnWorkers(2, OnCpu(), [](const SessionOptions& options, int rank) {
    if (rank == 0) {
      // How version 2 opened a session.
      Broadcast(*options.communicator, std::string("the version of graphrun\0"
                                                   "0.1.0\0",
                                                   30));
    } else {
      EXPECT_TRUE(Refuses<RunError>([&] { Session(MeanOfY(), options); }, {"run one release"}));
    }
  });
}

TEST(Failure, ComesOfAFeedWhoseElementsAreNotSent) {
  OnWorkers(2, OnCpu(), [](const SessionOptions& options, int rank) {
    Session session(MeanOfY(), options);
    if (rank == 0) {
      // A wire::Batches that promises 4 TB, and nothing after it.
      AllGather(*options.communicator, "\41\12\37\12\35\12\1y\22\26float32[1000000000000]\30\1");
    } else {
      EXPECT_TRUE(Refuses<RunError>([&] { session.TrainOwn({}); }, {"out of step"}));
    }
  });
}

}  // namespace
}  // namespace gr::testing
