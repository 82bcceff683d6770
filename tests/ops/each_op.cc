#include "tests/ops/each_op.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "graphrun/graph/kernel.h"

namespace gr::testing {
namespace {

// As a float it is NaN, so it spreads to whatever is computed from it.
constexpr unsigned char kGarbage = 0xFF;

// Garbage, with more of it on both sides that must stay as it is.
class GuardedBuffer {
 public:
  GuardedBuffer(size_t bytes, size_t misalignment)
      : before_(kGuard + misalignment),
        bytes_(bytes),
        memory_(AllocateHost(2 * kAlignment + all())) {
    const auto address = reinterpret_cast<uintptr_t>(memory_.get());
    start_ = static_cast<unsigned char*>(memory_.get()) + (kAlignment - address % kAlignment);
    std::memset(start_, kGarbage, all());
  }

  void* data() const { return start_ + before_; }

  void ExpectGuardsIntact() const {
    const auto intact = [](const unsigned char* first, size_t count) {
      return std::all_of(first, first + count, [](unsigned char byte) { return byte == kGarbage; });
    };
    if (intact(start_, before_) && intact(start_ + before_ + bytes_, kGuard)) return;
    throw std::logic_error("the kernel wrote outside a buffer");
  }

 private:
  static constexpr size_t kAlignment = 256;
  static constexpr size_t kGuard = 2 * kAlignment;
  size_t all() const { return before_ + bytes_ + kGuard; }

  size_t before_;
  size_t bytes_;
  std::shared_ptr<void> memory_;
  unsigned char* start_;
};

class BackwardWorkers final : public Workers {
 public:
  explicit BackwardWorkers(size_t scratch_bytes) : scratch_bytes_(scratch_bytes) {}

  void Run(int64_t pieces, Body body, const void* closure) override {
    for (int64_t piece = pieces - 1; piece >= 0; --piece) {
      const GuardedBuffer scratch(scratch_bytes_, 0);
      body(closure, piece, scratch.data());
      scratch.ExpectGuardsIntact();
    }
  }

 private:
  size_t scratch_bytes_;
};

void Copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace

std::vector<Tensor> RunAwkwardly(const OpContext& context, std::vector<Tensor>& inputs) {
  const OpDef& op = *context.node().op;
  if (!NeedsKernel(context) || !CpuKernels().Has(op.name)) {
    return RunKernel(CpuKernels(), context, inputs);
  }
  std::deque<GuardedBuffer> buffers;
  const auto allocate = [&](const TensorType& type) {
    return buffers.emplace_back(type.bytes(), SizeOf(type.dtype) * (buffers.size() % 3 + 1)).data();
  };
  std::vector<void*> in(inputs.size());
  std::vector<void*> out;
  for (int i = 0; i < context.input_count() && i < op.shape_only_from; ++i) {
    in[i] = allocate(context.input(i));
    Copy(in[i], inputs[i].raw(), inputs[i].bytes());
    if (op.in_place && out.empty() && context.input(i) == context.output()) out.push_back(in[i]);
  }
  for (const int written : WrittenInputs(context)) out.push_back(in[written]);
  while (std::ssize(out) < context.output_count()) {
    out.push_back(allocate(context.output(static_cast<int>(out.size()))));
  }

  const Kernel kernel = CpuKernels().Make(context);
  BackwardWorkers workers(kernel.piece_scratch_bytes);
  kernel.run(
      {in.data(), out.data(), buffers.emplace_back(kernel.scratch_bytes, 0).data(), &workers});
  for (const GuardedBuffer& buffer : buffers) buffer.ExpectGuardsIntact();

  for (const int i : WrittenInputs(context)) Copy(inputs[i].raw(), in[i], inputs[i].bytes());
  std::vector<Tensor> outputs;
  for (int i = 0; i < context.output_count(); ++i) {
    Tensor& output = outputs.emplace_back(context.output(i));
    Copy(output.raw(), out[i], output.bytes());
  }
  return outputs;
}

std::vector<Tensor> Interpret(const std::vector<Value>& values, const std::vector<Tensor>& feeds) {
  const Graph graph = values.front().graph();
  const GraphDef& def = graph.def();
  std::vector<std::vector<Tensor>> results;
  results.reserve(def.nodes.size());
  for (const Tensor& feed : feeds) results.push_back({feed});
  std::vector<Tensor> wanted;
  for (const Value& value : values) {
    while (std::ssize(results) <= value.id().node) {
      const Node& node = def.nodes[results.size()];
      std::vector<Tensor> inputs;
      for (const ValueId input : node.inputs) inputs.push_back(results[input.node][input.output]);
      results.push_back(node.Is("Constant") ? std::vector{node.attrs.GetTensor("value")}
                                            : RunReference({def, node}, inputs));
    }
    wanted.push_back(results[value.id().node][value.id().output]);
  }
  return wanted;
}

}  // namespace gr::testing
