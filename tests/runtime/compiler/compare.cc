#include "tests/runtime/compiler/compare.h"

#include <algorithm>
#include <cmath>

#include "graphrun/graph/autodiff.h"
#include "graphrun/ops/ops.h"
#include "graphrun/runtime/compiler/backend.h"
#include "graphrun/runtime/compiler/fusion/fusion.h"
#include "graphrun/runtime/cpu/backend.h"
#include "graphrun/runtime/cpu/fusions.h"
#include "graphrun/runtime/session_internal.h"

namespace gr::testing {
namespace {

class CountingBackend final : public Backend {
 public:
  CountingBackend(const Trial& trial, Outcome& outcome)
      : cpu_(MakeCpuBackend(std::max(trial.options.threads, 1))),
        trial_(trial),
        outcome_(outcome) {}

  bool HasKernel(const OpContext& context) const override {
    return std::count(trial_.lacking.begin(), trial_.lacking.end(), context.node().op->name) == 0 &&
           cpu_->HasKernel(context);
  }
  Kernel MakeKernel(const OpContext& context, int memory) override {
    ++outcome_.kernels[context.node().op->name];
    return cpu_->MakeKernel(context, memory);
  }
  std::vector<FusionPass> OwnFusions() const override { return cpu_->OwnFusions(); }
  size_t ReuseThreshold() const override { return cpu_->ReuseThreshold(); }
  std::shared_ptr<void> Allocate(int memory, size_t bytes) override {
    return cpu_->Allocate(memory, bytes);
  }
  void Upload(int memory, void* to, const void* from, size_t bytes) override {
    cpu_->Upload(memory, to, from, bytes);
  }
  void Download(int memory, void* to, const void* from, size_t bytes) override {
    cpu_->Download(memory, to, from, bytes);
  }
  std::unique_ptr<Runner> Prepare(const Plan& plan, std::vector<void*> variables) override {
    for (const Plan::Arena& arena : plan.arenas)
      outcome_.arena_bytes = std::max(outcome_.arena_bytes, arena.bytes);
    return cpu_->Prepare(plan, std::move(variables));
  }

 private:
  std::unique_ptr<Backend> cpu_;
  const Trial& trial_;
  Outcome& outcome_;
};

bool IsNear(const Tensor& a, const Tensor& b, double tolerance) {
  if (a.type() != b.type()) return false;
  double scale = 0;
  for (const double value : b.ToDoubles()) scale = std::max(scale, std::abs(value));
  for (int64_t i = 0; i < a.elements(); ++i) {
    if (!(std::abs(a.At(i) - b.At(i)) <= tolerance * scale)) return false;
  }
  return true;
}

}  // namespace

Value Unknown(Graph& graph, const std::string& name, const Shape& shape, DType dtype) {
  return graph.Variable(name, shape, Initializer::Uniform(-1, 1), {dtype});
}

void OutputWithGradients(const Value& y) {
  Graph graph = y.graph();
  graph.Output("y", y);
  const std::vector<Value> variables = graph.Variables();
  const Value weights = Unknown(graph, "weights", y.shape(), y.dtype());
  const std::vector<Value> gradients = Gradients(ReduceSum(y * weights), variables);
  for (size_t i = 0; i < variables.size(); ++i) {
    graph.Output("d_" + variables[i].name(), gradients[i]);
  }
}

Outcome RunFused(const Graph& graph, const Trial& trial) {
  Outcome outcome;
  SessionOptions options = trial.options;
  if (options.devices.empty()) options.devices = "cpu:0";
  Session session =
      Session::Internal::Open(graph, options, std::make_unique<CountingBackend>(trial, outcome));
  for (int step = 0; step < trial.steps; ++step) session.Train(trial.feeds);
  outcome.values = trial.steps > 0 ? session.Weights() : session.Run(trial.feeds);
  return outcome;
}

Outcome RunUnfused(const Graph& graph, Trial trial) {
  for (const FusionPass& pass : FusionPasses(CpuFusions()))
    trial.options.disabled_passes.push_back(pass.name);
  return RunFused(graph, trial);
}

::testing::AssertionResult Agree(const Outcome& a, const Outcome& b, double tolerance) {
  if (a.values.empty() || a.values.size() != b.values.size()) {
    return ::testing::AssertionFailure()
           << a.values.size() << " and " << b.values.size() << " values";
  }
  for (const auto& [name, value] : a.values) {
    const Tensor& other = b.values.at(name);
    if (tolerance == 0 ? value == other : IsNear(value, other, tolerance)) continue;
    return ::testing::AssertionFailure()
           << "'" << name << "' differs between " << ::testing::PrintToString(a.kernels) << " and "
           << ::testing::PrintToString(b.kernels);
  }
  return ::testing::AssertionSuccess();
}

}  // namespace gr::testing
