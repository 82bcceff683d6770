#include "graphrun/runtime/cuda/kernels/library_product.h"

#include "graphrun/runtime/cuda/kernels/tensor_cores.h"

namespace gr::cuda {
namespace {

// The tensor cores' quickest kernels need rows of whole vectors, which have this many bfloat16.
constexpr int kVector = 8;

int64_t Padded(int64_t size) { return CeilDiv(size, kVector) * kVector; }

struct alignas(16) Rounded {
  uint32_t pairs[kVector / 2];
};

// Matrices of float32 become larger ones of bfloat16, filled up with zeros. A thread writes a
// vector.
struct RoundMatrices {
  RoundMatrices(int64_t count, int64_t rows, int64_t columns, int64_t padded_rows)
      : rows(static_cast<int>(rows)),
        columns(static_cast<int>(columns)),
        padded_rows(padded_rows),
        vectors(CeilDiv(columns, kVector)),
        threads(count * padded_rows * vectors.divisor()) {}

  GR_DEVICE void operator()(int i) const {
    const auto [line, vector] = vectors.Divide(i);
    const auto [matrix, row] = padded_rows.Divide(line);
    Rounded rounded = {};
    GR_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int column = vector * kVector + half * 4;
      if (row >= rows || column >= columns) continue;
      const Float4 four =
          LoadUpTo4(from + (matrix * rows + row) * columns + column, columns - column);
      rounded.pairs[2 * half] = PackBfloat16(four.at[0], four.at[1]);
      rounded.pairs[2 * half + 1] = PackBfloat16(four.at[2], four.at[3]);
    }
    to[i] = rounded;
  }

  size_t bytes() const { return threads * sizeof(Rounded); }
  void Run(const KernelArgs& args, void* target, const void* source) const {
    RoundMatrices bound = *this;
    bound.from = static_cast<const float*>(source);
    bound.to = static_cast<Rounded*>(target);
    ForEach(args, threads, bound);
  }

  int rows, columns;
  Divider padded_rows, vectors;
  int64_t threads;
  const float* from = nullptr;
  Rounded* to = nullptr;
};

struct WidenVectors {
  GR_DEVICE void operator()(int i) const {
    const Rounded rounded = from[i];
    GR_UNROLL
    for (int half = 0; half < 2; ++half) {
      Float4 four;
      GR_UNROLL
      for (int j = 0; j < 4; ++j)
        four.at[j] = WidenedBfloat16(rounded.pairs[2 * half + j / 2] >> j % 2 * 16);
      const int first = i * kVector + half * 4;
      if (first < elements) StoreUpTo4(to + first, elements - first, four);
    }
  }

  int elements;
  const Rounded* from;
  float* to;
};

// The sums of the padded product, without the padding.
struct CropMatrices {
  GR_DEVICE void operator()(int i) const {
    const auto [line, column] = columns.Divide(i);
    const auto [matrix, row] = rows.Divide(line);
    to[i] = from[(matrix * padded_rows + row) * padded_columns + column];
  }

  Divider rows, columns;
  int64_t padded_rows, padded_columns;
  const float* from;
  float* to;
};

Kernel MakeRoundedProduct(const ProductBatch& batch, bool adds_bias, Device& device) {
  const MatMulGeometry g = batch.each;
  ProductBatch padded = batch;
  MatMulGeometry& p = padded.each;
  p = {g.transpose_a ? Padded(g.m) : g.m, Padded(g.k), Padded(g.n), g.transpose_a, g.transpose_b};
  const bool crops = p.m != g.m || p.n != g.n;
  if (crops && adds_bias) return {};
  const Kernel blas =
      MakeBlasProduct(GemmCallOf(padded, kFloat32, Precision::kBfloat16, adds_bias), device);
  if (!blas.run) return {};

  const int64_t as = batch.shares_a ? 1 : batch.count;
  const int64_t bs = batch.shares_b ? 1 : batch.count;
  const RoundMatrices a =
      g.transpose_a ? RoundMatrices(as, g.k, g.m, p.k) : RoundMatrices(as, g.m, g.k, p.m);
  const RoundMatrices b =
      g.transpose_b ? RoundMatrices(bs, g.n, g.k, p.n) : RoundMatrices(bs, g.k, g.n, p.k);
  if (std::max(a.threads, b.threads) > INT32_MAX / 2) return {};
  ScratchLayout layout;
  layout.Add(blas.scratch_bytes);
  const size_t a_at = layout.Add(a.bytes());
  const size_t b_at = layout.Add(b.bytes());
  const size_t sums_at = layout.Add(crops ? sizeof(float) * batch.count * p.m * p.n : 0);
  const CropMatrices crop = {Divider(g.m), Divider(g.n), p.m, p.n};
  return {
      [=](const KernelArgs& args) {
        a.Run(args, ScratchAt(args, a_at), args.inputs[0]);
        b.Run(args, ScratchAt(args, b_at), args.inputs[1]);
        void* const sums = crops ? ScratchAt(args, sums_at) : args.outputs[0];
        RunPart(blas, args, {ScratchAt(args, a_at), ScratchAt(args, b_at), args.inputs[2]}, {sums});
        CropMatrices bound = crop;
        bound.from = static_cast<const float*>(sums);
        bound.to = args.output<float>();
        ForEach(args, crops ? batch.count * g.m * g.n : 0, bound);
      },
      layout.bytes()};
}

}  // namespace

Precision PrecisionOf(const OpContext& context, const KernelOptions& options) {
  if (context.output().dtype != kFloat32) return Precision::kFull;
  if (context.attrs().GetBool("bfloat16")) return Precision::kBfloat16;
  return options.tf32 ? Precision::kTf32 : Precision::kFull;
}

// cuBLAS's own ReLU is not used, as nothing says that it keeps a NaN.
Kernel MakeLibraryProduct(const ProductBatch& batch, DType dtype, Precision precision,
                          const Epilogue& epilogue, bool has_operand, Device& device) {
  const auto make = [&](bool adds_bias) {
    return precision == Precision::kBfloat16
               ? MakeRoundedProduct(batch, adds_bias, device)
               : MakeBlasProduct(GemmCallOf(batch, dtype, precision, adds_bias), device);
  };
  const ProductSize size = {batch.count * batch.each.m, batch.each.n, batch.each.k};
  if (const Kernel biased = has_operand && !epilogue.backward ? make(true) : Kernel(); biased.run)
    return ThenFinish(biased, size, epilogue, /*has_added_bias=*/true);
  const Kernel plain = make(false);
  return plain.run ? ThenFinish(plain, size, epilogue) : plain;
}

size_t RoundedBytes(int64_t elements) { return Padded(elements) * sizeof(uint16_t); }

void RoundToBfloat16(const KernelArgs& args, void* to, const void* from, int64_t elements) {
  RoundMatrices(1, 1, elements, 1).Run(args, to, from);
}

void WidenBfloat16(const KernelArgs& args, void* to, const void* from, int64_t elements) {
  ForEach(args, CeilDiv(elements, kVector),
          WidenVectors{static_cast<int>(elements), static_cast<const Rounded*>(from),
                       static_cast<float*>(to)});
}

}  // namespace gr::cuda
