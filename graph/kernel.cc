#include "graphrun/graph/kernel.h"

#include <algorithm>

#include "graphrun/base/messages.h"
#include "graphrun/graph/half_kernels.h"

namespace gr {
namespace {

// Shares the elements, and not the tensor: a long chain of owners would be destroyed by recursion.
Tensor PartOfTensor(const Tensor& whole, size_t offset, const TensorType& type) {
  if (type.bytes() == 0) return Tensor(type);
  const size_t element = SizeOf(type.dtype);
  if (type.dtype != whole.dtype() || offset % element != 0) {
    return Tensor::View(type, static_cast<const char*>(whole.raw()) + offset).Clone();
  }
  return whole.Reshaped({whole.elements()})
      .Rows(static_cast<int64_t>(offset / element), type.shape.elements())
      .Reshaped(type.shape);
}

}  // namespace

void SerialWorkers::Run(int64_t pieces, Body body, const void* closure) {
  for (int64_t piece = 0; piece < pieces; ++piece) body(closure, piece, scratch_.get());
}

void KernelTable::Register(const std::string& op, KernelFactory factory) {
  if (Has(op)) Fail("op '{}' already has a kernel", op);
  factories_[op] = std::move(factory);
}

Kernel KernelTable::Make(const OpContext& context) const {
  const auto found = factories_.find(context.node().op->name);
  if (found == factories_.end()) Fail("op '{}' has no kernel", context.node().op->name);
  const bool widens = HasHalves(context) && !context.node().op->takes_halves;
  return widens ? ThroughFloat32(context, found->second) : found->second(context);
}

KernelTable& CpuKernels() {
  static KernelTable table;
  return table;
}

KernelFamily::KernelFamily(KernelTable& table,
                           std::initializer_list<std::pair<std::string, KernelFactory>> kernels) {
  for (const auto& [op, factory] : kernels) table.Register(op, factory);
}

bool NeedsKernel(const OpContext& context) {
  const Node& node = context.node();
  if (node.op->view && !node.op->checks && node.op->view(context)) return false;
  return node.types.empty() || std::any_of(node.types.begin(), node.types.end(),
                                           [](const TensorType& type) { return type.bytes() > 0; });
}

std::vector<Tensor> RunKernel(const KernelTable& table, const OpContext& context,
                              std::vector<Tensor>& inputs) {
  const OpDef& op = *context.node().op;
  std::vector<Tensor> outputs;
  for (const int i : WrittenInputs(context)) outputs.push_back(inputs[i]);
  const std::optional<size_t> offset = op.view ? op.view(context) : std::nullopt;
  if (offset) outputs.push_back(PartOfTensor(inputs[0], *offset, context.output()));
  while (std::ssize(outputs) < context.output_count()) {
    outputs.emplace_back(context.output(static_cast<int>(outputs.size())));
  }
  if (!NeedsKernel(context)) return outputs;
  if (op.folds && !table.Has(op.name)) {
    if (std::optional<Tensor> result = op.folds(context)) return {*result};
  }

  std::vector<void*> in(inputs.size());
  for (int i = 0; i < std::ssize(in) && i < op.shape_only_from; ++i) in[i] = inputs[i].raw();
  std::vector<void*> out(outputs.size());
  std::transform(outputs.begin(), outputs.end(), out.begin(), [](Tensor& t) { return t.raw(); });
  const Kernel kernel = table.Make(context);
  const std::shared_ptr<void> scratch = AllocateHost(kernel.scratch_bytes);
  SerialWorkers workers(kernel.piece_scratch_bytes);
  kernel.run({in.data(), out.data(), scratch.get(), &workers});
  return outputs;
}

}  // namespace gr
