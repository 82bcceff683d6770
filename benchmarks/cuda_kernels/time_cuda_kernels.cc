// Times each GPU kernel of a graph's training step, and the other ways to compute its products.
//
// usage: time_cuda_kernels [--variants] BATCH GRAPH...
//
// A kernel's time is that of one among many in a captured row, with its operands in the cache as
// far as they fit. Without a GPU, it only lists the kernels.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>

#include "graphrun/graph/core_ops.h"
#include "graphrun/graph/graph_file.h"
#include "graphrun/ops/initial_value.h"
#include "graphrun/placer/placer.h"
#include "graphrun/runtime/compiler/calls.h"
#include "graphrun/runtime/compiler/feeding.h"
#include "graphrun/runtime/compiler/lower_collectives.h"
#include "graphrun/runtime/compiler/planner.h"
#include "graphrun/runtime/cuda/fusions.h"
#include "graphrun/runtime/cuda/gpu_support.h"
#include "tests/runtime/cuda/kernels/gpu_machine.h"

namespace gr {
namespace {

namespace machine = testing::machine;
using Libraries = cuda::KernelOptions::Libraries;

// Keeps every value apart, so that any kernel can be run again.
class Kernels final : public KernelSource {
 public:
  bool HasKernel(const OpContext& context) const override { return HasGpuKernel(context); }
  Kernel MakeKernel(const OpContext& context, int /*memory*/) override {
    return machine::WhyAbsent().empty() && HasKernel(context) ? maker_.Make(context) : Kernel();
  }
  std::vector<FusionPass> OwnFusions() const override { return GpuFusions(); }
  size_t InputAlignment(const OpContext& context) const override {
    return GpuInputAlignment(context);
  }
  size_t ReuseThreshold() const override { return SIZE_MAX; }

 private:
  cuda::KernelMaker maker_;
};

Plan PlanOf(const std::string& path, int64_t batch) {
  const GraphDef placed = Place(Load(path).def(), {.devices = {.gpu = true}});
  const InputTypes inputs = InputsOf(placed);
  FeedTypes fed;
  for (auto [name, type] : inputs) {
    std::ranges::replace(type.shape, kBatch, batch);
    fed.emplace_back(name, type);
  }
  const Feeding feeding(inputs, *placed.placement, {fed}, false, true);
  Kernels kernels;
  return MakePlan(Specialize(MetricsCall(LowerCollectives(placed), true),
                             {[&](const Node& input) { return feeding.Bind(input); }, &kernels}),
                  kernels);
}

// Any bytes, labels of two classes, and small floats.
Tensor RandomFeed(const TensorType& type) {
  std::mt19937 random(0);
  Tensor tensor(type);
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    const double value = random() % (type.dtype == kUInt8 ? 256 : 2);
    tensor.Set(i, IsFloat(type.dtype) ? 1e-6 * (1 + value) : value);
  }
  return tensor;
}

class Step {
 public:
  explicit Step(const Plan& plan) {
    const auto add = [&](Buffer::Kind kind, const Tensor& value) {
      memory_[kind].push_back(machine::Allocate(value.bytes()));
      machine::Copy(memory_[kind].back().get(), value.raw(), value.bytes());
    };
    const auto& nodes = plan.graph->nodes;
    for (const Plan::Arena& arena : plan.arenas) {
      memory_[Buffer::Kind::kArena].push_back(machine::Allocate(arena.bytes));
    }
    for (const Plan::Slot& slot : plan.variables) {
      add(Buffer::Kind::kVariable, InitialValue(nodes[slot.node], 0, -1));
    }
    for (const Plan::Slot& slot : plan.constants) {
      add(Buffer::Kind::kConstant, *plan.graph->constant({slot.node}));
    }
    for (const Plan::Slot& slot : plan.feeds) {
      add(Buffer::Kind::kFeed, RandomFeed(nodes[slot.node].types[0]));
    }
    const cuda::Status clear = {};
    machine::Copy(status_.get(), &clear, sizeof clear);
  }

  void* Address(const Buffer& buffer) const {
    if (buffer.kind == Buffer::Kind::kNone) return nullptr;
    return memory_.at(buffer.kind)[buffer.index].get() + buffer.offset;
  }

  void Launch(const Instruction& instruction, const Kernel& kernel, void* scratch) const {
    std::vector<void*> addresses;
    for (const Buffer& buffer : instruction.inputs) addresses.push_back(Address(buffer));
    for (const Buffer& buffer : instruction.outputs) addresses.push_back(Address(buffer));
    cuda::LaunchContext context = {machine::Stream(),
                                   reinterpret_cast<cuda::Status*>(status_.get())};
    kernel.run({addresses.data(), addresses.data() + instruction.inputs.size(), scratch, nullptr,
                &context});
  }

  Tensor Result(const Instruction& instruction, const TensorType& type) const {
    Tensor result(type);
    machine::Copy(result.raw(), Address(instruction.outputs[0]), result.bytes());
    return result;
  }

 private:
  std::map<Buffer::Kind, std::vector<std::shared_ptr<char>>> memory_;
  std::shared_ptr<char> status_ = machine::Allocate(sizeof(cuda::Status));
};

// The least of a few rounds.
double Microseconds(const std::function<void()>& launch) {
  constexpr int kRepeats = 10;
  machine::Run(false, [&](cudaStream_t) { launch(); });
  const auto graph = machine::Capture([&](cudaStream_t) {
    for (int i = 0; i < kRepeats; ++i) launch();
  });
  std::array<cudaEvent_t, 5> marks = {};
  for (cudaEvent_t& mark : marks) {
    machine::Check(cudaEventCreate(&mark));
    machine::Check(cudaGraphLaunch(graph.get(), machine::Stream()));
    machine::Check(cudaEventRecord(mark, machine::Stream()));
  }
  machine::Check(cudaStreamSynchronize(machine::Stream()));
  float least = INFINITY;
  for (size_t i = 1; i < marks.size(); ++i) {
    float milliseconds = 0;
    machine::Check(cudaEventElapsedTime(&milliseconds, marks[i - 1], marks[i]));
    least = std::min(least, milliseconds);
  }
  for (cudaEvent_t mark : marks) machine::Check(cudaEventDestroy(mark));
  return least * 1e3 / kRepeats;
}

// Relative to the largest element, over a sample.
double Difference(const Tensor& a, const Tensor& b) {
  double largest = 0;
  double difference = 0;
  for (int64_t i = 0; i < a.elements(); i += a.elements() / 10007 + 1) {
    largest = std::max(largest, std::abs(a.At(i)));
    if (!(std::abs(a.At(i) - b.At(i)) <= difference)) difference = std::abs(a.At(i) - b.At(i));
  }
  return difference == 0 ? 0 : difference / largest;
}

void TimeVariants(const Step& step, const Instruction& instruction, const OpContext& context) {
  static const cuda::KernelMaker kLibrary({.libraries = Libraries::kAlways});
  static const cuda::KernelMaker kTf32({.tf32 = true, .libraries = Libraries::kAlways});
  const Tensor chosen = step.Result(instruction, context.output());
  const auto time = [&](const cuda::KernelMaker& maker) {
    const Kernel kernel = maker.Make(context);
    const std::shared_ptr<char> scratch = machine::Allocate(kernel.scratch_bytes);
    return Microseconds([&] { step.Launch(instruction, kernel, scratch.get()); });
  };
  const auto compare = [&](const cuda::KernelMaker& maker) {
    const double taken = time(maker);
    return fmt::format("{:.1f} (off by {:.0e})", taken,
                       Difference(chosen, step.Result(instruction, context.output())));
  };
  std::cout << "          library " << compare(kLibrary) << ", in TF32 " << compare(kTf32) << '\n';
  for (int tile = -1; tile < 3; ++tile) {
    std::cout << (tile < 0 ? "          own    " : fmt::format("          tile {} ", tile));
    for (const int splits : {0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512}) {
      // A kernel's gradient is one long sum, and the other products are many short ones.
      const bool long_sum = context.node().op->name.ends_with("GradKernel");
      const bool small = chosen.elements() * splits <= 1 << 22;
      if (splits > 0 && (long_sum ? splits < 16 : splits > 16 || !small)) continue;
      const cuda::KernelMaker maker({false, Libraries::kNever, tile, splits});
      std::cout << (splits == 0 ? fmt::format("{:.1f}, by splits", time(maker))
                                : fmt::format(" {}:{:.1f}", splits, time(maker)));
    }
    std::cout << '\n';
  }
}

std::string Signature(const OpContext& context) {
  std::string text = context.node().op->name;
  for (int i = 0; i < std::min(context.input_count(), 3); ++i)
    text += ToString(context.input(i).shape);
  return text + " " + ToString(context.output());
}

void TimeStep(const Plan& plan, bool variants) {
  const bool timed = machine::WhyAbsent().empty();
  const std::unique_ptr<Step> step = timed ? std::make_unique<Step>(plan) : nullptr;
  const auto launch = [&](const Instruction& instruction) {
    if (!instruction.kernel.run) return;
    step->Launch(instruction, instruction.kernel, step->Address(instruction.scratch));
  };
  if (timed) {
    const double taken = Microseconds([&] {
      for (const Instruction& instruction : plan.instructions) launch(instruction);
    });
    std::cout << fmt::format("{:8.1f} us on one stream\n", taken);
  }
  for (size_t i = 0; i < plan.instructions.size(); ++i) {
    const Instruction& instruction = plan.instructions[i];
    if (instruction.kind != Instruction::Kind::kKernel) continue;
    const OpContext context(*plan.graph, plan.graph->nodes[instruction.node]);
    std::string line =
        timed ? fmt::format("{:8.1f}", Microseconds([&] { launch(instruction); })) : "";
    line += fmt::format(" {:2} {} after", i, Signature(context));
    for (const int before : instruction.after) line += fmt::format(" {}", before);
    std::cout << line << '\n';
    const std::string& op = context.node().op->name;
    if (timed && variants &&
        (op.find("MatMul") != std::string::npos || op.find("Conv") != std::string::npos)) {
      TimeVariants(*step, instruction, context);
    }
  }
}

}  // namespace
}  // namespace gr

int main(int argc, char** argv) {
  try {
    std::vector<std::string> words(argv + 1, argv + argc);
    const bool variants = std::erase(words, "--variants") > 0;
    if (words.size() < 2) throw std::runtime_error("usage: [--variants] BATCH GRAPH...");
    for (size_t i = 1; i < words.size(); ++i) {
      std::cout << "== " << words[i] << ", batch " << words[0] << std::endl;
      gr::TimeStep(gr::PlanOf(words[i], std::stoll(words[0])), variants);
    }
  } catch (const std::exception& error) {
    std::cerr << "time_cuda_kernels: " << error.what() << '\n';
    return 1;
  }
}
