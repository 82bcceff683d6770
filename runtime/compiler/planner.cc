#include "graphrun/runtime/compiler/planner.h"

#include <algorithm>
#include <memory_resource>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include "graphrun/base/messages.h"
#include "graphrun/graph/passes.h"
#include "graphrun/runtime/compiler/arena.h"
#include "graphrun/runtime/compiler/edges.h"
#include "graphrun/runtime/compiler/round.h"

namespace gr {
namespace {

// One core's rough rates. They only decide what is worth handing to another thread.
constexpr double kFlopsPerNanosecond = 40;
constexpr double kBytesPerNanosecond = 20;
constexpr double kCallNanoseconds = 20;

// What a node without work may hand on to each of its users, to be waited for.
constexpr size_t kMostHandedOn = 256;

double EstimateNanoseconds(const Instruction& instruction, double flops) {
  size_t bytes = 0;
  for (const Buffer& buffer : instruction.inputs) bytes += buffer.bytes;
  for (const Buffer& buffer : instruction.outputs) bytes += buffer.bytes;
  return kCallNanoseconds + flops / kFlopsPerNanosecond +
         static_cast<double>(bytes) / kBytesPerNanosecond;
}

// Turns nodes into instructions over numbered blocks (see arena.h), in the order they are to run.
class InstructionWriter {
 public:
  InstructionWriter(Plan& plan, KernelSource& kernels)
      : plan_(plan),
        graph_(*plan.graph),
        kernels_(kernels),
        buffers_(graph_.nodes.size(), &memory_),
        done_after_(graph_.nodes.size(), &memory_) {
    plan.instructions.reserve(
        std::ranges::count_if(graph_.nodes, [](const Node& node) { return !node.is_leaf(); }) + 1);
  }

  void Run() {
    const std::vector<bool> late = LateNodes(graph_);
    WriteNodes(late, false);
    if (std::count(late.begin(), late.end(), true) > 0) {
      plan_.instructions.push_back({.kind = Instruction::Kind::kCommit});
      WriteNodes(late, true);
    }
    for (const OutputDef& output : graph_.outputs) {
      const Buffer& buffer = BufferOf(output.value);
      plan_.fetches.push_back({graph_.type(output.value), WithConstantSlot(buffer, buffer.memory)});
    }
  }

 private:
  // By the range copied, and the memory that it went to.
  using Copies = std::map<std::tuple<Buffer::Kind, int, size_t, size_t, int>, Buffer>;

  void WriteNodes(const std::vector<bool>& late, bool wanted) {
    for (int n = 0; n < std::ssize(late); ++n) {
      if (late[n] != wanted) continue;
      try {
        WriteNode(n);
      } catch (const Error&) {
        RethrowAt(Describe(graph_.nodes[n]), std::current_exception());
      }
    }
  }

  void WriteNode(int n) {
    const Node& node = graph_.nodes[n];
    waits_.clear();
    for (const ValueId input : node.inputs) Append(waits_, done_after_[input.node]);
    for (const int earlier : node.after) Append(waits_, done_after_[earlier]);
    std::sort(waits_.begin(), waits_.end());
    done_after_[n].assign(waits_.begin(), std::unique(waits_.begin(), waits_.end()));

    if (const std::optional<Buffer> source = SourceBuffer(n)) {
      buffers_[n] = {*source};
    } else if (IsExchange(node)) {
      WriteExchange(n);
    } else if (const OpContext context(graph_, node); NeedsKernel(context)) {
      const bool on_gpu = node.device >= 0 && graph_.placement->devices[node.device].is_gpu();
      if (on_gpu && node.Is("NcclSum")) {
        WriteSum(n);
      } else {
        WriteKernel(n, context);
      }
    } else if (const auto offset = ViewOffset(context); offset && context.output().bytes() > 0) {
      // It stays in its input's memory, so that only the part that is used gets copied.
      buffers_[n] = {ViewInto(BufferOf(node.inputs[0]), *offset, context.output())};
    } else {
      buffers_[n].resize(node.types.size());
    }
    if (done_after_[n].size() > kMostHandedOn) WriteJunction(n);
  }

  // An instruction that only waits. Without it, a barrier of N towers would make N² edges.
  void WriteJunction(int n) {
    plan_.instructions.push_back({.node = n,
                                  .memory = graph_.memory(graph_.nodes[n]),
                                  .kernel = {[](const KernelArgs&) {}},
                                  .after = DoneAfter(n)});
    done_after_[n] = {static_cast<int>(plan_.instructions.size()) - 1};
  }

  // The buffer of a node whose value is there before the run.
  std::optional<Buffer> SourceBuffer(int n) {
    const Node& node = graph_.nodes[n];
    const bool is_variable = node.is_variable();
    if (node.is_blank()) return Buffer{};
    if (!node.is_leaf()) return std::nullopt;
    const size_t bytes = node.types[0].bytes();
    const int memory = graph_.memory(node);
    if (bytes == 0) return Buffer{};
    // Until it is used, a constant has its node as its index, and no slot.
    if (node.is_constant()) return Buffer{Buffer::Kind::kConstant, memory, n, 0, bytes};
    std::vector<Plan::Slot>& slots = is_variable ? plan_.variables : plan_.feeds;
    slots.push_back({n, memory});
    return Buffer{is_variable ? Buffer::Kind::kVariable : Buffer::Kind::kFeed, memory,
                  static_cast<int>(slots.size()) - 1, 0, bytes};
  }

  void WriteKernel(int n, const OpContext& context) {
    const Node& node = graph_.nodes[n];
    const std::vector<int> written = WrittenInputs(context);
    const bool native = kernels_.HasKernel(context);
    if (!native && !CpuKernels().Has(node.op->name)) Fail("the op has no kernel");
    if (!native && !written.empty()) Fail("it writes a variable, but has no kernel on its device");

    Instruction instruction{.node = n, .memory = native ? graph_.memory(node) : kHostMemory};
    instruction.after = DoneAfter(n);
    instruction.inputs.reserve(node.inputs.size());
    instruction.outputs.reserve(node.types.size());
    const size_t alignment = native ? kernels_.InputAlignment(context) : 1;
    for (int i = 0; i < context.input_count(); ++i) {
      instruction.inputs.push_back(i < node.op->shape_only_from
                                       ? Reach(node.inputs[i], n, instruction.memory, alignment)
                                       : Buffer{});
    }
    for (const int i : written) {
      const Buffer& variable = BufferOf(node.inputs[i]);
      if (variable.bytes > 0 && variable.memory != instruction.memory) {
        Fail("it writes '{}', which lies in another memory", graph_.NameOf(node.inputs[i]));
      }
      instruction.outputs.push_back(variable);
    }
    if (const std::optional<size_t> offset = ViewOffset(context)) {
      instruction.outputs.push_back(ViewInto(instruction.inputs[0], *offset, context.output()));
      instruction.only_reads = true;
    }
    for (size_t k = instruction.outputs.size(); k < node.types.size(); ++k) {
      instruction.outputs.push_back(NewBlock(instruction.memory, node.types[k].bytes()));
    }
    instruction.kernel = kernels_.MakeKernel(context, instruction.memory);
    instruction.scratch = NewBlock(instruction.memory, instruction.kernel.scratch_bytes);
    instruction.nanoseconds = EstimateNanoseconds(instruction, Flops(context));

    Append(std::move(instruction));
    if (plan_.instructions.back().only_reads && buffers_[n][0].kind == Buffer::Kind::kConstant) {
      buffers_[n][0].index = plan_.constants[buffers_[n][0].index].node;
    }
    if (!written.empty()) variable_copies_.clear();
  }

  void WriteSum(int n) {
    const Node& node = graph_.nodes[n];
    Instruction instruction{.kind = Instruction::Kind::kSum,
                            .node = n,
                            .memory = graph_.memory(node),
                            .after = DoneAfter(n)};
    for (const ValueId input : node.inputs) {
      instruction.inputs.push_back(Reach(input, n, graph_.memory(graph_.producer(input))));
    }
    for (const Buffer& input : instruction.inputs) {
      instruction.outputs.push_back(NewBlock(input.memory, input.bytes));
    }
    Append(std::move(instruction));
  }

  void WriteExchange(int n) {
    const Node& node = graph_.nodes[n];
    const Round round = RoundOf({graph_, node});
    Instruction instruction{.kind = Instruction::Kind::kExchange, .node = n, .after = DoneAfter(n)};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      instruction.inputs.push_back(Reach(node.inputs[i], n, round.sends[i].own_memory));
    }
    for (size_t k = 0; k < node.types.size(); ++k) {
      instruction.outputs.push_back(NewBlock(round.receives[k].own_memory, node.types[k].bytes()));
    }
    // It tells the others that all has gone well here.
    if (round.kind == Round::Kind::kDeciding) {
      instruction.after.resize(plan_.instructions.size());
      std::iota(instruction.after.begin(), instruction.after.end(), 0);
    }
    Append(std::move(instruction));
  }

  void Append(Instruction instruction) {
    buffers_[instruction.node].assign(instruction.outputs.begin(), instruction.outputs.end());
    done_after_[instruction.node] = {static_cast<int>(plan_.instructions.size())};
    plan_.instructions.push_back(std::move(instruction));
  }

  // The value's buffer in `memory`, copied there for node `user` if need be.
  Buffer Reach(ValueId value, int user, int memory, size_t alignment = 1) {
    const Buffer from = WithConstantSlot(BufferOf(value), memory);
    if (from.kind == Buffer::Kind::kNone || (from.memory == memory && from.offset % alignment == 0))
      return from;
    Copies& copies = from.kind == Buffer::Kind::kVariable ? variable_copies_ : copies_;
    const auto [copy, is_new] =
        copies.try_emplace({from.kind, from.index, from.offset, from.bytes, memory});
    if (is_new) {
      copy->second = NewBlock(memory, from.bytes);
      Instruction instruction{.kind = Instruction::Kind::kCopy,
                              .node = user,
                              .memory = memory,
                              .inputs = {from},
                              .outputs = {copy->second},
                              .after = DoneAfter(value.node)};
      instruction.nanoseconds = EstimateNanoseconds(instruction, 0);
      plan_.instructions.push_back(std::move(instruction));
    }
    return copy->second;
  }

  // A constant is put into each memory that uses it, once, so it never needs a copy.
  Buffer WithConstantSlot(Buffer buffer, int memory) {
    if (buffer.kind != Buffer::Kind::kConstant) return buffer;
    const auto [slot, is_new] = constant_slots_.try_emplace(
        {buffer.index, memory}, static_cast<int>(plan_.constants.size()));
    if (is_new) plan_.constants.push_back({buffer.index, memory});
    buffer.index = slot->second;
    buffer.memory = memory;
    return buffer;
  }

  static std::optional<size_t> ViewOffset(const OpContext& context) {
    const OpDef& op = *context.node().op;
    return op.view ? op.view(context) : std::nullopt;
  }

  static Buffer ViewInto(Buffer buffer, size_t offset, const TensorType& type) {
    buffer.offset += offset;
    buffer.bytes = type.bytes();
    return buffer;
  }

  static void Append(std::vector<int>& to, std::span<const int> more) {
    to.insert(to.end(), more.begin(), more.end());
  }

  Buffer NewBlock(int memory, size_t bytes) {
    return bytes == 0 ? Buffer{} : Buffer{Buffer::Kind::kArena, memory, blocks_++, 0, bytes};
  }

  std::vector<int> DoneAfter(int n) const { return {done_after_[n].begin(), done_after_[n].end()}; }

  const Buffer& BufferOf(ValueId value) const { return buffers_[value.node][value.output]; }

  Plan& plan_;
  const GraphDef& graph_;
  KernelSource& kernels_;
  // Each new shape is planned, so the many short lists here should cost no allocation each.
  std::pmr::monotonic_buffer_resource memory_;
  // By node.
  std::pmr::vector<std::pmr::vector<Buffer>> buffers_;
  // By node: its instruction, or for a node without one, those that it waits for.
  std::pmr::vector<std::pmr::vector<int>> done_after_;
  // Kept for its memory.
  std::vector<int> waits_;
  Copies copies_;
  // These hold only until the next write.
  Copies variable_copies_;
  std::pmr::map<std::pair<int, int>, int> constant_slots_{&memory_};
  int blocks_ = 0;
};

}  // namespace

Plan MakePlan(std::shared_ptr<const GraphDef> graph, KernelSource& kernels) {
  Plan plan{.graph = std::move(graph)};
  InstructionWriter(plan, kernels).Run();
  AssignArenas(plan, kernels.ReuseThreshold());
  DeriveEdges(plan.instructions);
  return plan;
}

}  // namespace gr
