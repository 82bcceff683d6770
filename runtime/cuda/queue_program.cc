#include "graphrun/runtime/cuda/queue_program.h"

#include <algorithm>
#include <numeric>

#include "graphrun/base/error.h"
#include "graphrun/runtime/compiler/step_float_mode.h"
#include "graphrun/runtime/cuda/queue_round.h"
#include "graphrun/runtime/cuda/streams.h"

namespace gr {
namespace {

// Each memory has a pool of streams for kernels, and one stream for each other lane.
enum Lane : uint8_t { kCompute, kCopyIn, kCopyOut, kCommunication, kHostCalls, kLanes };

// Rough times on a GPU. They only decide which tasks share a stream.
constexpr double kLaunchNanoseconds = 2000;
constexpr double kSpeedOverCore = 300;
// A larger result leaves through a copy engine.
constexpr size_t kMaxMovedResult = 64 << 10;

struct Operands {
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  void* scratch = nullptr;

  KernelArgs args() const { return {inputs.data(), outputs.data(), scratch}; }
};

bool Overlap(const Buffer& a, const Buffer& b) {
  return a.kind == b.kind && a.memory == b.memory && a.index == b.index &&
         a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

bool WritesVariable(const Instruction& instruction) {
  return !instruction.only_reads &&
         std::ranges::count(instruction.outputs, Buffer::Kind::kVariable, &Buffer::kind) > 0;
}

// For each node, whether it reduces over towers or takes the result.
std::vector<bool> CollectiveNodes(const GraphDef& graph) {
  std::vector<bool> is_total(graph.nodes.size());
  std::vector<bool> collective(graph.nodes.size());
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    const bool takes_total =
        std::ranges::any_of(node.inputs, [&](ValueId input) { return is_total[input.node]; });
    is_total[n] = node.Is("TreeReduce") || (takes_total && node.op->view);
    collective[n] = is_total[n] || takes_total;
  }
  return collective;
}

class ProgramBuilder {
 public:
  ProgramBuilder(QueueBackend& backend, const Plan& plan, QueueBuffers& buffers,
                 HostFailures& host_failures)
      : backend_(backend),
        device_(&backend.device()),
        plan_(plan),
        buffers_(buffers),
        host_failures_(host_failures),
        collective_(CollectiveNodes(*plan.graph)),
        task_of_(plan.instructions.size()) {}

  QueueProgram Build() {
    AddTask(0, kCompute, {}, {});
    for (const int index : QueuingOrder(backend_, plan_)) {
      instruction_of_.resize(tasks_.size(), -1);
      task_of_[index] = AddInstruction(index);
      instruction_of_.resize(tasks_.size(), index);
    }
    // The next run must halt everywhere too, even if this one has nothing to commit.
    if (!committed_) AddCommit(AllTasks());
    for (int memory = kHostMemory; memory < device_->memories(); ++memory) AddResults(memory);
    AddTask(0, kCompute, AllTasks(), {});
    return {Steps(), !nccl_spans_cards_ && (!has_rounds_ || backend_.captures_rounds()),
            has_rounds_};
  }

 private:
  // Each Add function returns the task whose end is the end of what it added.
  int AddTask(int memory, Lane lane, std::vector<int> after, Enqueue enqueue,
              double nanoseconds = 0) {
    if (after.empty() && !tasks_.empty()) after = {0};
    if (enqueue) nanoseconds += kLaunchNanoseconds;
    tasks_.push_back({memory * kLanes + lane, nanoseconds, std::move(after)});
    work_.push_back(std::move(enqueue));
    return static_cast<int>(tasks_.size()) - 1;
  }

  std::vector<int> AllTasks() const {
    std::vector<int> all(tasks_.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  int AddInstruction(int index) {
    const Instruction& instruction = plan_.instructions[index];
    std::vector<int> after;
    after.reserve(instruction.after.size());
    for (const int before : instruction.after) after.push_back(task_of_[before]);
    if (instruction.kind == Instruction::Kind::kCommit) return AddCommit(after);
    if (WritesVariable(instruction) &&
        (instruction.kind != Instruction::Kind::kKernel || instruction.memory == kHostMemory)) {
      throw Error("only a GPU's kernels may write variables, as nothing else can be halted");
    }
    if (instruction.kind == Instruction::Kind::kCopy) return AddCopy(instruction, after);
    if (instruction.kind == Instruction::Kind::kSum) return AddSum(instruction, after);
    if (instruction.kind == Instruction::Kind::kExchange) return AddRound(instruction, after);
    if (instruction.memory == kHostMemory) return AddHostKernel(index, after);

    DeviceStatus* status = backend_.status(instruction.memory);
    const auto launch = [device = device_, &instruction, operands = OperandsOf(instruction), status,
                         index](Stream stream, int slot) {
      device->Launch(stream, instruction.kernel, operands[slot].args(), status, index);
    };
    return AddTask(instruction.memory, kCompute, after, launch,
                   instruction.nanoseconds / kSpeedOverCore);
  }

  PerSlot<Operands> OperandsOf(const Instruction& instruction) const {
    PerSlot<Operands> operands;
    for (int slot = 0; slot < kRunsInFlight; ++slot) {
      for (const Buffer& input : instruction.inputs) {
        operands[slot].inputs.push_back(buffers_.Address(input, slot));
      }
      for (const Buffer& output : instruction.outputs) {
        operands[slot].outputs.push_back(buffers_.Address(output, slot));
      }
      operands[slot].scratch = buffers_.Address(instruction.scratch, slot);
    }
    return operands;
  }

  // Unlike a GPU's kernels, the CPU's rely on the checks before them, so none runs after a failure.
  int AddHostKernel(int index, std::vector<int> after) {
    const Instruction& instruction = plan_.instructions[index];
    std::span<DeviceStatus> before;
    if (!after.empty()) {
      const size_t memories = device_->memories();
      void* statuses = buffers_.Extra(kHostMemory, memories * sizeof(DeviceStatus));
      before = {static_cast<DeviceStatus*>(statuses), memories};
      after = PostStatuses(after, before);
    }
    const auto workers = std::make_shared<SerialWorkers>(instruction.kernel.piece_scratch_bytes);
    const PerSlot<Operands> operands = OperandsOf(instruction);
    PerSlot<std::function<void()>> calls;
    for (int slot = 0; slot < kRunsInFlight; ++slot) {
      calls[slot] = [kernel = instruction.kernel, operands = operands[slot], workers, index,
                     &failure = host_failures_[slot], &status = backend_.board().back(), before] {
        if (std::ranges::any_of(before, &DeviceStatus::halted)) status.halted = 1;
        if (status.halted != 0) return;
        const StepFloatMode float_mode;
        KernelArgs args = operands.args();
        args.workers = workers.get();
        try {
          kernel.run(args);
        } catch (...) {
          if (!failure) failure = {index, std::current_exception()};
          status.halted = 1;
        }
      };
    }
    host_may_fail_ = true;
    committed_ = false;
    // The calls share a stream, so they run one at a time and in plan order.
    const auto call = [device = device_, calls](Stream stream, int slot) {
      device->Call(stream, &calls[slot]);
    };
    return AddTask(0, kHostCalls, after, call, instruction.nanoseconds);
  }

  // Copies each memory's status to pinned memory, by one task each.
  std::vector<int> PostStatuses(const std::vector<int>& after, std::span<DeviceStatus> to) {
    std::vector<int> posted(device_->memories());
    for (int memory = 0; memory < device_->memories(); ++memory) {
      const Piece piece = {&to[memory], backend_.status(memory), sizeof(DeviceStatus)};
      posted[memory] = AddMove(memory, after, {piece, piece});
    }
    return posted;
  }

  // Kernels that write variables look at the status of their own memory alone, so each memory
  // learns of the others' failures here. One memory alone has nothing to do.
  int AddCommit(const std::vector<int>& after) {
    committed_ = true;
    const int memories = device_->memories();
    const int checked = AddTask(0, kCompute, after, {});
    if (memories == 1 && !host_may_fail_) return checked;

    const std::span<DeviceStatus> board = backend_.board();
    const std::vector<int> posted = PostStatuses({checked}, board);
    std::vector<int> halted;
    halted.reserve(memories);
    for (int memory = 0; memory < memories; ++memory) {
      DeviceStatus* status = backend_.status(memory);
      const auto halt = [device = device_, status, board](Stream stream, int) {
        device->HaltIfAny(stream, status, board);
      };
      halted.push_back(AddTask(memory, kCompute, posted, halt));
    }
    return AddTask(0, kCompute, halted, {});
  }

  PerSlot<Piece> PiecesOf(const Buffer& to, const Buffer& from) const {
    PerSlot<Piece> pieces;
    for (int slot = 0; slot < kRunsInFlight; ++slot) {
      pieces[slot] = {buffers_.Address(to, slot), buffers_.Address(from, slot), from.bytes};
    }
    return pieces;
  }

  int AddCopy(const Instruction& instruction, const std::vector<int>& after) {
    const int to = instruction.outputs[0].memory;
    const int from = instruction.inputs[0].memory;
    const PerSlot<Piece> pieces = PiecesOf(instruction.outputs[0], instruction.inputs[0]);
    if (to == from) return AddMove(to, after, pieces);
    if (to == kHostMemory) return AddEngineCopy(from, kCopyOut, after, pieces);
    if (from == kHostMemory) return AddEngineCopy(to, kCopyIn, after, pieces);
    const Route route = backend_.RouteOf(to, from, collective_[instruction.node]);
    if (route == Route::kWithinCard) return AddMove(to, after, pieces);
    if (route == Route::kPeer) return AddEngineCopy(to, kCopyIn, after, pieces);
    if (route == Route::kNccl) return AddToExchange(to, from, after, pieces);

    void* relay = buffers_.Extra(kHostMemory, pieces[0].bytes);
    PerSlot<Piece> out = pieces;
    PerSlot<Piece> in = pieces;
    for (Piece& piece : out) piece.to = relay;
    for (Piece& piece : in) piece.from = relay;
    return AddEngineCopy(to, kCopyIn, {AddEngineCopy(from, kCopyOut, after, out)}, in);
  }

  int AddSum(const Instruction& instruction, const std::vector<int>& after) {
    PerSlot<std::vector<Summand>> summands;
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const PerSlot<Piece> pieces = PiecesOf(instruction.outputs[i], instruction.inputs[i]);
      for (int slot = 0; slot < kRunsInFlight; ++slot) {
        summands[slot].push_back({instruction.inputs[i].memory, pieces[slot]});
      }
      nccl_spans_cards_ |=
          device_->CardOf(instruction.inputs[i].memory) != device_->CardOf(instruction.memory);
    }
    const DType dtype = plan_.graph->type({instruction.node}).dtype;
    return AddTask(0, kCommunication, after,
                   [device = device_, summands, dtype](Stream stream, int slot) {
                     device->Sum(stream, summands[slot], dtype);
                   });
  }

  // The first memory's status goes to the other workers, and takes in theirs.
  int AddRound(const Instruction& instruction, const std::vector<int>& after) {
    const int checked = AddCommit(after);
    committed_ = false;
    has_rounds_ = true;
    // What follows must not join a group that was launched before.
    exchange_.reset();
    return AddTask(0, kCommunication, {checked},
                   QueueRound(backend_, plan_, instruction, buffers_));
  }

  int AddEngineCopy(int memory, Lane lane, const std::vector<int>& after,
                    const PerSlot<Piece>& pieces) {
    const auto copy = [device = device_, pieces](Stream stream, int slot) {
      device->Copy(stream, pieces[slot]);
    };
    return AddTask(memory, lane, after, copy);
  }

  int AddMove(int memory, const std::vector<int>& after, const PerSlot<Piece>& pieces) {
    const auto move = [device = device_, pieces](Stream stream, int slot) {
      device->Move(stream, {&pieces[slot], 1});
    };
    return AddTask(memory, kCompute, after, move);
  }

  // A transfer joins the latest group if all that it needs comes before that group. So the groups
  // keep the plan's order, and a round of a collective is one launch.
  int AddToExchange(int to, int from, const std::vector<int>& after, const PerSlot<Piece>& pieces) {
    if (!exchange_ || std::ranges::any_of(after, [&](int t) { return t >= exchange_task_; })) {
      exchange_ = std::make_shared<PerSlot<std::vector<Transfer>>>();
      const auto exchange = [device = device_, group = exchange_](Stream stream, int slot) {
        device->Exchange(stream, (*group)[slot]);
      };
      exchange_task_ = AddTask(0, kCommunication, {}, exchange);
    }
    // A group joins the streams of all ranks, even if it moves values within one card.
    for (int memory = 0; memory < device_->memories(); ++memory) {
      nccl_spans_cards_ |= device_->CardOf(memory) != device_->CardOf(to);
    }
    std::vector<int>& group_after = tasks_[exchange_task_].after;
    group_after.insert(group_after.end(), after.begin(), after.end());
    for (int slot = 0; slot < kRunsInFlight; ++slot) {
      (*exchange_)[slot].push_back({to, from, pieces[slot]});
    }
    return exchange_task_;
  }

  // Stages a memory's results and its status. That need not wait for the optimizer, which cannot
  // fail, so it takes no time of its own.
  void AddResults(int memory) {
    std::vector<int> fetches;
    for (size_t f = 0; f < plan_.fetches.size(); ++f) {
      const Plan::Fetch& fetch = plan_.fetches[f];
      if (fetch.buffer.memory == memory && fetch.type.bytes() > 0) fetches.push_back(f);
    }
    std::vector<int> after;
    for (size_t i = 0; i < plan_.instructions.size(); ++i) {
      const Instruction& instruction = plan_.instructions[i];
      const auto is_fetched = [&](const Buffer& output) {
        return std::ranges::any_of(fetches,
                                   [&](int f) { return Overlap(output, plan_.fetches[f].buffer); });
      };
      const bool may_fail = instruction.memory == memory && !WritesVariable(instruction);
      if (may_fail || std::ranges::any_of(instruction.outputs, is_fetched)) {
        after.push_back(task_of_[i]);
      }
    }

    const int card = std::max(memory, 0);
    PerSlot<std::vector<Piece>> small;
    for (int slot = 0; slot < kRunsInFlight && memory != kHostMemory; ++slot) {
      small[slot].push_back(
          {buffers_.StagedStatus(memory, slot), backend_.status(memory), sizeof(DeviceStatus)});
    }
    for (const int f : fetches) {
      const Plan::Fetch& fetch = plan_.fetches[f];
      const bool is_small = fetch.type.bytes() <= kMaxMovedResult;
      PerSlot<Piece> pieces;
      for (int slot = 0; slot < kRunsInFlight; ++slot) {
        pieces[slot] = {buffers_.StagedFetch(f, slot), buffers_.Address(fetch.buffer, slot),
                        fetch.type.bytes()};
        if (is_small) small[slot].push_back(pieces[slot]);
      }
      if (!is_small) AddEngineCopy(card, kCopyOut, after, pieces);
    }
    if (small[0].empty()) return;
    AddTask(card, kCompute, after, [device = device_, small](Stream stream, int slot) {
      device->Move(stream, small[slot]);
    });
  }

  std::vector<QueueStep> Steps() {
    const int streams = backend_.options().streams;
    std::vector<int> widths(device_->memories() * kLanes, 1);
    for (size_t pool = kCompute; pool < widths.size(); pool += kLanes) widths[pool] = streams;
    const std::vector<StreamChoice> choices = ChooseStreams(tasks_, widths);

    std::vector<QueueStep> steps(tasks_.size());
    std::vector<int> next_event(device_->memories(), QueueBackend::kFirstPlanEvent);
    for (size_t t = 0; t < steps.size(); ++t) {
      const int memory = tasks_[t].pool / kLanes;
      const int lane = tasks_[t].pool % kLanes;
      const int index = lane == kCompute ? choices[t].stream : streams + lane - 1;
      steps[t].stream = {memory, QueueBackend::kFirstPlanStream + index};
      for (const int before : choices[t].waits) steps[t].waits.push_back(*steps[before].signal);
      steps[t].enqueue = std::move(work_[t]);
      if (t < instruction_of_.size()) steps[t].instruction = instruction_of_[t];
      if (choices[t].signals) steps[t].signal = Event{memory, next_event[memory]++};
    }
    return steps;
  }

  QueueBackend& backend_;
  QueueDevice* device_;
  const Plan& plan_;
  QueueBuffers& buffers_;
  HostFailures& host_failures_;
  const std::vector<bool> collective_;

  std::vector<StreamTask> tasks_;
  std::vector<Enqueue> work_;
  // For each instruction so far.
  std::vector<int> task_of_;
  // For each task of an instruction.
  std::vector<int> instruction_of_;
  // Whether all failures so far reach every memory before it next writes a variable.
  bool committed_ = false;
  bool host_may_fail_ = false;
  bool nccl_spans_cards_ = false;
  bool has_rounds_ = false;
  std::shared_ptr<PerSlot<std::vector<Transfer>>> exchange_;
  int exchange_task_ = 0;
};

}  // namespace

QueueProgram MakeQueueProgram(QueueBackend& backend, const Plan& plan, QueueBuffers& buffers,
                              HostFailures& host_failures) {
  return ProgramBuilder(backend, plan, buffers, host_failures).Build();
}

}  // namespace gr
