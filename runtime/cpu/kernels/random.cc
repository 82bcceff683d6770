#include "graphrun/ops/geometry.h"
#include "graphrun/ops/philox.h"
#include "graphrun/runtime/cpu/kernels/random_simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

// Finds the random word of each element of a node's result.
class Words {
 public:
  // `random` is the place of that input.
  Words(const OpContext& context, int random)
      : shape_(AroundAxis(context.output().shape,
                          static_cast<int>(context.attrs().GetInt("batch_axis")))),
        stream_(static_cast<uint32_t>(context.attrs().GetInt("stream"))),
        random_(random) {}

  int64_t run_length() const { return shape_.inner; }

  // Calls visit(element, key, row, start, stop) for unbroken runs of a row's indices.
  template <typename Visit>
  void ForRuns(const KernelArgs& args, const Visit& visit) const {
    const int64_t* random = args.input<int64_t>(random_);
    const RandomKey key = {static_cast<uint64_t>(random[0]), static_cast<uint32_t>(random[1]),
                           stream_};
    const auto first_row = static_cast<uint32_t>(*args.input<int64_t>(random_ + 1));
    const int64_t elements = shape_.outer * shape_.size * shape_.inner;
    ForRanges(args, elements, kGrain, [&](int64_t element, int64_t count, void*) {
      while (count > 0) {
        const int64_t line = element / shape_.inner;
        const int64_t row = first_row + line % shape_.size;
        const int64_t start = line / shape_.size * shape_.inner + element % shape_.inner;
        const int64_t stop = start + std::min(count, shape_.inner - element % shape_.inner);
        visit(element, key, row, start, stop);
        element += stop - start;
        count -= stop - start;
      }
    });
  }

  // Calls visit(element, block, lane).
  template <typename Visit>
  void ForEach(const KernelArgs& args, const Visit& visit) const {
    ForRuns(args,
            [&](int64_t element, const RandomKey& key, int64_t row, int64_t index, int64_t stop) {
              while (index < stop) {
                const RandomBlock block = DrawBlock(key, row, index >> 2);
                do {
                  visit(element++, block, static_cast<int>(index & 3));
                } while (++index < stop && (index & 3) != 0);
              }
            });
  }

 private:
  AxisGeometry shape_;
  uint32_t stream_;
  int random_;
};

Kernel MakeUniform(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) {
    return Kernel{[words = Words(context, 0)](const KernelArgs& args) {
      T* y = args.output<T>();
      words.ForEach(args, [=](int64_t i, const RandomBlock& block, int lane) {
        y[i] = UniformOf<T>(block.words[lane]);
      });
    }};
  });
}

Kernel MakeNormal(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) {
    return Kernel{[words = Words(context, 0)](const KernelArgs& args) {
      T* y = args.output<T>();
      words.ForRuns(args, [=](int64_t i, const RandomKey& key, int64_t row, int64_t start,
                              int64_t stop) { DrawNormals(key, row, start, stop - start, y + i); });
    }};
  });
}

Kernel MakeDropout(const OpContext& context) {
  const double rate = context.attrs().GetFloat("rate");
  const size_t bytes = context.output().bytes();
  return VisitFloat(context.output().dtype, [&]<typename T>(T) {
    return Kernel{[words = Words(context, 1), rate, bytes](const KernelArgs& args) {
      if (!*args.input<bool>(3)) return CopyBytes(args, args.outputs[0], args.inputs[0], bytes);
      const T* x = args.input<T>(0);
      T* y = args.output<T>();
      if constexpr (std::is_same_v<T, float>) {
        // Shorter rows would leave most of the vectors' words unused.
        if (words.run_length() >= 16) {
          return words.ForRuns(
              args, [=](int64_t i, const RandomKey& key, int64_t row, int64_t start, int64_t stop) {
                Drop(key, row, start, stop - start, rate, x + i, y + i);
              });
        }
      }
      const T scale = static_cast<T>(1 / (1 - rate));
      const uint32_t threshold = DropThreshold(rate);
      words.ForEach(args, [=](int64_t i, const RandomBlock& block, int lane) {
        // A table, because a branch would be mispredicted.
        const T choices[] = {x[i] * scale, 0};
        y[i] = choices[block.words[lane] < threshold];
      });
    }};
  });
}

const KernelFamily kRandomKernels(CpuKernels(), {{"RandomUniform", MakeUniform},
                                                 {"RandomNormal", MakeNormal},
                                                 {"Dropout", MakeDropout}});

}  // namespace
}  // namespace gr::cpu
