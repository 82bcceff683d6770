// What the C, Fortran and Python APIs share, above all on several ranks.
#include <gmock/gmock.h>

#include <cstdlib>
#include <regex>

#include "graphrun/base/files.h"
#include "graphrun/graphrun.h"
#include "tests/runtime/distributed/workers.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

namespace gr::testing {
namespace {

class Trainers : public ::testing::Test {
 protected:
  // The mean of (w - y)² / 2 over the rows of each kind, so that a step sets w to the mean of y.
  Trainers() {
    Graph g;
    const Value y = g.Input("y", kFloat32, {kBatch, kAnyDim});
    const Value w = Gather(g.Variable("w", {2}), g.Input("kind", kInt64, {kBatch, kAnyDim}));
    const Value error = g.Output("error", w - y);
    nn::Sgd({.rate = 1}).Minimize(g.Metric("loss", nn::MeanOverRows(Square(error) / 2)));
    Save(g, model_);
  }

  static Feeds Rows(const std::vector<float>& y) {
    const Shape shape = {std::ssize(y), 1};
    return {{"y", Tensor::Of(shape, y)}, {"kind", Tensor(kInt64, shape)}};
  }
  static double W(Trainer& trainer) { return trainer.session().Variable("w").At(0); }

  void OnRanks(int ranks, const std::string& options,
               const std::function<void(Trainer&, int)>& work) const {
    OnWorkers(ranks, {}, [&](const SessionOptions& own, int rank) {
      Trainer trainer(model_, "devices=cpu:0 " + options, own.communicator);
      work(trainer, rank);
    });
  }

  const TempDir dir_;
  const std::string model_ = dir_.Path("mean.pbtxt");
  const std::string in_folder_ = "run-dir='" + dir_.Path("it''s a run") + "' ";
};

TEST_F(Trainers, TakeEveryFlagOfTheRecipeAndTheLayout) {
  const std::string help = RunProgram("graphrun", {"train", "--help"}).out;
  const std::regex flag("\n  --([a-z0-9-]+)");
  std::vector<std::string> unknown;
  int count = 0;
  for (std::sregex_iterator at(help.begin(), help.end(), flag), end; at != end; ++at, ++count) {
    const std::string name = (*at)[1];
    if (Refuses([&] { Trainer(dir_.Path("absent.pb"), name + "=1"); }, {"no option"}))
      unknown.push_back(name);
  }
  EXPECT_GT(count, 60);
  // These start processes or print.
  EXPECT_THAT(unknown, ::testing::UnorderedElementsAre("workers", "ps", "max-restarts", "cluster",
                                                       "task", "staleness", "json", "log-every",
                                                       "save", "profile", "trace"));
}

TEST_F(Trainers, RefuseOptionsThatContradictOrAreLeftOpen) {
  for (const auto& [options, part] : {std::pair{"batch=2 batch-per-tower=2", "excludes batch"},
                                      {"keep-last=2", "needs run-dir"},
                                      {"run-dir='a b", "never closed"},
                                      {"run-dir='a'b", "a space after"},
                                      {"run-dir=a b", "in quotes"},
                                      {"run-dir=''", "name of a folder"}}) {
    EXPECT_TRUE(Refuses([&, text = options] { Trainer(model_, text); }, {part}));
  }
  Trainer trainer(
      model_, "devices=cpu:0 towers=0 shuffle=0 batch=4 steps=9 disable_pass=winograd,attention");
  EXPECT_EQ(trainer.session().options().disabled_passes.size(), 2);
  EXPECT_FALSE(trainer.FitOptionsFor("").shuffle);
  EXPECT_EQ(trainer.FitOptionsFor("").steps, 9);
  const FitOptions fit = trainer.FitOptionsFor("no-shuffle=0 batch-per-tower=3 epochs=2");
  EXPECT_TRUE(fit.shuffle && fit.batch == 3 && fit.epochs == 2 && !fit.steps);
}

TEST_F(Trainers, RefuseOneRanksFaultOnAllAndGoOn) {
  OnRanks(3, "", [&](Trainer& trainer, int rank) {
    const Feeds good = Rows({2, 4});
    const auto fails = [&](const Feeds& bad, const char* part) {
      EXPECT_TRUE(Refuses([&] { trainer.Train(rank == 1 ? bad : good); }, {part}));
      EXPECT_TRUE(Refuses([&] { trainer.Evaluate(rank == 1 ? bad : good); }, {part}));
    };
    fails({good[0], {"kin", good[1].value}}, "no input 'kin'");
    fails({good[0]}, "'kind' is needed");
    fails({good[0], {"kind", Tensor::Of<float>({2, 1}, {0, 0.5})}}, "0.5");
    fails({good[0], {"kind", Tensor(kInt64, {2, 1, 1})}}, "int64[2,1,1]");
    fails({{"y", Tensor(kFloat32, {2, 3})}, {"kind", Tensor(kInt64, {2, 2})}}, "[2,3]");
    fails({good[0], good[1], {"", good[1].value}}, "too many");
    EXPECT_TRUE(
        Refuses([&] { trainer.Fit(rank == 2 ? Feeds{good[0]} : good, {}); }, {"different inputs"}));
    EXPECT_TRUE(
        Refuses([&] { trainer.Fit(good, {}, rank == 2 ? "batch=x" : ""); }, {"worker 2", "'x'"}));
    EXPECT_TRUE(Refuses([&] { trainer.Fit(good, {}, rank == 2 ? "batch=3" : ""); }, {"batch=3"}));
    EXPECT_TRUE(Refuses([&] { trainer.Fit({}, {}, "data=absent.npz"); }, {"absent.npz"}));
    EXPECT_TRUE(Refuses([&] { trainer.LoadWeights("absent.safetensors"); }, {"absent"}));
    EXPECT_TRUE(Refuses(
        [&] {
          rank == 0 ? trainer.SaveWeights(dir_.Path("w.safetensors")) : void(trainer.Train(good));
        },
        {"'save weights' on worker 0, but 'train' on worker 1"}));
    EXPECT_TRUE(
        Refuses([&] { trainer.Fit(good, {}, rank == 2 ? "eval-fraction=0.5" : ""); }, {"differ"}));
    const Feeds unknown_kind = {good[0], {"kind", Tensor::Of<int64_t>({2, 1}, {0, 2})}};
    EXPECT_TRUE(Refuses<Error>([&] { trainer.EvaluateAll(unknown_kind); }, {"index 2"}));
    EXPECT_THROW(trainer.Fit(Rows({NAN}), {}), NumericsError);
    trainer.session().set_epoch(rank);
    EXPECT_TRUE(Refuses([&] { trainer.Train(good); }, {"after epoch 1"}));
    trainer.session().set_epoch(0);
    if (rank == 2) trainer.Cancel();
    EXPECT_THROW(trainer.Train(good), Cancelled);
    EXPECT_FALSE(trainer.Train({}));
    EXPECT_EQ(trainer.session().step(), 0);

    const Feeds own[] = {Rows({1, 2, 3}), {}, Rows({10})};
    EXPECT_EQ(trainer.Train(own[rank])->at("loss").weight, 4);
    EXPECT_EQ(W(trainer), 4);
    if (rank == 1) {
      EXPECT_EQ(trainer.Run({{"", good[0].value}, {"", good[1].value}}).at("error").At(0), 2);
    }
  });
}

TEST_F(Trainers, FitOnTheRowsOfAllRanksAsOneProcessDoes) {
  const std::string options = "towers=3 lr=0.25 batch=4 epochs=3";
  Trainer alone(model_, "devices=cpu:0 " + options);
  const FitResult expected = alone.Fit(Rows({1, 5, 2, 8, 3, 9, 4}), Rows({6}));
  OnRanks(3, options, [&](Trainer& trainer, int rank) {
    const Feeds own[] = {Rows({1, 5}), {}, Rows({2, 8, 3, 9, 4})};
    const FitResult result = trainer.Fit(own[rank], rank == 1 ? Rows({6}) : Feeds());
    EXPECT_EQ(W(trainer), W(alone));
    EXPECT_EQ(result.eval.at("loss").value, expected.eval.at("loss").value);
    EXPECT_EQ(trainer.EvaluateAll(own[rank]).at("loss").weight, 7);
    const auto on_step = [&](const Progress& at, const Metrics&) {
      if (rank == 1 && at.step == 8) trainer.Cancel();
    };
    EXPECT_THROW(trainer.Fit(own[rank], {}, "steps=100", {.on_step = on_step}), Cancelled);
    EXPECT_EQ(trainer.session().step(), 9);
  });
}

TEST_F(Trainers, ResumeEachRanksReservoirAndArrays) {
  const std::string options = "lr=0.25 batch=4 reservoir=5 ";
  const auto run_to = [&](int64_t last, const std::string& more, const std::string& file) {
    OnRanks(2, options + more, [&](Trainer& trainer, int rank) {
      Tensor level = trainer.session().step() > 0 ? trainer.Kept("level") : Tensor::Scalar(rank);
      while (trainer.session().step() < last) {
        level = Tensor::Scalar(level.At(0) + 3);
        trainer.Remember(Rows(std::vector(1 + rank, static_cast<float>(level.At(0)))));
        trainer.TrainOnSample();
        trainer.Keep("level", level);
        if (trainer.has_run_folder() && trainer.session().step() % 4 == 0) trainer.Checkpoint();
      }
      trainer.SaveCheckpoint(dir_.Path(file));
    });
  };
  run_to(20, "", "unbroken.safetensors");
  run_to(11, in_folder_, "first.safetensors");
  EXPECT_EQ(RunFolder(dir_.Path("it's a run")).step(), 8);
  run_to(20, in_folder_, "resumed.safetensors");
  EXPECT_TRUE(ReadFile(dir_.Path("resumed.safetensors")) ==
              ReadFile(dir_.Path("unbroken.safetensors")));

  EXPECT_TRUE(
      Refuses([&] { Trainer(model_, options + in_folder_); }, {"arrays of their own was 2"}));
  // Whoever only wants the model may have any number of ranks.
  Trainer reader(model_, "devices=cpu:0 towers=2 lr=0.25");
  reader.LoadCheckpoint(dir_.Path("resumed.safetensors"));
  EXPECT_EQ(reader.session().step(), 20);
  EXPECT_TRUE(Refuses([&] { reader.Kept("level"); }, {"2 ranks"}));
}

TEST_F(Trainers, NeverLetARunFolderUndoALoadOrMixTwoSteps) {
  Trainer trainer(model_, in_folder_ + "devices=cpu:0 lr=0.5 checkpoint-every=1");
  trainer.Checkpoint();
  trainer.SetWeights({{"w", Tensor::Of<float>({2}, {8, 0})}});
  trainer.Fit(Rows({4}), {});
  EXPECT_EQ(W(trainer), 6);
  trainer.Keep("level", Tensor::Scalar(1));
  EXPECT_TRUE(Refuses([&] { trainer.Train(Rows({4})); }, {"checkpoint-every"}));
  trainer.LoadCheckpoint(dir_.Path("it's a run/checkpoint-00000000.safetensors"));
  EXPECT_TRUE(Refuses([&] { trainer.Fit(Rows({4}), {}); }, {"is at step 1"}));
}

TEST_F(Trainers, KeepArraysOfEveryType) {
  Trainer trainer(model_, "devices=cpu:0");
  for (const DType dtype : {kFloat16, kBFloat16, kInt8, kInt16, kBool, kFloat64}) {
    const Tensor array = Tensor::Of<float>({3}, {1, 0, 1}).ConvertedTo(dtype);
    trainer.Keep("array", array);
    trainer.SaveCheckpoint(dir_.Path("c.safetensors"));
    trainer.LoadCheckpoint(dir_.Path("c.safetensors"));
    EXPECT_TRUE(trainer.Kept("array") == array) << ToString(dtype);
    WriteSafetensors({{"array", array}}, dir_.Path("w.safetensors"));
    EXPECT_EQ(ReadSafetensors(dir_.Path("w.safetensors")).at("array").ToDoubles(),
              array.ToDoubles());
  }
}

TEST_F(Trainers, SaveTheBestWeightsOfALoopOfTheHosts) {
  Trainer trainer(model_, in_folder_ + "devices=cpu:0 keep-best=loss");
  for (const float y : {1.0F, 5.0F, 9.0F}) {
    trainer.Train(Rows({y}));
    trainer.Evaluate(Rows({6}));
    trainer.Checkpoint();
  }
  trainer.SaveWeights(dir_.Path("w.safetensors"));
  EXPECT_EQ(ReadSafetensors(dir_.Path("w.safetensors")).at("w").At(0), 5);
}

TEST_F(Trainers, UnderALauncherTrainAloneOnlyIfTheySaySo) {
  using Variables = std::vector<std::pair<const char*, const char*>>;
  for (const Variables& launcher :
       {Variables{{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}},
        Variables{{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}, {"MPI_LOCALNRANKS", "2"}},
        Variables{{"RANK", "0"}, {"WORLD_SIZE", "4"}}}) {
    for (const auto& [name, value] : launcher) setenv(name, value, 1);
    Trainer trainer(model_, "devices=cpu:0");
    EXPECT_TRUE(Refuses([&] { trainer.Train(Rows({1})); }, {"alone=1"}));
    EXPECT_TRUE(Refuses([&] { trainer.Fit(Rows({1}), {}); }, {"alone=1"}));
    EXPECT_EQ(trainer.Run(Rows({1})).at("error").At(0), -1);
    EXPECT_TRUE(trainer.Evaluate(Rows({1})));
    EXPECT_TRUE(Trainer(model_, "devices=cpu:0 alone=1").Train(Rows({1})));
    setenv(launcher[0].first, "0", 1);
    setenv(launcher[1].first, "1", 1);
    EXPECT_TRUE(trainer.Train(Rows({1})));
    for (const auto& [name, value] : launcher) unsetenv(name);
  }
}

}  // namespace
}  // namespace gr::testing
