#include "graphrun/runtime/compiler/symbolic_call.h"

#include <set>

#include "graphrun/runtime/compiler/careful_step.h"
#include "graphrun/runtime/compiler/checksum.h"
#include "graphrun/runtime/compiler/memory_checks.h"

namespace gr {
namespace {

// One serves most shapes. The others are for short sequences, of which more is folded, and for
// sizes that happen to equal another, such as a length that is the model's width.
constexpr size_t kMostVariants = 8;
// Each variant folds its constants anew. This bounds those of all but the latest.
constexpr size_t kMostFoldedBytes = 8 << 20;

size_t BytesOfConstants(const GraphDef& graph, const std::set<const void*>& left_out) {
  size_t bytes = 0;
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    const Tensor* value = graph.constant({n});
    if (value != nullptr && !left_out.contains(value->raw())) bytes += value->bytes();
  }
  return bytes;
}

}  // namespace

SymbolicCall::SymbolicCall(GraphDef call, const KernelSource& backend,
                           const std::vector<std::string>& disabled_passes, const WorkerMap* job)
    : call_(std::move(call)), backend_(backend), disabled_passes_(disabled_passes), job_(job) {
  Prune(call_);
}

SymbolicCall::Sized SymbolicCall::For(const Binder& bind) {
  for (auto variant = variants_.begin(); variant != variants_.end(); ++variant) {
    if (!variant->rules.Solve(bind)) continue;
    if (variant->graph.use_count() > 1) {
      ExpectMemoryToPlan(call_);
      variant->graph = std::make_shared<GraphDef>(*variant->graph);
    }
    variant->rules.Resize(*variant->graph);
    variants_.splice(variants_.begin(), variants_, variant);
    return SizedAs(*variant);
  }
  ExpectMemoryToPlan(call_);
  Variant variant = Specialized(bind);
  if (variant.rules.given_up()) return SizedAs(variant);
  MakeRoom();
  return SizedAs(variants_.emplace_front(std::move(variant)));
}

void SymbolicCall::MakeRoom() {
  std::set<const void*> given;
  for (int n = 0; n < std::ssize(call_.nodes); ++n) {
    if (const Tensor* value = call_.constant({n})) given.insert(value->raw());
  }
  size_t count = 0;
  size_t bytes = 0;
  variants_.remove_if([&](const Variant& variant) {
    bytes += BytesOfConstants(*variant.graph, given);
    return ++count >= kMostVariants || bytes > kMostFoldedBytes;
  });
}

SymbolicCall* SymbolicCall::Careful() {
  if (std::optional<GraphDef> graph = careful_ ? std::nullopt : CarefulStep(call_)) {
    careful_ = std::make_unique<SymbolicCall>(std::move(*graph), backend_, disabled_passes_, job_);
  }
  return careful_.get();
}

SymbolicCall::Variant SymbolicCall::Specialized(const Binder& bind) const {
  Variant variant;
  Specialization how{.bind = bind,
                     .backend = &backend_,
                     .disabled_passes = disabled_passes_,
                     .rules = &variant.rules};
  if (job_ != nullptr) {
    how.keep_own_part = [&](GraphDef& graph) {
      variant.whole = KeepOwnPart(graph, *job_);
      for (const int64_t size : variant.whole.sizes_relied_on) variant.rules.Pin(size);
    };
  }
  variant.graph = std::make_shared<GraphDef>(Specialize(call_, how));
  return variant;
}

SymbolicCall::Sized SymbolicCall::SizedAs(const Variant& variant) const {
  if (job_ == nullptr) return {variant.graph};
  RunningChecksum checksum;
  checksum.Add(variant.whole.outline);
  for (const TensorType& type : variant.whole.types) checksum.Add(variant.rules.Resized(type));
  return {variant.graph, checksum.value()};
}

}  // namespace gr
