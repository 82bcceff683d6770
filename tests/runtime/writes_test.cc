// Random programs of reads, writes and collectives, on random layouts, against the rule that
// docs/graphs.md gives for their order.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "graphrun/graph/graph_file.h"
#include "graphrun/ops/collective.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/session.h"

namespace gr {
namespace {

// Every value is this many copies of one whole number, so all arithmetic is exact.
constexpr int64_t kSize = 4;
using Towers = std::vector<double>;

class Program {
 public:
  Program(int seed, int towers, int micro_batches)
      : random_(seed), towers_(towers), micro_batches_(micro_batches) {
    for (int i = 0; i < 4; ++i) {
      const OnSplitDevice device(g_, Below(3));
      const VariableSync sync = i == 3 ? VariableSync::kPerTower : VariableSync::kMirrored;
      const Value variable = g_.Variable(fmt::format("v{}", i), {kSize}, Initializer::Constant(i),
                                         {kFloat64, VariableUse::kState, sync});
      state_[Note(variable, {}, {})] = Towers(towers, i);
    }
    Note(Cast(TowerIndex(g_), kFloat64) + Zeros(g_, {kSize}, kFloat64), {},
         [](const Inputs&, int tower) { return tower; });
    for (int i = 3 + Below(14); i > 0; --i) AddStep();
    for (int i = 0; i < 3; ++i) AddResults(std::to_string(i));
  }

  const Graph& graph() const { return g_; }

  void ExpectTrain(Session& session) {
    std::vector<int> wanted = updates_;
    for (const auto& entry : metrics_) wanted.push_back(entry.second);
    const std::vector<Towers> values = Evaluate(wanted, true);
    const Metrics metrics = session.Train();
    for (const auto& [name, n] : metrics_) EXPECT_EQ(metrics.at(name).value, values[n][0]) << name;
    ExpectState(session);
  }

  void ExpectRun(Session& session) {
    std::vector<int> wanted;
    for (const auto& entry : outputs_) wanted.push_back(entry.second);
    const std::vector<Towers> values = Evaluate(wanted, false);
    const TensorMap results = session.Run();
    for (const auto& [name, n] : outputs_) Expect(name, results.at(name), values[n], n);
    ExpectState(session);
  }

 private:
  using Inputs = std::vector<Towers>;
  using Rule = std::function<double(const Inputs&, int tower)>;
  struct Step {
    Value value;
    std::vector<int> inputs;
    // The inputs and the control dependencies.
    std::vector<int> needs;
    Rule rule;
    bool writes;
  };

  int Below(size_t count) { return static_cast<int>(random_() % count); }
  int Any() { return Below(2) == 0 ? Below(steps_.size()) : Below(4); }
  int Recent() { return static_cast<int>(steps_.size()) - 1 - Below(3); }

  int Note(const Value& value, std::vector<int> inputs, Rule rule, bool writes = false) {
    std::vector<int> needs = inputs;
    needs.insert(needs.end(), after_.begin(), after_.end());
    steps_.push_back({value, std::move(inputs), std::move(needs), std::move(rule), writes});
    return static_cast<int>(steps_.size()) - 1;
  }

  int AddStep() {
    const OnSplitDevice device(g_, Below(3));
    after_.assign(Below(4) == 0 ? 1 : 0, Recent());
    std::vector<Value> earlier;
    for (const int n : after_) earlier.push_back(steps_[n].value);
    const ControlDependencies order(g_, earlier);
    const int a = Below(2) == 0 ? Any() : Recent();
    const int b = Any();
    const Value x = steps_[a].value;
    const Value y = steps_[b].value;
    const Rule first = [](const Inputs& in, int t) { return in[0][t]; };
    const Rule second = [](const Inputs& in, int t) { return in[1][t]; };
    const auto total = [](int times) -> Rule {
      return [times](const Inputs& in, int) {
        return times * std::accumulate(in[0].begin(), in[0].end(), 0.0);
      };
    };
    const Rule sum = [](const Inputs& in, int t) { return in[0][t] + in[1][t]; };
    const int target = x.per_tower() ? 3 : Below(4);
    const Value variable = steps_[target].value;
    switch (Below(13)) {
      case 0:
        return Note(Identity(x), {a}, first);
      case 1:
        return Note(ReadVariable(x), {a}, first);
      case 2:
        return Note(ReshapeLike(x, y), {a, b}, first);
      case 3:
        return Note(Where(g_.Training(), x, y), {a, b},
                    [this](const Inputs& in, int t) { return in[training_ ? 0 : 1][t]; });
      case 4:
        return Note(AllReduce(x), {a}, total(1));
      case 5:
        return Note(SumOverBatch(x), {a}, total(micro_batches_));
      case 6:
        return Note(BroadcastFromTower(x, towers_ - 1), {a},
                    [](const Inputs& in, int) { return in[0].back(); });
      case 7:
        return Note(Assign(variable, x), {target, a}, second, true);
      case 8:
        return Note(AssignAdd(variable, x), {target, a}, sum, true);
      case 9:
      case 10: {
        const Value slot = g_.Variable(fmt::format("slot{}", steps_.size()), {kSize}, {},
                                       OptionsOf(variable.node()));
        const Rule descend = [velocity = Towers(towers_)](const Inputs& in, int t) mutable {
          return in[0][t] - (velocity[t] += in[1][t]);
        };
        return Note(ApplySgd({.momentum = 1}, {.rate = rate_}, variable, slot, x), {target, a},
                    descend, true);
      }
      default:
        return Note(x + y, {a, b}, sum);
    }
  }

  void AddResults(const std::string& name) {
    after_.clear();
    updates_.push_back(Below(steps_.size()));
    g_.Update(steps_[updates_.back()].value);
    outputs_[name] = Below(2) == 0 ? Any() : Recent();
    g_.Output(name, steps_[outputs_[name]].value);
    const int n = Recent();
    if (steps_[n].value.per_tower()) return;
    metrics_[name] = n;
    g_.SumMetric(name, ReduceMax(steps_[n].value));
  }

  std::vector<Towers> Evaluate(const std::vector<int>& wanted, bool training) {
    training_ = training;
    std::vector<bool> needed(steps_.size());
    for (const int n : wanted) needed[n] = true;
    for (int n = static_cast<int>(steps_.size()) - 1; n >= 0; --n) {
      for (const int earlier : steps_[n].needs) needed[earlier] = needed[earlier] || needed[n];
    }
    std::vector<Towers> values(steps_.size(), Towers(towers_));
    for (const auto& [n, value] : state_) values[n] = value;
    std::vector<bool> late(steps_.size());
    for (size_t n = state_.size(); n < steps_.size(); ++n) {
      if (!needed[n]) continue;
      const Step& step = steps_[n];
      const bool sees_writes = std::ranges::any_of(step.needs, [&](int k) { return late[k]; });
      late[n] = sees_writes || step.writes;
      Inputs inputs;
      for (const int k : step.inputs) {
        const bool live = state_.contains(k) && (sees_writes || (step.writes && inputs.empty()));
        inputs.push_back(live ? state_[k] : values[k]);
      }
      for (int tower = 0; tower < towers_; ++tower) values[n][tower] = step.rule(inputs, tower);
      if (step.writes) state_[step.inputs[0]] = values[n];
    }
    return values;
  }

  void Expect(const std::string& name, const Tensor& actual, const Towers& towers, int n) const {
    std::vector<double> expected;
    for (int tower = 0; tower < (steps_[n].value.per_tower() ? towers_ : 1); ++tower) {
      expected.insert(expected.end(), kSize, towers[tower]);
    }
    EXPECT_EQ(actual.ToDoubles(), expected) << name;
  }

  void ExpectState(Session& session) const {
    for (const auto& [n, value] : state_) {
      const std::string name = steps_[n].value.name();
      Expect(name, session.Variable(name), value, n);
    }
  }

  std::mt19937 random_;
  int towers_;
  int micro_batches_;
  Graph g_;
  const Value rate_ = g_.Scalar(1, kFloat64);
  std::vector<Step> steps_;
  std::vector<int> after_;
  std::vector<int> updates_;
  std::map<std::string, int> metrics_;
  std::map<std::string, int> outputs_;
  // By the variable's step.
  std::map<int, Towers> state_;
  bool training_ = false;
};

SessionOptions RandomLayout(int seed) {
  std::mt19937 random(~seed);
  const auto from = [&](int low, int high) {
    return low + static_cast<int>(random() % (high - low + 1));
  };
  const int stages = from(1, 3);
  SessionOptions options = {
      .towers = from(1, 3),
      .devices = fmt::format("cpu:0-{}", stages * from(1, 3) - 1),
      .devices_per_split = stages,
      .micro_batches = from(1, 2),
      .disabled_passes = from(0, 3) == 0 ? PassNames() : std::vector<std::string>(),
      .placer = {.variables = from(0, 3) == 0 ? VariableHome::kSpread : VariableHome::kMirrored,
                 .routing = static_cast<Routing>(from(0, 2)),
                 .shard_optimizer = from(0, 1) == 1,
                 .separate_cpu_memories = from(0, 3) > 0}};
  options.placer.shard_weights =
      options.placer.variables == VariableHome::kMirrored && from(0, 1) == 1;
  return options;
}

TEST(Writes, RandomProgramsKeepTheirOrderOnAnyLayout) {
  for (int seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    const SessionOptions options = RandomLayout(seed);
    SCOPED_TRACE(fmt::format("seed {}: {} towers on {} in splits of {}, {} micro-batches", seed,
                             options.towers, options.devices, options.devices_per_split,
                             options.micro_batches));
    Program program(seed, options.towers, options.micro_batches);
    const Graph& graph = program.graph();
    Session session = seed % 2 == 0
                          ? Session(graph, options)
                          : Session(Graph(FromBinary(ToBinary(PlaceFor(graph, options)))));
    for (int round = 0; round < 2; ++round) {
      program.ExpectTrain(session);
      program.ExpectRun(session);
    }
  }
}

}  // namespace
}  // namespace gr
