// ConvPool. Under the usual 2x2 pool, float32 never stores the convolution, and skips the rows and
// columns that the pool drops. Other cases take the general kernel.
#include "graphrun/ops/cpu/conv.h"
#include "graphrun/ops/cpu/conv_pool_simd.h"
#include "graphrun/ops/cpu/padded_image.h"
#include "graphrun/ops/cpu/simd.h"
#include "graphrun/ops/cpu/support.h"

namespace gr::cpu {
namespace {

class DirectConvPool {
 public:
  explicit DirectConvPool(const OpContext& context)
      : conv_(ConvGeometryOf(context)),
        pool_(PoolGeometryOf(context)),
        image_(conv_),
        biased_(context.input_count() == 3),
        activation_(ActivationOf(context)) {
    ExpectSmallOffsets(image_.elements());
    for (int64_t row = 0; row < pool_.height.out; ++row) {
      for (int64_t column = 0; column < pool_.width.out; ++column) {
        windows_.push_back(image_.PatchAt(row * pool_.height.stride, column * pool_.width.stride));
      }
    }
    for (int64_t tap = 0; tap < conv_.height.taps * conv_.width.taps; ++tap) {
      const int64_t start = image_.TapAt(tap / conv_.width.taps, tap % conv_.width.taps);
      for (int64_t c = 0; c < conv_.in_channels; ++c) patch_.push_back(start + c);
    }
  }

  size_t scratch_bytes() const {
    return RoundUp(conv_.out_channels, block_) * (patch_.size() + 1) * sizeof(float);
  }
  size_t piece_scratch_bytes() const { return image_.elements() * sizeof(float); }

  void operator()(const KernelArgs& args) const {
    auto* packed = static_cast<float*>(args.scratch);
    Pack(args.input<float>(1), biased_ ? args.input<float>(2) : nullptr, packed);
    const PooledConvTask task = {windows_, image_.PatchAt(0, 1), image_.PatchAt(1, 0),
                                 patch_,   conv_.out_channels,   packed};
    const int64_t size = OutputElements(pool_);
    const int64_t grain = GrainOf(size * std::ssize(patch_) / 16);
    ForRanges(args, conv_.batch, grain, [&](int64_t first, int64_t count, void* scratch) {
      const bool pads = image_.elements() != InputElements(conv_);
      if (pads) std::memset(scratch, 0, piece_scratch_bytes());
      for (int64_t n = first; n < first + count; ++n) {
        const float* x = args.input<float>(0) + n * InputElements(conv_);
        if (pads) image_.Fill(x, static_cast<float*>(scratch));
        float* y = args.output<float>() + n * size;
        ConvPoolVectors().forward(task, pads ? static_cast<float*>(scratch) : x, y,
                                  args.output<int32_t>(1) + n * size);
        FinishRows<float>(nullptr, activation_, y, 1, size, size);
      }
    });
  }

 private:
  void Pack(const float* kernel, const float* bias, float* packed) const {
    const int64_t channels = conv_.out_channels;
    std::memset(packed, 0, scratch_bytes());
    for (int64_t c = 0; c < channels; c += block_) {
      const int64_t count = std::min(block_, channels - c);
      for (int64_t k = 0; k < std::ssize(patch_); ++k, packed += block_) {
        std::copy_n(kernel + k * channels + c, count, packed);
      }
      if (bias != nullptr) std::copy_n(bias + c, count, packed);
      packed += block_;
    }
  }

  WindowGeometry conv_;
  WindowGeometry pool_;
  PaddedImage image_;
  bool biased_;
  ScalarOp activation_;
  int64_t block_ = 2 * ConvPoolVectors().lanes;
  std::vector<int32_t> windows_;
  std::vector<int32_t> patch_;
};

bool PoolsPairs(const WindowAxis& axis) {
  return axis.taps == 2 && axis.stride >= 2 && axis.pad_before == 0 && axis.pad_after == 0;
}

Kernel MakeConvPool(const OpContext& context) {
  const WindowGeometry pool = PoolGeometryOf(context);
  if (context.output().dtype != kFloat32 || !PoolsPairs(pool.height) || !PoolsPairs(pool.width)) {
    return MakeForwardConv(context);
  }
  const DirectConvPool direct(context);
  return {direct, direct.scratch_bytes(), direct.piece_scratch_bytes()};
}

const KernelFamily kFamily(CpuKernels(), {{"ConvPool", MakeConvPool}});

}  // namespace
}  // namespace gr::cpu
