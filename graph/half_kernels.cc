#include "graphrun/graph/half_kernels.h"

#include <algorithm>

namespace gr {
namespace {

constexpr size_t kScratchAlignment = 256;

TensorType Widened(TensorType type) {
  if (IsHalf(type.dtype)) type.dtype = kFloat32;
  return type;
}

// The float32 copy of an input or a result, in the scratch.
struct WideCopy {
  int index;
  DType dtype;
  int64_t elements;
  size_t offset;

  float* In(void* scratch) const {
    return reinterpret_cast<float*>(static_cast<char*>(scratch) + offset);
  }
};

template <typename From, typename To>
void ConvertElements(const void* from, int64_t count, void* to) {
  const auto* first = static_cast<const From*>(from);
  std::transform(first, first + count, static_cast<To*>(to), [](From x) { return To(x); });
}

// A graph of the node alone, with float32 for its halves.
GraphDef WidenedNode(const OpContext& context) {
  GraphDef graph;
  Node node = context.node();
  for (int i = 0; i < context.input_count(); ++i) {
    const Tensor* constant = context.constant(i);
    Node& input = graph.nodes.emplace_back(
        Node{.op = &FindOp(constant ? "Constant" : "Blank"), .types = {Widened(context.input(i))}});
    if (constant != nullptr) input.attrs.Set("value", constant->ConvertedTo(input.types[0].dtype));
    node.inputs[i] = {i, 0};
  }
  std::ranges::transform(node.types, node.types.begin(), Widened);
  graph.nodes.push_back(std::move(node));
  return graph;
}

}  // namespace

bool HasHalves(const OpContext& context) {
  for (int i = 0; i < context.input_count(); ++i) {
    if (IsHalf(context.input(i).dtype)) return true;
  }
  return std::ranges::any_of(context.node().types, IsHalf, &TensorType::dtype);
}

Kernel ThroughFloat32(const OpContext& context, const KernelFactory& factory) {
  const OpDef& op = *context.node().op;
  const GraphDef widened = WidenedNode(context);
  Kernel kernel = factory({widened, widened.nodes.back()});
  const auto reserve = [&](size_t bytes) {
    const size_t offset = (kernel.scratch_bytes + kScratchAlignment - 1) & -kScratchAlignment;
    kernel.scratch_bytes = offset + bytes;
    return offset;
  };
  const int inputs = context.input_count();
  const int outputs = context.output_count();
  const size_t addresses_at = reserve((inputs + outputs) * sizeof(void*));
  std::vector<WideCopy> taken;
  for (int i = 0; i < std::min(inputs, op.shape_only_from); ++i) {
    const auto& [dtype, shape] = context.input(i);
    if (!IsHalf(dtype)) continue;
    taken.push_back({i, dtype, shape.elements(), reserve(shape.elements() * sizeof(float))});
  }
  // A check's result is its input, which others may be reading.
  const bool is_view = op.view && op.view(context);
  const std::vector<int> written = WrittenInputs(context);
  std::vector<WideCopy> given;
  for (int k = 0; k < outputs; ++k) {
    const auto& [dtype, shape] = context.output(k);
    if (!IsHalf(dtype)) continue;
    const int input = k < std::ssize(written) ? written[k] : is_view ? 0 : -1;
    const size_t offset = input < 0 ? reserve(shape.elements() * sizeof(float))
                                    : std::ranges::find(taken, input, &WideCopy::index)->offset;
    given.push_back({k, dtype, is_view ? 0 : shape.elements(), offset});
  }

  kernel.run = [=, run = std::move(kernel.run)](const KernelArgs& args) {
    auto** const in = reinterpret_cast<void**>(static_cast<char*>(args.scratch) + addresses_at);
    void** const out = std::copy_n(args.inputs, inputs, in);
    std::copy_n(args.outputs, outputs, out);
    for (const WideCopy& copy : taken) {
      in[copy.index] = copy.In(args.scratch);
      (copy.dtype == kFloat16 ? ConvertElements<Float16, float>
                              : ConvertElements<BFloat16, float>)(args.inputs[copy.index],
                                                                  copy.elements, in[copy.index]);
    }
    for (const WideCopy& copy : given) out[copy.index] = copy.In(args.scratch);
    run({in, out, args.scratch, args.workers});
    for (const WideCopy& copy : given) {
      (copy.dtype == kFloat16 ? ConvertElements<float, Float16>
                              : ConvertElements<float, BFloat16>)(out[copy.index], copy.elements,
                                                                  args.outputs[copy.index]);
    }
  };
  return kernel;
}

}  // namespace gr
