// Single checkpoints.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "graphrun/base/files.h"
#include "graphrun/data/tensor_files.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/runtime/session_internal.h"
#include "graphrun/train/checkpoint/folder_files.h"
#include "tests/support/errors.h"
#include "tests/train/checkpoint/small_run.h"

namespace gr::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

Session Trained(int64_t steps) {
  Session session(SmallGraph(), OnCpu(3));
  Fit(session, SmallData(), {.steps = steps});
  return session;
}

// While it lives, no file can grow beyond `bytes`.
class SizeLimit {
 public:
  explicit SizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit = {bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~SizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

TEST(Checkpoint, BringsBackTheSessionAndTheHostsOwnState) {
  const TempDir dir;
  Session saved = Trained(7);
  Evaluate(saved, SmallData());
  const LoopState loop = {.recipe = {{"mesh", "fine"}},
                          .step_in_epoch = 1,
                          .train = {{"a", Metric::Mean(0.1, 3)}, {"b", Metric::Sum(-INFINITY)}},
                          .eval = {{"c", Metric::Mean(NAN, 1)}},
                          .host = std::string("\0\xff", 2)};
  SaveCheckpoint(saved, dir.Path("c"), loop);

  Session session(SmallGraph(), OnCpu(CheckpointTowers(dir.Path("c"))));
  const LoopState back = RestoreCheckpoint(session, dir.Path("c"));
  EXPECT_EQ(session.State().variables, saved.State().variables);
  EXPECT_EQ(session.step(), 7);
  EXPECT_EQ(session.epoch(), 1);
  EXPECT_EQ(Evaluate(session, SmallData()).at("luck").value,
            Evaluate(saved, SmallData()).at("luck").value);
  EXPECT_EQ(back.recipe, loop.recipe);
  EXPECT_EQ(back.step_in_epoch, 1);
  EXPECT_EQ(back.train.at("a").value, 0.1 / 3);
  EXPECT_EQ(back.train.at("b").sum, -INFINITY);
  EXPECT_FALSE(back.train.at("b").is_mean);
  EXPECT_TRUE(std::isnan(back.eval.at("c").value));
  EXPECT_EQ(back.host, loop.host);

  EXPECT_EQ(ReadWeights(dir.Path("c")), saved.Weights());
  EXPECT_EQ(ReadWeights(dir.Path("c")).at("seen").At(0), 43 + 8);
}

TEST(Checkpoint, SaysWhatDiffersAndChangesNothing) {
  const TempDir dir;
  Session saved = Trained(2);
  SaveCheckpoint(saved, dir.Path("c"), {.recipe = {{"mesh", "fine"}}});
  const auto refuses = [&](const SmallModel& model, SessionOptions options, const Recipe& recipe,
                           std::initializer_list<const char*> parts) {
    options.devices = "cpu:0";
    Session session(SmallGraph(model), options);
    const TensorMap before = session.Weights();
    EXPECT_TRUE(Refuses([&] { RestoreCheckpoint(session, dir.Path("c"), recipe); }, parts));
    EXPECT_EQ(session.Weights(), before);
  };
  refuses({.hidden = 9}, {3}, {}, {"/c: ", "another graph", "float32[8]", "float32[9]"});
  refuses({.dropout = 0.5}, {3}, {}, {"another graph", "rate=0.25", "rate=0.5"});
  refuses({.counts_rows = false}, {3}, {}, {"'seen'", "now absent"});
  refuses({}, {2}, {}, {"towers was 3, but is now 2"});
  refuses({}, {.towers = 3, .seed = 4, .rate = 0.5}, {}, {"seed was 0", "rate was 0.05"});
  refuses({}, {.towers = 3, .micro_batches = 2}, {}, {"micro-batches was 1, but is now 2"});
  refuses({}, {.towers = 3, .disabled_passes = {PassNames()[0]}}, {}, {"passes was empty"});
  refuses({}, {3}, {{"mesh", "coarse"}}, {"mesh was fine, but is now coarse"});

  // Neither the layout nor where to stop is part of the recipe.
  Graph longer(FromText(ToText(SmallGraph().def())));
  longer.defaults().epochs = 99;
  Session session(longer, {.towers = 3, .devices = "cpu:0-2", .placer = {.shard_optimizer = true}});
  RestoreCheckpoint(session, dir.Path("c"));
  EXPECT_EQ(session.State().variables, saved.State().variables);
}

TEST(Checkpoint, NoticesAnyFlippedByteOrLostEnd) {
  const TempDir dir;
  const std::string good =
      ReadFile(SourcePath("tests/train/checkpoint/version1/step3.safetensors"));
  const std::string path = dir.Write("c", good);
  for (size_t index = 0; index < good.size(); ++index) {
    FlipByte(path, index);
    ASSERT_TRUE(Refuses<DamagedCheckpoint>([&] { ReadCheckpoint(path); }, {path.c_str()})) << index;
    FlipByte(path, index);
  }
  for (size_t size = good.size(); size-- > 0;) {
    std::filesystem::resize_file(path, size);
    ASSERT_TRUE(Refuses<DamagedCheckpoint>([&] { ReadCheckpoint(path); }, {path.c_str()})) << size;
  }
}

// A file made on purpose may have the right checksum.
TEST(Checkpoint, RefusesARecordThatMakesNoSense) {
  const std::string good = ToRecord({.state = {.step = 5},
                                     .model = {{"w", VariableSync::kMirrored}},
                                     .loop = {.train = {{"loss", Metric::Sum(2)}}}});
  const auto refuses = [&](const std::string& from, const std::string& to, const char* part) {
    std::string record = good;
    record.replace(record.find(from), from.size(), to);
    return Refuses([&] { FromRecord(record); }, {part});
  };
  EXPECT_EQ(FromRecord(good).state.step, 5);
  EXPECT_TRUE(refuses("\"version\":1", "\"version\":2", "format version 2"));
  for (const char* step : {"-1", "1e99", "\"5\"", "null", "18446744073709551615"}) {
    EXPECT_TRUE(refuses("\"step\":5", std::string("\"step\":") + step, "\"step\""));
  }
  EXPECT_TRUE(refuses("\"towers\":1", "\"towers\":0", "\"towers\""));
  EXPECT_TRUE(refuses("mirrored", "other", "'other'"));
  EXPECT_TRUE(refuses("\"sum\":\"2\"", "\"sum\":\"two\"", "\"sum\""));
  EXPECT_TRUE(refuses(
      "\"graph\":{}",
      "\"graph\":{\"a\":" + std::string(100000, '[') + std::string(100000, ']') + "}", "100 deep"));

  const TempDir dir;
  WriteCheckpoint({.model = {{"w", VariableSync::kMeanOnRead}},
                   .variables = OnDemand({{"w", Tensor::Scalar(1)}})},
                  dir.Path("c"));
  EXPECT_TRUE(Refuses([&] { ReadWeights(dir.Path("c")); }, {"/c: ", "'w'", "1 towers"}));
}

// The graph minimises w·x by SGD with rate and momentum 0.5, from w = 1, on x = 1 to 4 in twos.
TEST(Checkpoint, OfFormatVersion1StillResumes) {
  const TempDir dir;
  std::filesystem::copy_file(SourcePath("tests/train/checkpoint/version1/step3.safetensors"),
                             CheckpointPath(dir.Path(), 3));
  EXPECT_EQ(ReadWeights(dir.Path()).at("w").At(0), -3.6875);
  RunFolder folder(dir.Path());
  EXPECT_EQ(folder.towers(), 2);
  Session session(Load(SourcePath("tests/train/checkpoint/version1/graph.pbtxt")), OnCpu(2));
  const FitResult result = Fit(session, Dataset({{"x", Tensor::Of<float>({4}, {1, 2, 3, 4})}}),
                               {.epochs = 2, .batch = 2, .shuffle = false, .run_folder = &folder});
  EXPECT_EQ(session.Variable("w").At(0), -6.34375);
  EXPECT_EQ(result.train.at("loss").value, (-1.875 * 1.5 - 3.6875 * 3.5) / 2);
}

TEST(Checkpoint, ASaveThatIsKilledLeavesTheOldOrTheNew) {
  const TempDir dir;
  Session old = Trained(1);
  Session next = Trained(2);
  SaveCheckpoint(next, dir.Path("next"));
  const Checkpoint checkpoint = ReadCheckpoint(dir.Path("next"));
  const size_t size = ReadFile(dir.Path("next")).size();
  RunFolder(dir.Path("run")).Save(old);

  for (size_t point = 0; point <= 20; ++point) {
    if (const pid_t child = fork(); child != 0) {
      int status = 0;
      waitpid(child, &status, 0);
      ASSERT_EQ(WIFSIGNALED(status), point < 20);
    } else {
      const SizeLimit limit(size * point / 20);
      std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
      WriteCheckpoint(checkpoint, CheckpointPath(dir.Path("run"), 2));
      _exit(0);
    }
    RunFolder folder(dir.Path("run"), {.on_warning = [](auto& text) { ADD_FAILURE() << text; }});
    Session session(SmallGraph(), OnCpu(3));
    folder.Restore(session);
    EXPECT_EQ(session.Weights(), point < 20 ? old.Weights() : next.Weights());
    for (const auto& file : std::filesystem::directory_iterator(dir.Path("run"))) {
      EXPECT_THAT(file.path().filename().string(), Not(HasSubstr("part")));
    }
  }
}

TEST(Checkpoint, AFullDiskFailsTheSaveAndKeepsTheEarlierOne) {
  const TempDir dir;
  RunFolder folder(dir.Path(), {.keep = 1});
  Session session = Trained(1);
  folder.Save(session);
  const TensorMap earlier = session.Weights();
  Fit(session, SmallData(), {.steps = 2});
  std::signal(SIGXFSZ, SIG_IGN);
  const auto save_without_room = [&] {
    const SizeLimit limit(1000);
    folder.Save(session);
  };
  EXPECT_TRUE(Refuses<RunError>(save_without_room, {"checkpoint-00000002", "cannot write"}));
  EXPECT_EQ(ReadWeights(dir.Path()), earlier);
  folder.Save(session);
  EXPECT_THAT(StepsIn(dir.Path()), ElementsAre(2));
}

TEST(Checkpoint, HoldsAVariableBeyond2GiB) {
  if (std::getenv("GRAPHRUN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "set GRAPHRUN_SLOW_TESTS";
  constexpr int64_t kElements = 625'000'000;
  const TempDir dir;
  Graph g;
  g.Variable("big", {kElements}, Initializer::Constant(3));
  Session session(g, OnCpu(1));
  // The view is the session's own memory.
  const auto last = [&]() -> float& {
    return Session::Internal::StateView(session).variables.at("big").data<float>()[kElements - 1];
  };
  const auto peak_kib = [] {
    const std::string status = ReadFile("/proc/self/status");
    return std::stod(status.substr(status.find("VmHWM:") + 6));
  };
  last() = 7;
  std::ofstream("/proc/self/clear_refs") << "5";
  const double before = peak_kib();
  SaveCheckpoint(session, dir.Path("c"));
  EXPECT_LT(peak_kib(), 1.05 * before);
  last() = 0;
  RestoreCheckpoint(session, dir.Path("c"));
  EXPECT_EQ(last(), 7);
  EXPECT_LT(peak_kib(), 2.05 * before);
}

}  // namespace
}  // namespace gr::testing
