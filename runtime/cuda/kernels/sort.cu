// A bitonic sort: runs of 2, 4, 8... entries are merged, each by exchanges at distances that halve.
#include "graphrun/runtime/cuda/kernels/sort.h"

#include "graphrun/runtime/cuda/kernels/indexing.h"

namespace gr::cuda {
namespace {

constexpr int kBlockEntries = 2048;

// The first entry of exchange number `pair`.
GR_DEVICE int FirstOfPair(int pair, int distance) { return 2 * pair - (pair & (distance - 1)); }

// Every second run falls, until one is the whole line. `place` is that of `a` within it.
GR_DEVICE void Exchange(SortEntry& a, SortEntry& b, int place, int run) {
  const SortEntry first = a;
  const SortEntry second = b;
  const bool falls =
      first.key > second.key || (first.key == second.key && first.index > second.index);
  if (falls == ((place & run) != 0)) return;
  a = second;
  b = first;
}

struct ExchangeFar {
  GR_DEVICE void operator()(int pair) const {
    const int i = FirstOfPair(pair, distance);
    Exchange(entries[i], entries[i + distance], i & (length - 1), run);
  }

  SortEntry* entries;
  int length, run, distance;
};

// For the runs from `first_run` to `last_run`: the exchanges that stay within a block's entries.
struct ExchangeNear {
  static constexpr int kThreads = 256;

  GR_DEVICE void operator()() const {
    const int start = BlockX() * kBlockEntries;
    const int count = std::min(+kBlockEntries, total - start);
    SortEntry* const own = SharedMemory<SortEntry>();
    for (int i = ThreadId(); i < count; i += kThreads) own[i] = entries[start + i];
    SyncBlock();
    for (int half = first_run / 2; half < last_run; half *= 2) {
      for (int distance = std::min(half, kBlockEntries / 2); distance > 0; distance /= 2) {
        for (int pair = ThreadId(); pair < count / 2; pair += kThreads) {
          const int i = FirstOfPair(pair, distance);
          Exchange(own[i], own[i + distance], (start + i) & (length - 1), 2 * half);
        }
        SyncBlock();
      }
    }
    for (int i = ThreadId(); i < count; i += kThreads) entries[start + i] = own[i];
  }

  SortEntry* entries;
  int total, length, first_run, last_run;
};

// Keys that rise as the numbers do, with NaN last.
template <typename T>
struct ListNumbers {
  static GR_DEVICE uint64_t KeyOf(T number) {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(number)) return kLastKey;
      const double wide = number == 0 ? 0 : number;
      uint64_t bits = 0;
      memcpy(&bits, &wide, sizeof bits);
      return (bits & kSign) != 0 ? ~bits : bits | kSign;
    } else {
      return static_cast<uint64_t>(static_cast<int64_t>(number)) ^ kSign;
    }
  }

  GR_DEVICE void operator()(int i) const {
    const auto [line, place] = length.Divide(i);
    const auto [outer, column] = inner.Divide(line);
    uint64_t key = kLastKey;
    if (place < size) key = KeyOf(x[(outer * size + place) * inner.divisor() + column]);
    entries[i] = {descending && place < size ? ~key : key, place};
  }

  bool descending;
  int size;
  Divider length, inner;
  const T* x;
  SortEntry* entries;
};

struct TakePlaces {
  GR_DEVICE void operator()(int i) const {
    const auto [row, column] = inner.Divide(i);
    const auto [outer, place] = kept.Divide(row);
    y[i] = entries[(outer * inner.divisor() + column) * length + place].index;
  }

  int length;
  Divider kept, inner;
  const SortEntry* entries;
  int64_t* y;
};

Kernel MakeArgSort(const OpContext& context, Device& /*device*/) {
  const Shape& shape = context.input(0).shape;
  const int axis = shape.Axis(context.attrs().GetInt("axis"));
  const AxisGeometry in = AroundAxis(shape, axis);
  const int64_t kept = context.output().shape[axis];
  const int64_t lines = in.outer * in.inner;
  const int length = SortedLength(in.size);
  const bool descending = context.attrs().GetBool("descending");
  const DType dtype = context.input(0).dtype;
  return VisitNumber(dtype == kBool ? kUInt8 : dtype, [&](auto zero) -> Kernel {
    using T = decltype(zero);
    return {[=](const KernelArgs& args) {
              auto* const entries = static_cast<SortEntry*>(args.scratch);
              ForEach(args, lines * length,
                      ListNumbers<T>{descending, static_cast<int>(in.size), Divider(length),
                                     Divider(in.inner), args.input<T>(0), entries});
              SortLines(args, entries, lines, length);
              ForEach(args, lines * kept,
                      TakePlaces{length, Divider(kept), Divider(in.inner), entries,
                                 args.output<int64_t>()});
            },
            lines * length * sizeof(SortEntry)};
  });
}

}  // namespace

void SortLines(const KernelArgs& args, SortEntry* entries, int64_t lines, int length) {
  const auto total = static_cast<int>(lines * length);
  const Grid grid = {.x = CeilDiv(total, kBlockEntries),
                     .shared_bytes = kBlockEntries * sizeof(SortEntry)};
  Launch(args, grid, ExchangeNear{entries, total, length, 2, std::min(length, kBlockEntries)});
  for (int half = kBlockEntries; half < length; half *= 2) {
    for (int distance = half; distance >= kBlockEntries; distance /= 2)
      ForEach(args, total / 2, ExchangeFar{entries, length, 2 * half, distance});
    Launch(args, grid, ExchangeNear{entries, total, length, 2 * half, 2 * half});
  }
}

Factories SortFactories() { return {{"ArgSort", MakeArgSort}}; }

}  // namespace gr::cuda
