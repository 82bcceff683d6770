// The back end on hand-made plans, against the same instructions run one after another.

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <random>

#include "graphrun/graph/builder.h"
#include "graphrun/runtime/cuda/p2p_calls.h"
#include "graphrun/runtime/cuda/queue_backend.h"
#include "graphrun/runtime/cuda/streams.h"
#include "tests/runtime/cuda/delayed_device.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using Kind = Buffer::Kind;
using Cell = uint64_t;
constexpr int kCells = 5;
// A feed from this one up makes no kernel fail. A smaller one is the first instruction that fails.
constexpr Cell kHarmless = 1000;

Cell Mix(Cell a, Cell b, int instruction) {
  return (a ^ (a >> 29)) * 0x9e3779b97f4a7c15 + 3 * b + instruction;
}

// Every buffer is one number. Each memory has a feed, a constant, a variable and a few cells.
class RandomPlan {
 public:
  RandomPlan(uint64_t seed, int memories, bool uses_host)
      : random_(seed), first_memory_(uses_host ? kHostMemory : 0), memories_(memories) {
    Graph graph;
    const int feed = graph.Input("feed", kInt64, {}).id().node;
    const int constant = graph.Scalar(kConstant, kInt64).id().node;
    plan.graph = std::make_shared<GraphDef>(graph.def());
    for (int memory = first_memory_; memory < memories; ++memory) {
      plan.arenas.push_back({memory, kCells * kBufferAlignment});
      plan.feeds.push_back({feed, memory});
      plan.constants.push_back({constant, memory});
      plan.variables.push_back({constant, memory});
      for (int cell = 0; cell < kCells; ++cell) {
        AddKernel(At(Kind::kArena, memory, cell), At(Kind::kFeed, memory),
                  At(Kind::kConstant, memory));
      }
    }
    AddWork(40, false);
    commit = static_cast<int>(plan.instructions.size());
    Add({.kind = Instruction::Kind::kCommit});
    AddWork(12, true);
    for (int memory = first_memory_; memory < memories; ++memory) {
      for (const Kind kind : {Kind::kArena, Kind::kArena, Kind::kVariable, Kind::kFeed}) {
        plan.fetches.push_back({{kInt64, {}}, At(kind, memory, Below(kCells))});
      }
    }
  }

  // Of a run that does not fail.
  std::vector<Cell> RunInSeries(Cell feed, std::vector<Cell>& variables) const {
    std::map<std::pair<int, size_t>, Cell> cells;
    Cell constant = kConstant;
    const auto at = [&](const Buffer& buffer) -> Cell& {
      if (buffer.kind == Kind::kArena) return cells[{buffer.memory, buffer.offset}];
      if (buffer.kind == Kind::kVariable) return variables[buffer.index];
      return buffer.kind == Kind::kFeed ? feed : constant;
    };
    for (int i = 0; i < plan.instructions.size(); ++i) {
      const Instruction& step = plan.instructions[i];
      if (i == commit) continue;
      at(step.outputs[0]) = step.kind == Instruction::Kind::kCopy
                                ? at(step.inputs[0])
                                : Mix(at(step.inputs[0]), at(step.inputs[1]), i);
    }
    std::vector<Cell> results;
    for (const Plan::Fetch& fetch : plan.fetches) results.push_back(at(fetch.buffer));
    return results;
  }

  Plan plan;
  int commit = -1;

 private:
  static constexpr Cell kConstant = 77;

  int Below(int limit) { return static_cast<int>(random_() % limit); }
  int AnyMemory() { return first_memory_ + Below(memories_ - first_memory_); }

  Buffer At(Kind kind, int memory, int cell = 0) const {
    const size_t offset = kind == Kind::kArena ? cell * kBufferAlignment : 0;
    return {kind, memory, memory - first_memory_, offset, sizeof(Cell)};
  }

  void AddWork(int count, bool late) {
    for (int i = 0; i < count; ++i) {
      const int memory = AnyMemory();
      const int source = AnyMemory();
      const bool writes = late && memory != kHostMemory && Below(2);
      const Buffer to = At(writes ? Kind::kVariable : Kind::kArena, memory, Below(kCells));
      const auto any = [&](int in) {
        return At(Below(4) ? Kind::kArena : Kind::kVariable, in, Below(kCells));
      };
      if (source != memory && !writes && Below(2)) {
        Add({.kind = Instruction::Kind::kCopy,
             .node = 0,
             .memory = memory,
             .inputs = {any(source)},
             .outputs = {to}});
      } else {
        AddKernel(to, any(memory), any(memory));
      }
    }
  }

  void AddKernel(const Buffer& to, const Buffer& a, const Buffer& b) {
    const int index = static_cast<int>(plan.instructions.size());
    const auto run = [index, checks = a.kind == Kind::kFeed,
                      writes = to.kind == Kind::kVariable](const KernelArgs& args) {
      const auto* status = static_cast<const DeviceStatus*>(args.device);
      if (writes && status->halted != 0) return;
      // Every later check fails too, so that the earliest must be picked out.
      if (checks && *args.input<Cell>(0) <= index) throw InputError(std::to_string(index));
      *args.output<Cell>() = Mix(*args.input<Cell>(0), *args.input<Cell>(1), index);
    };
    Add({.node = 0,
         .memory = to.memory,
         .kernel = {run},
         .inputs = {a, b},
         .outputs = {to},
         .nanoseconds = 1e6 * Below(10)});
  }

  void Add(Instruction next) {
    const auto touches = [](const Instruction& user, const Instruction& writer) {
      const auto is_written = [&](const Buffer& buffer) {
        const Buffer& out = writer.outputs[0];
        return buffer.kind == out.kind && buffer.memory == out.memory &&
               buffer.offset == out.offset;
      };
      return is_written(user.outputs[0]) || std::ranges::any_of(user.inputs, is_written);
    };
    for (int i = 0; i < plan.instructions.size(); ++i) {
      const Instruction& earlier = plan.instructions[i];
      if (next.outputs.empty() || i == commit || touches(next, earlier) || touches(earlier, next)) {
        next.after.push_back(i);
      }
    }
    plan.instructions.push_back(std::move(next));
  }

  std::mt19937_64 random_;
  int first_memory_;
  int memories_;
};

// A plan on a back end, with its variables.
class Rig {
 public:
  Rig(const RandomPlan& random, const DelayedDeviceOptions& device, const GpuOptions& options = {})
      : plan_(random.plan), backend_(MakeDelayedBackend(device, options)) {
    std::vector<void*> addresses;
    for (const Plan::Slot slot : plan_.variables) {
      const Cell start = 0;
      addresses.push_back(variables_.emplace_back(backend_->Allocate(slot.memory, 8)).get());
      backend_->Upload(slot.memory, addresses.back(), &start, sizeof(start));
    }
    runner_ = backend_->Prepare(plan_, addresses);
  }

  void Start(Cell feed) {
    const Cell* kept = &feeds_.emplace_back(feed);
    runner_->Start(std::vector<const void*>(plan_.feeds.size(), kept));
  }

  std::optional<InstructionFailure> Finish() {
    results.assign(plan_.fetches.size(), 0);
    std::vector<void*> addresses;
    for (Cell& result : results) addresses.push_back(&result);
    return runner_->Finish(addresses);
  }

  std::vector<Cell> results;

 private:
  const Plan& plan_;
  std::unique_ptr<Backend> backend_;
  std::vector<std::shared_ptr<void>> variables_;
  std::deque<Cell> feeds_;
  std::unique_ptr<Runner> runner_;
};

struct Trial {
  explicit Trial(uint64_t seed) {
    std::mt19937_64 random(seed);
    const std::vector<std::vector<int>> layouts = {{0}, {0, 0}, {3, 1}, {0, 1, 0}, {0, 1, 2, 3}};
    device = {.cards = layouts[random() % layouts.size()], .seed = seed};
    options.links = static_cast<GpuLinks>(random() % 4);
    device.peer_access = options.links == GpuLinks::kPeer || random() % 2;
    options.capture = random() % 2;
    options.streams = 1 + random() % 5;
    plan.emplace(seed, device.cards.size(), random() % 2);
  }

  // Overlaps eight runs, and counts those whose results differ from the serial ones.
  int WrongRuns() const {
    Rig rig(*plan, device, options);
    std::vector<Cell> variables(plan->plan.variables.size());
    int wrong = 0;
    rig.Start(kHarmless);
    for (Cell run = 0; run < 8; ++run) {
      if (run < 7) rig.Start(kHarmless + run + 1);
      wrong += rig.Finish() || rig.results != plan->RunInSeries(kHarmless + run, variables);
    }
    return wrong;
  }

  DelayedDeviceOptions device;
  GpuOptions options;
  std::optional<RandomPlan> plan;
};

TEST(QueueBackend, RandomPlansGiveTheSerialResults) {
  for (uint64_t seed = 0; seed < 40; ++seed) EXPECT_EQ(Trial(seed).WrongRuns(), 0) << seed;
}

TEST(QueueBackend, TheTestDeviceShowsMissingDependencies) {
  int noticed = 0;
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Trial trial(seed);
    trial.device = {.seed = seed, .ignores_waits = true};
    trial.options = {.capture = false};
    trial.plan.emplace(seed, 1, false);
    noticed += trial.WrongRuns() > 0;
  }
  EXPECT_GE(noticed, 8);
}

TEST(QueueBackend, AFailureHaltsEveryMemoryAndTheRunBehindIt) {
  for (uint64_t seed = 100; seed < 130; ++seed) {
    SCOPED_TRACE(seed);
    const Trial trial(seed);
    Rig rig(*trial.plan, trial.device, trial.options);
    std::vector<Cell> variables(trial.plan->plan.variables.size());
    const int checks = static_cast<int>(variables.size()) * kCells;
    for (const int failing : {checks - 1, static_cast<int>(seed % checks), 0}) {
      rig.Start(kHarmless);
      rig.Start(failing);
      ASSERT_FALSE(rig.Finish());
      ASSERT_EQ(rig.results, trial.plan->RunInSeries(kHarmless, variables));

      rig.Start(kHarmless + 1);
      const std::optional<InstructionFailure> failure = rig.Finish();
      ASSERT_TRUE(failure);
      EXPECT_EQ(failure->instruction, failing);
      EXPECT_TRUE(Refuses([&] { std::rethrow_exception(failure->error); },
                          {std::to_string(failing).c_str()}));
      ASSERT_TRUE(rig.Finish());
    }
    rig.Start(kHarmless);
    ASSERT_FALSE(rig.Finish());
    EXPECT_EQ(rig.results, trial.plan->RunInSeries(kHarmless, variables));
  }
}

TEST(QueueBackend, ASteadyRunIsOneUploadAndOneReplay) {
  const RandomPlan plan(1, 1, false);
  const DelayedDeviceOptions device;
  Rig rig(plan, device);
  for (int run = 0; run < 13; ++run) {
    if (run == 3) *device.log = {};
    rig.Start(kHarmless);
    ASSERT_FALSE(rig.Finish());
  }
  EXPECT_EQ(device.log->launches, 0);
  EXPECT_EQ(device.log->replays, 10);
  EXPECT_EQ(device.log->engine_copies, 10);
}

TEST(QueueBackend, AStartUpSumFindsALinkThatReturnsZeros) {
  const DelayedDeviceOptions device = {.cards = {0, 2, 5}, .broken_link = std::pair(5, 2)};
  const auto open = [&](GpuLinks links) { MakeDelayedBackend(device, {.links = links}); };
  EXPECT_TRUE(Refuses<RunError>([&] { open(GpuLinks::kAuto); },
                                {"from GPU 5 to GPU 2 by peer copy", "others that sum to 0;"}));
  EXPECT_TRUE(Refuses<RunError>([&] { open(GpuLinks::kNccl); }, {"from GPU 5 to GPU 2 by NCCL"}));
  EXPECT_NO_THROW(open(GpuLinks::kHost));
}

TEST(QueueBackend, AFrozenDeviceIsGivenUpAtTheDeadline) {
  const RandomPlan plan(1, 2, true);
  const DelayedDeviceOptions device = {.cards = {0, 1}};
  Rig rig(plan, device, {.timeout_seconds = 0.05});
  device.log->frozen = true;
  rig.Start(kHarmless);
  EXPECT_TRUE(Refuses<RunError>([&] { rig.Finish(); }, {"gpu:0,1 did not finish", "0.05 s"}));
  EXPECT_TRUE(device.log->abandoned);
  EXPECT_TRUE(Refuses<RunError>([&] { rig.Start(kHarmless); }, {"given up earlier", "0.05 s"}));
}

TEST(QueueBackend, ASmallerPlanSharesTheArena) {
  const std::unique_ptr<Backend> owner = MakeDelayedBackend({.cards = {0, 0}});
  auto& backend = static_cast<QueueBackend&>(*owner);
  const std::shared_ptr<void> large = backend.Arena(0, 4096);
  EXPECT_EQ(backend.Arena(0, 1024), large);
  EXPECT_NE(backend.Arena(1, 1024), large);
  EXPECT_NE(backend.Arena(0, 4097), large);
}

TEST(QueueBackend, RefusesImpossibleOptions) {
  EXPECT_TRUE(Refuses([] { MakeDelayedBackend({}, {.streams = 0}); }, {"streams, not 0"}));
  EXPECT_TRUE(Refuses([] { MakeDelayedBackend({}, {.timeout_seconds = 0}); }, {"timeout"}));
  const DelayedDeviceOptions apart = {.cards = {0, 1}, .peer_access = false};
  EXPECT_TRUE(Refuses([&] { MakeDelayedBackend(apart, {.links = GpuLinks::kPeer}); },
                      {"GPU 0 has no peer access to GPU 1"}));
}

TEST(Streams, TheLongestChainKeepsItsStream) {
  // 1 is a short branch beside the chain 0, 2, 3, and 4 joins them.
  const std::vector<StreamChoice> choices = ChooseStreams(
      {{0, 1, {}}, {0, 1, {0}}, {0, 5, {0}}, {0, 5, {0, 2}}, {0, 1, {0, 1, 2, 3}}}, {4});
  const std::vector<int> streams = {0, 1, 0, 0, 0};
  const std::vector<std::vector<int>> waits = {{}, {0}, {}, {}, {1}};
  for (int t = 0; t < 5; ++t) {
    EXPECT_EQ(choices[t].stream, streams[t]) << t;
    EXPECT_EQ(choices[t].waits, waits[t]) << t;
    EXPECT_EQ(choices[t].signals, t < 2) << t;
  }
}

TEST(P2pCalls, MemoriesOfOneCardShareARank) {
  EXPECT_EQ(RanksOf({4, 2, 4, 7}), (std::vector<int>{0, 1, 0, 2}));
}

}  // namespace
}  // namespace gr::testing
