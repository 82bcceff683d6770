// The gradients of the gathers, and ScatterElements. Updates that meet are taken in the order of
// their indices, and without atomics.
#include "graphrun/ops/scatter_reduction.h"
#include "graphrun/runtime/cuda/kernels/combine.h"
#include "graphrun/runtime/cuda/kernels/indices.h"
#include "graphrun/runtime/cuda/kernels/sort.h"

namespace gr::cuda {
namespace {

// The most updates that one thread goes through, where there are many.
constexpr int kRun = 64;

template <typename T>
struct Updates {
  // kIdentity keeps the later.
  GR_DEVICE T Joined(T earlier, T later) const {
    return op == ScalarOp::kIdentity ? later : Combine(op, earlier, later);
  }
  GR_DEVICE int Where(int outer, int index, int column) const {
    return (outer * indices.count.divisor() + index) * indices.inner.divisor() + column;
  }
  GR_DEVICE void Apply(int outer, int place, int column, T update) const {
    T& element = result[(outer * indices.size + place) * indices.inner.divisor() + column];
    element = Joined(element, update);
  }

  Indices indices;
  ScalarOp op;
  const T* values;
  T* result;
};

// Each of `shares` threads goes through all the indices of a column in order, and changes its own
// places alone. So no two threads meet, and the results do not depend on `shares`.
template <typename T>
struct ScatterShares {
  GR_DEVICE void operator()(int i) const {
    const Indices& indices = updates.indices;
    const auto [row, column] = indices.inner.Divide(i);
    const auto [outer, share] = shares.Divide(row);
    for (int index = 0; index < indices.count.divisor(); ++index) {
      const int where = updates.Where(outer, index, column);
      const int place = indices.PlaceOf(where, index);
      if (place < 0 || shares.Divide(place).remainder != share) continue;
      updates.Apply(outer, place, column, updates.values[where]);
    }
  }

  Updates<T> updates;
  Divider shares;
};

// Indices that pick elements have a line for each column. Otherwise all columns share one.
struct ListPlaces {
  GR_DEVICE void operator()(int i) const {
    const auto [line, index] = length.Divide(i);
    const auto [outer, column] = indices.inner.Divide(line);
    const int count = indices.count.divisor();
    const int place =
        index < count
            ? indices.PlaceOf((outer * count + index) * indices.inner.divisor() + column, index)
            : -1;
    entries[i] = {place < 0 ? kLastKey : static_cast<uint64_t>(place), index};
  }

  Indices indices;
  Divider length;
  SortEntry* entries;
};

// Once sorted, the updates of one place are neighbours. They are cut wherever a run of the line
// starts: the first piece is applied at once, and the others are `left` for a second launch.
template <typename T, bool kTakesLeft>
struct ScatterSorted {
  GR_DEVICE void JoinPiece(const SortEntry* line, int outer, int first, int column) const {
    const uint64_t key = line[first].key;
    const bool starts = first == 0 || line[first - 1].key != key;
    if (key == kLastKey || !(starts || first % kRun == 0)) return;
    const int end = std::min(updates.indices.count.divisor(), (first / kRun + 1) * kRun);
    T piece = updates.values[updates.Where(outer, line[first].index, column)];
    for (int at = first + 1; at < end && line[at].key == key; ++at)
      piece = updates.Joined(piece, updates.values[updates.Where(outer, line[at].index, column)]);
    if (starts) {
      updates.Apply(outer, static_cast<int>(key), column, piece);
    } else {
      Left(outer, first / kRun, column) = piece;
    }
  }

  GR_DEVICE void TakeLeft(const SortEntry* line, int outer, int run, int column) const {
    const uint64_t key = line[run * kRun].key;
    const auto goes_on = [&](int into) { return into > 0 && line[into * kRun - 1].key == key; };
    if (key == kLastKey || !goes_on(run) || goes_on(run - 1)) return;
    T rest = Left(outer, run, column);
    while (++run < runs.divisor() && line[run * kRun].key == key)
      rest = updates.Joined(rest, Left(outer, run, column));
    updates.Apply(outer, static_cast<int>(key), column, rest);
  }

  GR_DEVICE T& Left(int outer, int run, int column) const {
    return left[(outer * runs.divisor() + run) * updates.indices.inner.divisor() + column];
  }

  GR_DEVICE void operator()(int i) const {
    const Indices& indices = updates.indices;
    const auto [row, column] = indices.inner.Divide(i);
    const auto [outer, own] = (kTakesLeft ? runs : indices.count).Divide(row);
    const SortEntry* line = entries;
    if (indices.elements) line += (outer * indices.inner.divisor() + column) * length;
    kTakesLeft ? TakeLeft(line, outer, own, column) : JoinPiece(line, outer, own, column);
  }

  Updates<T> updates;
  int length;
  Divider runs;
  const SortEntry* entries;
  T* left;
};

// Takes the updates from input `from`, to a result that already holds what they are joined with.
template <typename T>
Kernel MakeUpdates(const GatherGeometry& g, ScalarOp op, int from) {
  constexpr int64_t kEnoughThreads = 256 * kProcessors;
  const auto updates_of = [=](const KernelArgs& args) {
    return Updates<T>{Indices(g, args), op, args.input<T>(from), args.output<T>()};
  };
  const int64_t columns = g.source.outer * g.source.inner;
  const int64_t lines = g.elements ? columns : 1;
  const int length = SortedLength(g.count);
  if (g.count <= kRun || length < g.count || lines * length > (1 << 30)) {
    const int64_t shares = std::min({CeilDiv(kEnoughThreads, columns), g.source.size, g.count});
    return {[=](const KernelArgs& args) {
      ForEach(args, columns * shares, ScatterShares<T>{updates_of(args), Divider(shares)});
    }};
  }
  const int64_t runs = CeilDiv(g.count, kRun);
  ScratchLayout layout;
  layout.Add(lines * length * sizeof(SortEntry));
  const size_t left_at = layout.Add(columns * runs * sizeof(T));
  return {[=](const KernelArgs& args) {
            auto* const entries = static_cast<SortEntry*>(args.scratch);
            auto* const left = static_cast<T*>(ScratchAt(args, left_at));
            ForEach(args, lines * length, ListPlaces{Indices(g, args), Divider(length), entries});
            SortLines(args, entries, lines, length);
            ForEach(
                args, columns * g.count,
                ScatterSorted<T, false>{updates_of(args), length, Divider(runs), entries, left});
            ForEach(args, columns * runs,
                    ScatterSorted<T, true>{updates_of(args), length, Divider(runs), entries, left});
          },
          layout.bytes()};
}

Kernel MakeGatherGrad(const OpContext& context, Device& /*device*/) {
  const Kernel add = VisitFloat(context.output().dtype, [&](auto zero) {
    return MakeUpdates<decltype(zero)>(GatherGeometryOf(context), ScalarOp::kAdd, 0);
  });
  return {[add, bytes = context.output().bytes()](const KernelArgs& args) {
            FillBytes(args, args.outputs[0], 0, bytes);
            add.run(args);
          },
          add.scratch_bytes};
}

Kernel MakeScatterElements(const OpContext& context, Device& /*device*/) {
  const ScalarOp op = ScatterReductionOf(context);
  const DType dtype = context.output().dtype;
  const Kernel update = VisitNumber(dtype == kBool ? kUInt8 : dtype, [&](auto zero) {
    return MakeUpdates<decltype(zero)>(GatherGeometryOf(context), op, 2);
  });
  return {[update, bytes = context.output().bytes()](const KernelArgs& args) {
            CopyBytes(args, args.outputs[0], args.inputs[0], bytes);
            update.run(args);
          },
          update.scratch_bytes};
}

}  // namespace

Factories ScatterFactories() {
  return {{"GatherGrad", MakeGatherGrad},
          {"GatherElementsGrad", MakeGatherGrad},
          {"ScatterElements", MakeScatterElements}};
}

}  // namespace gr::cuda
