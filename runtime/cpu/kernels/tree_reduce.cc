// The CPU kernel of TreeReduce.
#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#include "graphrun/graph/kernel.h"

namespace gr {
namespace {

// A block of each level of the tree stays in the first-level cache.
constexpr int64_t kBlockBytes = 4096;
constexpr int64_t kPieceBytes = 32 * kBlockBytes;

struct Sum {
  template <typename T>
  static T Of(T a, T b) {
    if constexpr (IsFloat(DTypeOf<T>())) {
      return T(a + b);
    } else {
      return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
    }
  }
};

struct Max {
  template <typename T>
  static T Of(T a, T b) {
    return a >= b || a != a ? a : b;  // NOLINT(misc-redundant-expression): true for NaN.
  }
};

struct Min {
  template <typename T>
  static T Of(T a, T b) {
    return a <= b || a != a ? a : b;  // NOLINT(misc-redundant-expression): true for NaN.
  }
};

// `out` may be `a`. Reading a whole run before writing it lets the compiler use vectors.
template <typename Rule, typename T>
void Combine(const T* a, const T* b, int64_t count, T* out) {
  constexpr int kRun = 16 / sizeof(T);
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kRun <= count; i += kRun) {
    T run[kRun];
    for (int k = 0; k < kRun; ++k) run[k] = Rule::Of(a[i + k], b[i + k]);
    std::memcpy(out + i, run, sizeof(run));
  }
  for (; i < count; ++i) out[i] = Rule::Of(a[i], b[i]);
}

// The same run of elements in each contribution to one tensor.
template <typename T>
struct Block {
  void* const* inputs;
  int64_t stride;
  int64_t first;
  int64_t count;
  // Of contributions: how many lie in the inputs' first rows, and the elements of a row.
  uint64_t per_row;
  int64_t row;

  const T* of(uint64_t contribution) const {
    return static_cast<const T*>(inputs[contribution % per_row * stride]) +
           contribution / per_row * row + first;
  }
};

// Returns `out`, or the input itself if there is only one. `spare` has a block per level below.
template <typename Rule, typename T>
const T* Reduce(const Block<T>& block, uint64_t first, uint64_t count, T* out, T* spare) {
  if (count == 1) return block.of(first);
  const uint64_t half = std::bit_floor(count - 1);
  const T* left = Reduce<Rule>(block, first, half, out, spare);
  const T* right = Reduce<Rule>(block, first + half, count - half, spare, spare + block.count);
  Combine<Rule>(left, right, block.count, out);
  return out;
}

template <typename Rule, typename T>
Kernel MakeKernel(const OpContext& c) {
  constexpr int64_t kBlock = kBlockBytes / sizeof(T);
  constexpr int64_t kPiece = kPieceBytes / sizeof(T);
  const int tensors = c.output_count();
  const uint64_t per_row = c.input_count() / tensors;
  const uint64_t contributions = per_row * c.attrs().GetInt("stacked");

  // Pieces run over the tensors as if they were joined, so that small ones share a piece.
  std::vector<int64_t> starts = {0};
  for (int i = 0; i < tensors; ++i) starts.push_back(starts.back() + c.output(i).shape.elements());

  const auto run = [=](const KernelArgs& args) {
    args.ParallelFor((starts.back() + kPiece - 1) / kPiece, [&](int64_t piece, void* scratch) {
      const int64_t end = std::min(starts.back(), (piece + 1) * kPiece);
      for (int64_t at = piece * kPiece; at < end;) {
        const auto tensor = std::ranges::upper_bound(starts, at) - starts.begin() - 1;
        const Block<T> block{args.inputs + tensor,
                             tensors,
                             at - starts[tensor],
                             std::min({kBlock, end - at, starts[tensor + 1] - at}),
                             per_row,
                             starts[1]};
        T* out = args.output<T>(tensor) + block.first;
        const T* result = Reduce<Rule>(block, 0, contributions, out, static_cast<T*>(scratch));
        if (result != out) std::copy_n(result, block.count, out);
        at += block.count;
      }
    });
  };
  return {.run = run,
          .piece_scratch_bytes = static_cast<size_t>(std::bit_width(contributions) * kBlockBytes)};
}

Kernel MakeTreeReduce(const OpContext& c) {
  const std::string& reduction = c.attrs().GetString("reduction");
  return VisitDType(c.output().dtype, [&]<typename T>(T) {
    if (reduction == "max") return MakeKernel<Max, T>(c);
    if (reduction == "min") return MakeKernel<Min, T>(c);
    return MakeKernel<Sum, T>(c);
  });
}

const KernelFamily kFamily(CpuKernels(), {{"TreeReduce", MakeTreeReduce}});

}  // namespace
}  // namespace gr
