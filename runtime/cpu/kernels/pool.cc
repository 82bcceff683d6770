#include "graphrun/runtime/cpu/kernels/pool.h"

#include "graphrun/runtime/cpu/kernels/simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

// Calls visit(out, down, across) for each window, where `out` is its first output element.
template <typename Visit>
void ForWindows(const WindowGeometry& pool, const Visit& visit) {
  int64_t out = 0;
  for (int64_t row = 0; row < pool.height.out; ++row) {
    for (int64_t column = 0; column < pool.width.out; ++column, out += pool.in_channels) {
      visit(out, TapsInside(pool.height, row), TapsInside(pool.width, column));
    }
  }
}

// Calls visit(in, cell) for each cell inside the image, where `in` is its first input element.
template <typename Visit>
void ForCells(const WindowGeometry& pool, const Taps& down, const Taps& across,
              const Visit& visit) {
  for (int64_t i = down.first; i < down.last; ++i) {
    for (int64_t j = across.first; j < across.last; ++j) {
      visit(((down.origin + i) * pool.width.in + across.origin + j) * pool.in_channels,
            static_cast<int32_t>(i * pool.width.taps + j));
    }
  }
}

template <typename T>
T CellCount(const Taps& down, const Taps& across) {
  return static_cast<T>((down.last - down.first) * (across.last - across.first));
}

template <typename T>
void MaxPoolGradImage(const WindowGeometry& pool, const T* gradient, const int32_t* choice, T* dx) {
  std::fill_n(dx, InputElements(pool), T{0});
  ForWindows(pool, [&](int64_t out, const Taps& down, const Taps& across) {
    ForCells(pool, down, across, [&](int64_t in, int32_t cell) {
      for (int64_t c = 0; c < pool.in_channels; ++c) {
        // A table, because the choice is too random for a branch.
        const T shares[] = {0, gradient[out + c]};
        dx[in + c] += shares[choice[out + c] == cell];
      }
    });
  });
}

template <typename T>
void AveragePoolImage(const WindowGeometry& pool, const T* x, T* y) {
  ForWindows(pool, [&](int64_t out, const Taps& down, const Taps& across) {
    std::fill_n(y + out, pool.in_channels, T{0});
    ForCells(pool, down, across, [&](int64_t in, int32_t) {
      FinishRows(x + in, ScalarOp::kIdentity, y + out, 1, pool.in_channels, pool.in_channels);
    });
    for (int64_t c = 0; c < pool.in_channels; ++c) y[out + c] /= CellCount<T>(down, across);
  });
}

template <typename T>
void AveragePoolGradImage(const WindowGeometry& pool, const T* gradient, T* dx) {
  std::fill_n(dx, InputElements(pool), T{0});
  ForWindows(pool, [&](int64_t out, const Taps& down, const Taps& across) {
    const T share = 1 / CellCount<T>(down, across);
    ForCells(pool, down, across, [&](int64_t in, int32_t) {
      for (int64_t c = 0; c < pool.in_channels; ++c) dx[in + c] += gradient[out + c] * share;
    });
  });
}

// `image(zero, pool, args, in, out)` works on the image whose elements start at those places.
template <typename Image>
KernelFactory PerImage(Image image) {
  return [image](const OpContext& context) {
    return VisitFloat(context.output().dtype, [&](auto zero) {
      return Kernel{[image, zero, pool = PoolGeometryOf(context)](const KernelArgs& args) {
        const int64_t in = InputElements(pool);
        ForRanges(args, pool.batch, GrainOf(in), [&](int64_t first, int64_t count, void*) {
          for (int64_t n = first; n < first + count; ++n) {
            image(zero, pool, args, n * in, n * OutputElements(pool));
          }
        });
      }};
    });
  };
}

Kernel MakeChosenCells(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) {
    return Kernel{[pool = PoolGeometryOf(context)](const KernelArgs& args) {
      args.ParallelFor(pool.batch, [&](int64_t image, void*) {
        const int32_t* const choice = args.input<int32_t>(0) + image * OutputElements(pool);
        const T* const x = args.input<T>(1) + image * InputElements(pool);
        T* const y = args.output<T>() + image * OutputElements(pool);
        std::fill_n(y, OutputElements(pool), T{0});
        ForWindows(pool, [&](int64_t out, const Taps& down, const Taps& across) {
          ForCells(pool, down, across, [&](int64_t in, int32_t cell) {
            for (int64_t c = 0; c < pool.in_channels; ++c) {
              if (choice[out + c] == cell) y[out + c] = x[in + c];
            }
          });
        });
      });
    }};
  });
}

const KernelFamily kPoolKernels(
    CpuKernels(),
    {
        {"MaxPool", PerImage([]<typename T>(T, const WindowGeometry& pool, const KernelArgs& args,
                                            int64_t in, int64_t out) {
           MaxPoolImage(pool, args.input<T>(0) + in, args.output<T>() + out,
                        args.output<int32_t>(1) + out);
         })},
        {"MaxPoolGrad", PerImage([]<typename T>(T, const WindowGeometry& pool,
                                                const KernelArgs& args, int64_t in, int64_t out) {
           MaxPoolGradImage(pool, args.input<T>(0) + out, args.input<int32_t>(1) + out,
                            args.output<T>() + in);
         })},
        {"MaxPoolGradGrad", MakeChosenCells},
        {"AveragePool", PerImage([]<typename T>(T, const WindowGeometry& pool,
                                                const KernelArgs& args, int64_t in, int64_t out) {
           AveragePoolImage(pool, args.input<T>(0) + in, args.output<T>() + out);
         })},
        {"AveragePoolGrad",
         PerImage([]<typename T>(T, const WindowGeometry& pool, const KernelArgs& args, int64_t in,
                                 int64_t out) {
           AveragePoolGradImage(pool, args.input<T>(0) + out, args.output<T>() + in);
         })},
    });

}  // namespace

template <typename T>
void MaxPoolImage(const WindowGeometry& pool, const T* x, T* y, int32_t* choice) {
  int64_t done = 0;
  if constexpr (std::is_same_v<T, float>) done = Vectors().max_pool(pool, x, y, choice);
  if (done == pool.in_channels) return;
  ForWindows(pool, [&](int64_t out, const Taps& down, const Taps& across) {
    bool is_first = true;
    ForCells(pool, down, across, [&](int64_t in, int32_t cell) {
      for (int64_t c = done; c < pool.in_channels; ++c) {
        if (is_first || x[in + c] > y[out + c] || std::isnan(x[in + c])) {
          y[out + c] = x[in + c];
          choice[out + c] = cell;
        }
      }
      is_first = false;
    });
  });
}

template void MaxPoolImage(const WindowGeometry&, const float*, float*, int32_t*);
template void MaxPoolImage(const WindowGeometry&, const double*, double*, int32_t*);

}  // namespace gr::cpu
