// TreeReduce. Its tree is the one that combines neighbours in pairs, level by level, so aligned
// groups of eight contributions are whole subtrees, and their results form the rest of the tree.
#include <vector>

#include "graphrun/runtime/cuda/kernels/combine.h"
#include "graphrun/runtime/cuda/kernels/indexing.h"
#include "graphrun/runtime/cuda/kernels/kernels.h"

namespace gr::cuda {
namespace {

constexpr int kGroup = 8;

template <typename T>
struct TreeBody {
  static constexpr int kThreads = TensorList::kBlockElements / 4;

  GR_DEVICE T Reduce(const T* const* from, int element) const {
    T values[kGroup] = {};
    GR_UNROLL
    for (int j = 0; j < kGroup; ++j) {
      if (j < count) values[j] = from[j][element];
    }
    GR_UNROLL
    for (int step = 1; step < kGroup; step *= 2) {
      GR_UNROLL
      for (int j = 0; j < kGroup; j += 2 * step) {
        if (j + step < count) values[j] = Combine(op, values[j], values[j + step]);
      }
    }
    return values[0];
  }

  GR_DEVICE void operator()() const {
    const auto [tensor, block_first, elements] = list.ShareOf(BlockX());
    const int first = block_first + ThreadId();
    T results[4] = {};
    GR_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (first + i * kThreads < elements) results[i] = Reduce(from[tensor], first + i * kThreads);
    }
    GR_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (first + i * kThreads < elements) to[tensor][first + i * kThreads] = results[i];
    }
  }

  ScalarOp op;
  int count;
  TensorList list;
  T* to[TensorList::kMaxTensors];
  const T* from[TensorList::kMaxTensors][kGroup];
};

// One contribution: number `index` of the node's inputs, its outputs, or a subtree's result.
struct Contribution {
  enum class Kind : uint8_t { kInput, kOutput, kScratch } kind;
  int index;
};

struct Subtree {
  std::vector<Contribution> from;
  Contribution to;
};

// In the order in which they are computed. The results in scratch are numbered like them.
std::vector<Subtree> SubtreesOf(int contributions) {
  std::vector<Contribution> level(contributions);
  for (int j = 0; j < contributions; ++j) level[j] = {Contribution::Kind::kInput, j};
  std::vector<Subtree> subtrees;
  while (level.size() > kGroup) {
    std::vector<Contribution> above;
    for (size_t first = 0; first < level.size(); first += kGroup) {
      above.push_back({Contribution::Kind::kScratch, static_cast<int>(subtrees.size())});
      const size_t last = std::min(first + kGroup, level.size());
      subtrees.push_back({{level.data() + first, level.data() + last}, above.back()});
    }
    level = above;
  }
  subtrees.push_back({level, {Contribution::Kind::kOutput, 0}});
  return subtrees;
}

template <typename T>
Kernel MakeTreeOf(const OpContext& context, ScalarOp op) {
  const int tensors = context.output_count();
  const int per_row = context.input_count() / tensors;
  const size_t row_bytes = context.output().bytes();
  const std::vector<Subtree> subtrees =
      SubtreesOf(per_row * static_cast<int>(context.attrs().GetInt("stacked")));
  std::vector<TensorList> lists;
  std::vector<size_t> offsets;
  ScratchLayout layout;
  for (int i = 0; i < tensors; ++i) {
    if (i % TensorList::kMaxTensors == 0) lists.emplace_back();
    lists.back().Add(context.output(i).shape.elements());
    offsets.push_back(layout.Add(context.output(i).bytes()));
  }
  const auto address = [=](const KernelArgs& args, Contribution where, int tensor) -> void* {
    if (where.kind == Contribution::Kind::kOutput) return args.outputs[tensor];
    if (where.kind == Contribution::Kind::kInput) {
      return static_cast<char*>(args.inputs[where.index % per_row * tensors + tensor]) +
             where.index / per_row * row_bytes;
    }
    return ScratchAt(args, where.index * layout.bytes() + offsets[tensor]);
  };
  const auto run = [=](const KernelArgs& args) {
    for (const Subtree& subtree : subtrees) {
      int tensor = 0;
      for (const TensorList& list : lists) {
        TreeBody<T> body = {op, static_cast<int>(subtree.from.size()), list};
        for (int i = 0; i < list.count; ++i, ++tensor) {
          body.to[i] = static_cast<T*>(address(args, subtree.to, tensor));
          for (int j = 0; j < body.count; ++j) {
            body.from[i][j] = static_cast<T*>(address(args, subtree.from[j], tensor));
          }
        }
        if (list.blocks() > 0) Launch(args, {list.blocks()}, body);
      }
    }
  };
  return {run, (subtrees.size() - 1) * layout.bytes()};
}

Kernel MakeTreeReduce(const OpContext& context, Device& /*device*/) {
  const std::string& reduction = context.attrs().GetString("reduction");
  const ScalarOp extreme = reduction == "max" ? ScalarOp::kMaximum : ScalarOp::kMinimum;
  return VisitNumber(context.output().dtype, [&](auto zero) {
    return MakeTreeOf<decltype(zero)>(context, reduction == "sum" ? ScalarOp::kAdd : extreme);
  });
}

}  // namespace

Factories TreeReduceFactories() { return {{"TreeReduce", MakeTreeReduce}}; }

}  // namespace gr::cuda
