// Checkpoints, signals and kills, with real processes.
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "graphrun/train/checkpoint/folder_files.h"
#include "tests/support/files.h"
#include "tests/train/checkpoint/small_run.h"

namespace gr::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

size_t CountOf(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

class RunDir : public SmallCommand {
 protected:
  int64_t SavedStep() const { return StepsIn(dir_.Path("run")).back(); }

  // Within the start, or else within a step or a save.
  void WaitForARandomMoment(Background& process, bool in_start) {
    if (!in_start) process.WaitForMoreOutput();
    std::this_thread::sleep_for(std::chrono::microseconds(random_() % (in_start ? 30'000 : 5'000)));
  }

  // Goes on alone for a while, and compares.
  void ExpectTheSameBytesAsUnbroken() const {
    const int64_t end = SavedStep() + 5;
    const Outcome last = Succeed(run_ + "--steps " + std::to_string(end));
    EXPECT_EQ(CountOf(last.err, "warning"), 0) << last.err;
    EXPECT_EQ(Read("w.safetensors"), Unbroken(end, "--towers 3"));
  }

  const std::string run_ = train_ + "--run-dir run --save w.safetensors ";
  const std::string endless_ = run_ + "--towers 3 --epochs 1000000000 --json ";
  std::minstd_rand random_{5};
};

TEST_F(RunDir, ResumesWithTheSameLinesAndBytes) {
  const std::string flags = "--eval-data test.safetensors --json --steps ";
  const std::string whole = Succeed(train_ + "--towers 3 " + flags + "25").out;
  Succeed(run_ + "--towers 3 " + flags + "7");
  const Outcome rest = Succeed(run_ + flags + "25");
  EXPECT_THAT(rest.err, AllOf(HasSubstr("3 towers"), HasSubstr("resuming run after step 7")));
  EXPECT_THAT(rest.out, StartsWith(R"({"event":"step","step":8,"epoch":2,)"));
  EXPECT_THAT(whole, EndsWith(rest.out));
  const std::string unbroken = Unbroken(25, "--towers 3");
  EXPECT_EQ(Read("w.safetensors"), unbroken);

  // A finished run just saves, whatever the data's file is called.
  std::filesystem::remove(dir_.Path("w.safetensors"));
  std::filesystem::copy(dir_.Path("train.safetensors"), dir_.Path("copy.safetensors"));
  const std::string again = "train g.pbtxt --devices cpu:0 --data copy.safetensors --json ";
  EXPECT_EQ(Succeed(again + "--run-dir run --steps 25 --save w.safetensors").out, "");
  EXPECT_EQ(Read("w.safetensors"), unbroken);

  const Outcome refused = Run(run_ + "--seed 1 --towers 2");
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("seed was 0"), HasSubstr("towers was 3")));
}

TEST_F(RunDir, ResumesOnOtherNumbersOfWorkers) {
  Succeed(run_ + "--workers 4 --steps 7");
  std::filesystem::copy(dir_.Path("run"), dir_.Path("copy"));
  const std::string unbroken = Unbroken(25, "--towers 4");
  for (const char* flags : {"--workers 3", "--run-dir copy"}) {
    std::filesystem::remove(dir_.Path("w.safetensors"));
    Succeed(run_ + "--steps 25 " + flags);
    EXPECT_EQ(Read("w.safetensors"), unbroken) << flags;
  }
}

TEST_F(RunDir, SavesTheBestAndLetsOtherCommandsReadIt) {
  Succeed(run_ + "--eval-data test.safetensors --epochs 5 --keep-last 1 --keep-best loss:max");
  // The loss falls, so the first epoch has the highest.
  EXPECT_THAT(StepsIn(dir_.Path("run")), ElementsAre(6, 30));
  EXPECT_EQ(Read("w.safetensors"), Unbroken(6, ""));

  const std::string best = "run/checkpoint-00000006.safetensors";
  const std::string eval = "eval g.pbtxt --devices cpu:0 --data test.safetensors --json ";
  EXPECT_EQ(Succeed(eval + "--weights " + best).out, Succeed(eval + "--weights w.safetensors").out);
  EXPECT_THAT(Succeed("inspect " + best).out,
              AllOf(HasSubstr("step 6, after epoch 1"), HasSubstr("batch size: 8")));
  EXPECT_THAT(Succeed("inspect run").out, AllOf(HasSubstr(best), HasSubstr("step 30")));
  const std::string followed = Succeed(eval + "--follow run").out;
  EXPECT_THAT(followed,
              AllOf(StartsWith(R"({"event":"eval","step":6,)"), HasSubstr("\"step\":30")));
}

TEST_F(RunDir, NamesADamagedCheckpointAndGoesOnFromTheOneBefore) {
  Succeed(run_ + "--epochs 2");
  FlipByte(CheckpointPath(dir_.Path("run"), 12), 3000);
  EXPECT_THAT(Succeed(run_ + "--epochs 3").err,
              AllOf(HasSubstr("warning: run/checkpoint-00000012"), HasSubstr("after step 6")));
  EXPECT_EQ(Read("w.safetensors"), Unbroken(18, ""));
}

TEST_F(RunDir, IsRefusedToASecondJobAndCtrlCSaves) {
  Background first(endless_ + "--log-every 100", dir_.Path());
  first.WaitForMoreOutput();
  kill(first.pid(), SIGSTOP);
  const Outcome second = Run(run_);
  EXPECT_EQ(second.status, 2);
  EXPECT_THAT(second.err, HasSubstr("another job"));

  kill(first.pid(), SIGINT);
  kill(first.pid(), SIGCONT);
  const Outcome stopped = first.Finish();
  EXPECT_EQ(stopped.status, 0);
  EXPECT_THAT(stopped.err, HasSubstr("stopped after step " + std::to_string(SavedStep()) + " "));
  EXPECT_EQ(Read("w.safetensors"), Unbroken(SavedStep(), "--towers 3"));
}

TEST_F(RunDir, ASecondCtrlCEndsAtOnce) {
  // Saving to a pipe that nobody reads never ends.
  mkfifo(dir_.Path("w.safetensors").c_str(), 0600);
  Background process(endless_, dir_.Path());
  process.WaitForMoreOutput();
  kill(process.pid(), SIGINT);
  process.WaitUntil([&] { return CountOf(process.Err(), "stopped after") > 0; });
  std::this_thread::sleep_for(std::chrono::milliseconds(150));
  kill(process.pid(), SIGINT);
  EXPECT_EQ(process.Finish().status, 128 + SIGINT);
}

TEST_F(RunDir, ASignalToAnyProcessOfAJobSavesAndStopsAll) {
  for (const auto& [target, signal] :
       {std::pair{"launcher", SIGTERM}, {"group", SIGINT}, {"worker", SIGTERM}}) {
    Background job(endless_ + "--workers 2 --max-restarts 1", dir_.Path());
    job.WaitForMoreOutput();
    const std::map<std::string, pid_t> ids = {
        {"launcher", job.pid()}, {"group", -job.pid()}, {"worker", job.Children().at(1)}};
    kill(ids.at(target), signal);
    const Outcome outcome = job.Finish();
    EXPECT_EQ(outcome.status, 0) << target << outcome.err;
    EXPECT_THAT(outcome.out.substr(outcome.out.rfind(R"("step":)")),
                StartsWith(R"("step":)" + std::to_string(SavedStep()) + ","));
    EXPECT_EQ(Read("w.safetensors"), Unbroken(SavedStep(), "--towers 3"));
  }
}

TEST_F(RunDir, FiftyKillsEndInTheSameBytes) {
  for (int round = 0; round < 50; ++round) {
    const std::string workers = "--workers " + std::to_string(1 + random_() % 3);
    Background job(endless_ + "--checkpoint-every 1 " + workers, dir_.Path());
    WaitForARandomMoment(job, /*in_start=*/round % 4 == 3);
    kill(-job.pid(), SIGKILL);
    const Outcome outcome = job.Finish();
    ASSERT_EQ(outcome.status, 128 + SIGKILL) << outcome.err;
    ASSERT_EQ(CountOf(outcome.err, "warning"), 0) << outcome.err;
  }
  ExpectTheSameBytesAsUnbroken();
}

TEST_F(RunDir, ATransformerInShardsAndStagesOutlivesFiftyKills) {
  for (const char* file : {"transformer.onnx", "transformer.data.safetensors"}) {
    std::filesystem::copy(SourcePath(std::string("tests/reference/") + file), dir_.Path(file));
  }
  const std::string model =
      "train transformer.onnx --data transformer.data.safetensors --loss cross-entropy "
      "--optimizer adamw --batch 8 --towers 2 --threads 1 --json --save w.safetensors ";
  const auto on = [&](int workers) {
    return model + "--tensor-parallel 2 --devices-per-split 2 --run-dir run --workers " +
           std::to_string(workers) + " --devices cpu:0-" + std::to_string(8 / workers - 1);
  };
  Succeed(on(2) + " --steps 1");
  for (int round = 0; round < 50; ++round) {
    Background job(
        on(1 << (random_() % 4)) + " --epochs 1000000000 --checkpoint-every 1 --log-every 1",
        dir_.Path());
    // A save takes longer than the random wait, so some rounds get a step more.
    if (round % 4 == 0) job.WaitForMoreOutput();
    WaitForARandomMoment(job, /*in_start=*/round % 4 == 3);
    kill(-job.pid(), SIGKILL);
    const Outcome outcome = job.Finish();
    ASSERT_EQ(outcome.status, 128 + SIGKILL) << outcome.err;
  }
  ASSERT_FALSE(StepsIn(dir_.Path("run")).empty());
  const std::string steps = " --steps " + std::to_string(SavedStep() + 2);
  Succeed(on(8) + steps);
  const std::string resumed = Read("w.safetensors");
  Succeed(model + "--tensor-parallel 2 --devices cpu:0" + steps);
  EXPECT_TRUE(Read("w.safetensors") == resumed);
  EXPECT_THAT(Run(model + "--run-dir run --devices cpu:0").err,
              HasSubstr("tensor shards was 2, but is now 1"));
}

TEST_F(RunDir, FiftyKillsOfOneWorkerAreFiftyRestarts) {
  Background job(endless_ + "--checkpoint-every 1 --workers 2 --max-restarts 50", dir_.Path());
  std::vector<pid_t> workers;
  for (int round = 0; round < 50; ++round) {
    job.WaitUntil([&] {
      const bool restarted = CountOf(job.Err(), "starting again") == round;
      workers = job.Children();
      return restarted && workers.size() == 2;
    });
    // Seldom, since a worker that waits for another to arrive takes seconds to give up.
    WaitForARandomMoment(job, /*in_start=*/round == 25);
    kill(workers[random_() % 2], SIGKILL);
  }
  job.WaitUntil([&] { return CountOf(job.Err(), "starting again") == 50; });
  job.WaitForMoreOutput();
  kill(job.pid(), SIGTERM);
  EXPECT_EQ(job.Finish().status, 0) << job.Err();
  ExpectTheSameBytesAsUnbroken();
}

}  // namespace
}  // namespace gr::testing
