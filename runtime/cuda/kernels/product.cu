#include "graphrun/runtime/cuda/kernels/product.h"

#include <array>
#include <limits>

#include "graphrun/runtime/cuda/kernels/activation.h"

namespace gr::cuda {
namespace {

// In clock cycles of an H100, from which other GPUs differ little in the ratios that matter.
double EstimateCycles(const ProductSize& size, const TileFacts& tile, const Tiling& tiling) {
  constexpr double kProductsPerCycle = 128;
  constexpr double kLaunchCycles = 3000;
  constexpr double kPartElementsPerCycle = 500;
  const int64_t blocks = CeilDiv(size.m, tile.m) * CeilDiv(size.n, tile.n) * tiling.splits;
  const int64_t rounds = CeilDiv(blocks, kProcessors);
  // With one block to a processor, nothing hides its waits.
  const double efficiency = tile.efficiency * (rounds == 1 ? 0.8 : 1);
  const double step = tile.m * tile.n * tile.k / kProductsPerCycle / efficiency;
  const double ends = 700 + tile.m * tile.n / 4.0;
  const double sum = kLaunchCycles + 1.0 * tiling.splits * size.m * size.n / kPartElementsPerCycle;
  return rounds * (tiling.steps * step + ends) + (tiling.splits > 1 ? sum : 0);
}

// A thread takes four elements, and `sharers` threads share their parts.
struct PartSumBody {
  static constexpr int kThreads = 256;
  // The loads that a thread has under way at once.
  static constexpr int kBatch = 8;

  static GR_DEVICE void Add(Float4& total, const Float4& part) {
    GR_UNROLL
    for (int j = 0; j < 4; ++j) total.at[j] += part.at[j];
  }

  GR_DEVICE Float4 SumOwnParts(int element, int sharer) const {
    Float4 total = {};
    for (int first = sharer; first < parts; first += kBatch * sharers) {
      Float4 values[kBatch] = {};
      GR_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int64_t part = first + i * sharers;
        if (part < parts) values[i] = LoadUpTo4(x + part * elements + element, elements - element);
      }
      GR_UNROLL
      for (const Float4& value : values) Add(total, value);
    }
    return total;
  }

  GR_DEVICE Float4 LoadOperands(int element) const {
    if (epilogue.backward) return LoadUpTo4(bias + element, elements - element);
    Float4 biases;
    GR_UNROLL
    for (int j = 0; j < 4; ++j) biases.at[j] = bias[columns.Divide(element + j).remainder];
    return biases;
  }

  GR_DEVICE void operator()() const {
    const int block_fours = kThreads / sharers;
    const int sharer = ThreadId() / block_fours;
    const int four = BlockX() * block_fours + ThreadId() % block_fours;
    const int count = elements - four * 4;
    const Float4 operands = bias != nullptr && count > 0 ? LoadOperands(four * 4) : Float4{};
    Float4 total = count > 0 ? SumOwnParts(four * 4, sharer) : Float4{};

    Float4* totals = SharedMemory<Float4>() + ThreadId();
    for (int half = sharers / 2; half > 0; half /= 2) {
      if (sharer >= half && sharer < 2 * half) *totals = total;
      SyncBlock();
      if (sharer < half) Add(total, totals[half * block_fours]);
    }
    if (sharer > 0 || count <= 0) return;
    StoreUpTo4(y + targets(four), count, Finish(epilogue, total, operands));
  }

  int elements, parts, sharers;
  Epilogue epilogue;
  Divider columns;
  const float* x;
  const float* bias;
  float* y;
  IndexMap targets;
};

}  // namespace

Tiling ChooseTiling(const ProductSize& size, std::span<const TileFacts> tiles, bool may_split,
                    const KernelOptions& options) {
  const int count = static_cast<int>(tiles.size());
  Tiling best = {};
  double least = std::numeric_limits<double>::infinity();
  for (int tile = 0; tile < count; ++tile) {
    if (options.tile >= 0 && tile != options.tile % count) continue;
    const int64_t all_steps = std::max<int64_t>(CeilDiv(size.k, tiles[tile].k), 1);
    const int most = may_split ? (options.splits > 0 ? options.splits : 3 * kProcessors) : 1;
    for (int splits = options.splits > 0 ? most : 1; splits <= most; ++splits) {
      const auto steps = static_cast<int>(CeilDiv(all_steps, splits));
      const Tiling tiling = {tile, static_cast<int>(CeilDiv(all_steps, steps)), steps};
      const double cycles = EstimateCycles(size, tiles[tile], tiling);
      if (cycles >= least) continue;
      least = cycles;
      best = tiling;
    }
  }
  return best;
}

Kernel MakePartSum(const PartSum& sum) {
  constexpr int kThreads = PartSumBody::kThreads;
  const int sharers = PowerOfTwoFor(CeilDiv(sum.parts, PartSumBody::kBatch), kThreads / 4);
  const Grid grid = {.x = CeilDiv(sum.elements, 4 * kThreads / sharers),
                     .shared_bytes = kThreads * sizeof(Float4)};
  return {[=](const KernelArgs& args) {
    Launch(args, grid,
           PartSumBody{static_cast<int>(sum.elements), sum.parts, sharers, sum.epilogue,
                       Divider(sum.columns), args.input<float>(0), args.input<float>(1),
                       args.output<float>(), sum.targets});
  }};
}

Kernel ThenSum(const Kernel& first, const PartSum& sum) {
  return {[first, second = MakePartSum(sum)](const KernelArgs& args) {
            RunPart(first, args, {args.inputs[0], args.inputs[1], args.inputs[2]}, {args.scratch});
            RunPart(second, args, {args.scratch, nullptr}, {args.outputs[0]});
          },
          sizeof(float) * sum.parts * sum.elements};
}

Kernel ThenFinish(const Kernel& product, const ProductSize& size, const Epilogue& epilogue,
                  bool has_added_bias) {
  const Kernel finish = MakePartSum({size.m * size.n, 1, size.n, epilogue});
  return {[=](const KernelArgs& args) {
            product.run(args);
            void* const operand = has_added_bias ? nullptr : args.inputs[2];
            if (operand == nullptr && epilogue.activation == ScalarOp::kIdentity) return;
            RunPart(finish, args, {args.outputs[0], operand}, {args.outputs[0]});
          },
          product.scratch_bytes};
}

Kernel WithOptionalBias(const OpContext& context, const Kernel& product) {
  if (context.input_count() > 2) return product;
  return {[product](const KernelArgs& args) {
            const std::array<void*, 3> inputs = {args.inputs[0], args.inputs[1], nullptr};
            KernelArgs unbiased = args;
            unbiased.inputs = inputs.data();
            product.run(unbiased);
          },
          product.scratch_bytes};
}

}  // namespace gr::cuda
