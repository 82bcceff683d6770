#include "graphrun/runtime/cpu/kernels/body.h"

#include <climits>
#include <map>

#include "graphrun/base/messages.h"

namespace gr::cpu {
namespace {

class BodyKernels final : public KernelSource {
 public:
  bool HasKernel(const OpContext& context) const override {
    return CpuKernels().Has(context.node().op->name);
  }
  Kernel MakeKernel(const OpContext& context, int) override { return CpuKernels().Make(context); }
  size_t ReuseThreshold() const override { return 0; }
};

Plan PlanOf(const Subgraph& body, const std::vector<InputBinding>& arguments, const Ints& unused) {
  BodyKernels kernels;
  // Without the passes that change rounding, no bit depends on which results are used.
  const std::vector<std::string> off = {"move-across-pools", "conv-pool", "repeat-elementwise"};
  return MakePlan(SpecializeBody(body, arguments, unused, {{}, &kernels, off}), kernels);
}

// The instruction that writes a result, if it writes it as one whole output.
std::optional<int> WriterOf(const Plan& plan, const Buffer& result) {
  if (result.kind != Buffer::Kind::kArena) return std::nullopt;
  for (int i = static_cast<int>(plan.instructions.size()) - 1; i >= 0; --i) {
    if (plan.instructions[i].only_reads) continue;
    for (const Buffer& output : plan.instructions[i].outputs) {
      if (result.offset < output.offset || result.offset >= output.offset + output.bytes) continue;
      return output.bytes == result.bytes ? std::optional(i) : std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace

PlannedBody::PlannedBody(const Subgraph& body, const std::vector<InputBinding>& arguments,
                         const Ints& unused) {
  Plan plan = PlanOf(body, arguments, unused);
  graph_ = plan.graph;
  for (const Plan::Slot& slot : plan.constants)
    constants_.push_back(*graph_->constant({slot.node}));
  scratch_.Add(plan.arenas.empty() ? 0 : plan.arenas[0].bytes);

  // By their offset in the arena, the results that are written where the caller wants them. Until
  // then, other values may have those bytes.
  struct InPlace {
    int end;
    size_t bytes;
    int writer;
  };
  std::map<size_t, InPlace> in_place;
  const auto address_of = [&](const Buffer& buffer, int written) -> Address {
    if (buffer.kind == Buffer::Kind::kNone) return {};
    if (buffer.kind == Buffer::Kind::kConstant)
      return {Address::kConstant, buffer.index, buffer.offset};
    if (buffer.kind == Buffer::Kind::kFeed) {
      const int argument = std::stoi(graph_->nodes[plan.feeds[buffer.index].node].name);
      return {Address::kEnd, argument, buffer.offset};
    }
    if (auto result = in_place.upper_bound(buffer.offset); result != in_place.begin()) {
      const auto [end, bytes, writer] = (--result)->second;
      const size_t offset = buffer.offset - result->first;
      if (offset < bytes && writer < written) return {Address::kEnd, end, offset};
    }
    return {Address::kScratch, 0, buffer.offset};
  };
  std::vector<std::pair<int, Buffer>> others;
  for (size_t k = 0; k < plan.fetches.size(); ++k) {
    const Buffer& buffer = plan.fetches[k].buffer;
    const int end = std::stoi(graph_->outputs[k].name);
    const std::optional<int> writer = WriterOf(plan, buffer);
    if (writer && !in_place.contains(buffer.offset)) {
      in_place[buffer.offset] = {end, buffer.bytes, *writer};
    } else if (buffer.bytes > 0) {
      others.emplace_back(end, buffer);
    }
  }
  for (const auto& [end, buffer] : others)
    copies_.push_back({address_of(buffer, INT_MAX), end, buffer.bytes});

  size_t most_addresses = 0;
  for (int i = 0; i < std::ssize(plan.instructions); ++i) {
    Instruction& instruction = plan.instructions[i];
    piece_scratch_bytes_ = std::max(piece_scratch_bytes_, instruction.kernel.piece_scratch_bytes);
    Step& step = steps_.emplace_back(Step{std::move(instruction.kernel), instruction.node,
                                          static_cast<int>(instruction.inputs.size())});
    for (const Buffer& buffer : instruction.inputs) step.addresses.push_back(address_of(buffer, i));
    for (const Buffer& buffer : instruction.outputs)
      step.addresses.push_back(address_of(buffer, i + 1));
    step.addresses.push_back(address_of(instruction.scratch, i));
    most_addresses = std::max(most_addresses, step.addresses.size());
  }
  table_at_ = scratch_.Add(most_addresses * sizeof(void*));
}

void* PlannedBody::Resolve(const Address& address, void* const* ends, void* scratch) const {
  if (address.base == Address::kNull) return nullptr;
  void* const base = address.base == Address::kScratch ? scratch
                     : address.base == Address::kEnd
                         ? ends[address.index]
                         : const_cast<void*>(constants_[address.index].raw());
  return At(base, address.offset);
}

void PlannedBody::Run(void* const* ends, void* scratch, Workers& workers) const {
  void** const table = At<void*>(scratch, table_at_);
  for (const Step& step : steps_) {
    void** last = table;
    for (const Address& address : step.addresses) *last++ = Resolve(address, ends, scratch);
    try {
      step.kernel.run({table, table + step.inputs, last[-1], &workers});
    } catch (const Error&) {
      RethrowAt(Describe(graph_->nodes[step.node]), std::current_exception());
    }
  }
  for (const Copy& copy : copies_) {
    std::memcpy(ends[copy.end], Resolve(copy.from, ends, scratch), copy.bytes);
  }
}

}  // namespace gr::cpu
