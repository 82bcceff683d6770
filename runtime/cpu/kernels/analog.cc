// A piece takes a few lines through all the tiles above one part of the outputs, so that they stay
// in cache from the first converter to the last. Only the lines that saturate go round again.
#include <array>
#include <utility>

#include "graphrun/runtime/cpu/kernels/analog_loops.h"
#include "graphrun/runtime/cpu/kernels/onednn.h"
#include "graphrun/runtime/cpu/kernels/panel_gemm.h"
#include "graphrun/runtime/cpu/kernels/random_simd.h"
#include "graphrun/runtime/cpu/kernels/support.h"

namespace gr::cpu {
namespace {

constexpr int64_t kLinesPerPiece = 64;

// The rows of `sums` have room for whole blocks of the panel product, and `spare` holds one block
// of the tile's columns. That product adds each line's terms in one order, whatever the other
// lines. So towers agree on every rounding here, where the last bit can decide a whole level.
void Multiply(MatMulGeometry g, Matrix<const float> u, Matrix<const float> tile, Matrix<float> sums,
              float* spare, void* scratch) {
  const PanelGemm& gemm = ThePanelGemm();
  if (gemm.block == 0) return Sgemm(g, u, tile, sums);
  const int64_t rest = g.n % gemm.block;
  const int64_t whole = g.n - rest;
  g.n = whole;
  if (whole > 0) gemm.multiply(g, u, tile, sums, scratch);
  if (rest == 0) return;
  g.n = gemm.block;
  std::fill_n(spare, g.k * g.n, 0.0F);
  for (int64_t k = 0; k < g.k; ++k) std::copy_n(tile.From(k, whole).data, rest, spare + k * g.n);
  gemm.multiply(g, u, {spare, g.n}, sums.From(0, whole), scratch);
}

void Multiply(const MatMulGeometry& g, Matrix<const double> u, Matrix<const double> tile,
              Matrix<double> sums, double* /*spare*/, void* /*scratch*/) {
  for (int64_t i = 0; i < g.m; ++i) {
    double* line = sums.From(i, 0).data;
    std::fill_n(line, g.n, 0.0);
    for (int64_t k = 0; k < g.k; ++k) {
      for (int64_t j = 0; j < g.n; ++j) line[j] += *u.From(i, k).data * *tile.From(k, j).data;
    }
  }
}

template <typename T>
class AnalogProduct {
 public:
  explicit AnalogProduct(const OpContext& context)
      : g_(AnalogGeometryOf(context)),
        io_(AnalogSettingsOf(context.attrs()).forward),
        loops_(TheAnalogLoops<T>()),
        stream_(static_cast<uint32_t>(context.attrs().GetInt("stream"))) {
    const int64_t block = std::max<int64_t>(ThePanelGemm().block, 1);
    const int64_t lines = std::min(kLinesPerPiece, g_.lines());
    // The extra line of the cache keeps rows of 2^n bytes from sharing a few sets.
    u_stride_ = RoundUp(g_.in.size(0), 16) + 16;
    sums_stride_ = RoundUp(g_.out.size(0), block) + 16;
    u_ = layout_.Add(lines * u_stride_ * sizeof(T));
    sums_ = layout_.Add(lines * sums_stride_ * sizeof(T));
    noise_ = layout_.Add(std::max(u_stride_, sums_stride_) * sizeof(T));
    spare_ = layout_.Add(g_.in.size(0) * block * sizeof(T));
    panels_ = layout_.Add(ThePanelGemm().scratch_bytes(lines));
  }

  size_t piece_scratch_bytes() const { return layout_.bytes(); }

  void operator()(const KernelArgs& args) const {
    const int64_t* random = args.input<int64_t>(3);
    const RandomKey key = {static_cast<uint64_t>(random[0]), static_cast<uint32_t>(random[1]),
                           stream_};
    const int64_t groups = CeilDiv(g_.lines(), kLinesPerPiece);
    args.ParallelFor(groups * g_.out.parts, [&](int64_t piece, void* scratch) {
      const int64_t first = piece % groups * kLinesPerPiece;
      const int64_t last = std::min(first + kLinesPerPiece, g_.lines());
      for (int64_t in_part = 0; in_part < g_.in.parts; ++in_part) {
        TilePass(*this, args, key, scratch, in_part, piece / groups).Run(first, last);
      }
    });
  }

 private:
  // Some lines on their way through one tile.
  class TilePass {
   public:
    TilePass(const AnalogProduct& product, const KernelArgs& args, const RandomKey& key,
             void* scratch, int64_t in_part, int64_t out_part)
        : p_(product),
          g_(product.g_),
          io_(product.io_),
          args_(args),
          key_(key),
          scratch_(scratch),
          in_part_(in_part),
          out_part_(out_part),
          first_in_(g_.in.first(in_part)),
          inputs_(g_.in.size(in_part)),
          first_out_(g_.out.first(out_part)),
          outputs_(g_.out.size(out_part)),
          u_{At<T>(scratch, p_.u_), p_.u_stride_},
          sums_{At<T>(scratch, p_.sums_), p_.sums_stride_},
          scale_(args.input<T>(2) + in_part * g_.out.total + first_out_) {}

    void Run(int64_t first, int64_t last) {
      for (int64_t line = first; line < last; ++line) Admit(line);
      for (int attempt = 0; waiting_ > 0; ++attempt) Attempt(attempt);
    }

   private:
    struct Line {
      int64_t number;
      T gain;
    };

    const T* InputOf(int64_t line) const {
      return args_.input<T>(0) + line * g_.in.total + first_in_;
    }

    void Admit(int64_t line) {
      const T peak = io_.manages_noise ? p_.loops_.peak(InputOf(line), inputs_) : 1;
      if (!io_.IsSilent(peak)) {
        lines_[waiting_++] = {line, io_.FirstGain(peak)};
        return;
      }
      std::fill_n(sums_.data, outputs_, T{0});
      Finish({line, 1}, sums_.data);
    }

    void Attempt(int attempt) {
      const int64_t count = std::exchange(waiting_, 0);
      for (int64_t i = 0; i < count; ++i) {
        const auto [line, gain] = lines_[i];
        const T* noise = io_.input.noise > 0 ? Noise(line, attempt, 0, inputs_) : nullptr;
        p_.loops_.drive(io_.input, InputOf(line), gain, noise, u_.From(i, 0).data, inputs_);
      }
      const Matrix<const T> kernel = {args_.input<T>(1), g_.out.total};
      Multiply({count, inputs_, outputs_}, {u_.data, u_.stride}, kernel.From(first_in_, first_out_),
               sums_, At<T>(scratch_, p_.spare_), At(scratch_, p_.panels_));
      const int64_t offset = g_.OutputNoiseOffset();
      for (int64_t i = 0; i < count; ++i) {
        const Line line = lines_[i];
        const T* noise =
            io_.output.noise > 0 ? Noise(line.number, attempt, offset, outputs_) : nullptr;
        T* levels = sums_.From(i, 0).data;
        const bool saturated = p_.loops_.sense(io_.output, scale_, noise, levels, outputs_);
        if (saturated && attempt + 1 < io_.attempts) {
          lines_[waiting_++] = {line.number, line.gain / 2};
        } else {
          Finish(line, levels);
        }
      }
    }

    const T* Noise(int64_t line, int attempt, int64_t offset, int64_t count) const {
      T* noise = At<T>(scratch_, p_.noise_);
      const auto first_row = static_cast<uint32_t>(*args_.input<int64_t>(4));
      DrawNormals(key_, first_row + g_.RowOf(line),
                  g_.NoiseIndex(line, in_part_, out_part_, attempt) + offset, count, noise);
      return noise;
    }

    void Finish(const Line& line, const T* levels) const {
      const int64_t mask_row = line.number * g_.in.parts + in_part_;
      p_.loops_.finish({.gain = io_.out_scale / line.gain,
                        .clip_level = io_.clip_level,
                        .adds = in_part_ > 0,
                        .scale = scale_,
                        .y = args_.output<T>(0) + line.number * g_.out.total + first_out_,
                        .clipped = args_.output<bool>(1) + mask_row * g_.out.total + first_out_},
                       levels, outputs_);
    }

    const AnalogProduct& p_;
    const AnalogGeometry& g_;
    const Periphery<T>& io_;
    const KernelArgs& args_;
    const RandomKey& key_;
    void* scratch_;
    int64_t in_part_, out_part_;
    int64_t first_in_, inputs_, first_out_, outputs_;
    Matrix<T> u_, sums_;
    const T* scale_;
    std::array<Line, kLinesPerPiece> lines_;
    int64_t waiting_ = 0;
  };

  AnalogGeometry g_;
  Periphery<T> io_;
  AnalogLoops<T> loops_;
  uint32_t stream_;
  ScratchLayout layout_;
  int64_t u_stride_, sums_stride_;
  // Offsets in a piece's scratch.
  size_t u_, sums_, noise_, spare_, panels_;
};

Kernel MakeAnalogMatMul(const OpContext& context) {
  return VisitFloat(context.output().dtype, [&]<typename T>(T) {
    const AnalogProduct<T> product(context);
    return Kernel{.run = product, .piece_scratch_bytes = product.piece_scratch_bytes()};
  });
}

const KernelFamily kAnalogKernels(CpuKernels(), {{"AnalogMatMul", MakeAnalogMatMul}});

}  // namespace
}  // namespace gr::cpu
