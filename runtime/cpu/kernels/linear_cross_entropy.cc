#include "graphrun/runtime/cpu/linear_cross_entropy.h"

#include <cmath>

#include "graphrun/ops/kernel_errors.h"
#include "graphrun/runtime/cpu/kernels/gemm.h"
#include "graphrun/runtime/cpu/kernels/reduce.h"

namespace gr::cpu {
namespace {

// Each block of rows passes over the weights three times, so fewer rows would cost time.
constexpr int64_t kMostRowsOfABlock = 384;

class LinearCrossEntropyKernel {
 public:
  explicit LinearCrossEntropyKernel(const OpContext& context)
      : rows_(context.input(2).shape.elements()),
        width_(context.input(0).shape.back()),
        classes_(context.input(1).shape.elements() / width_),
        block_(CeilDiv(rows_, CeilDiv(rows_, kMostRowsOfABlock))),
        transposed_(context.attrs().GetBool("transpose_b")),
        biased_(context.attrs().GetBool("biased")),
        scaled_(context.input_count() > 3 + biased_),
        has_gradient_(!context.attrs().GetInts("gives").empty()),
        labels_(context.input(2).dtype) {
    size_t product_bytes = 0;
    for (const int64_t rows : {block_, (rows_ - 1) % block_ + 1}) {
      const GemmSizes of_weights =
          transposed_ ? GemmSizes{classes_, rows, width_} : GemmSizes{width_, rows, classes_};
      for (const GemmSizes& sizes :
           {GemmSizes{rows, width_, classes_}, {rows, classes_, width_}, of_weights}) {
        const Gemm<float>& product = products_.emplace_back(sizes, InBfloat16(context));
        product_bytes = std::max(product_bytes, product.scratch_bytes());
        piece_scratch_bytes = std::max(piece_scratch_bytes, product.piece_scratch_bytes());
      }
    }
    ScratchLayout layout;
    layout.Add(std::max(product_bytes, classes_ * sizeof(float)));
    logits_at_ = layout.Add(block_ * classes_ * sizeof(float));
    scratch_bytes = layout.bytes();
  }

  void operator()(const KernelArgs& args) const {
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t label = LabelAt(args, row);
      if (label < 0 || label >= classes_) FailLabel(label, classes_);
    }
    for (int64_t first = 0; first < rows_; first += block_)
      RunBlock(args, first, std::min(block_, rows_ - first));
  }

  size_t scratch_bytes = 0;
  size_t piece_scratch_bytes = 0;
  // By result.
  std::array<bool, kOfBias + 1> gives = {};

 private:
  int64_t LabelAt(const KernelArgs& args, int64_t row) const {
    return VisitInteger(labels_, [&]<typename T>(T) -> int64_t { return args.input<T>(2)[row]; });
  }

  void RunBlock(const KernelArgs& args, int64_t first, int64_t rows) const {
    const Gemm<float>* const products = &products_[rows == block_ ? 0 : 3];
    float* const logits = At<float>(args.scratch, logits_at_);
    const Matrix<const float> x = {args.input<float>(0) + first * width_, width_};
    const Matrix<const float> w = {args.input<float>(1), transposed_ ? width_ : classes_};
    products[0].Run(args,
                    {{x}, {w, transposed_}, logits, biased_ ? args.input<float>(3) : nullptr});
    ForRanges(args, rows, GrainOf(classes_), [&](int64_t row, int64_t count, void*) {
      for (int64_t i = row; i < row + count; ++i) FinishRow(args, first + i, logits + i * classes_);
    });

    const Matrix<const float> slopes = {logits, classes_};
    if (gives[kOfInput]) {
      products[1].Run(args, {{.matrix = slopes, .skips_zeros = true},
                             {w, !transposed_},
                             args.output<float>(kOfInput) + first * width_});
    }
    if (gives[kOfWeights]) {
      products[2].Run(
          args, {.a = {.matrix = transposed_ ? slopes : x, .transposed = true, .skips_zeros = true},
                 .b = {transposed_ ? x : slopes},
                 .c = args.output<float>(kOfWeights),
                 .adds = first > 0});
    }
    if (!gives[kOfBias]) return;
    constexpr int64_t kColumns = 256;
    ForRanges(args, classes_, kColumns, [&](int64_t column, int64_t count, void*) {
      float* const total = args.output<float>(kOfBias) + column;
      float* const sums = first > 0 ? static_cast<float*>(args.scratch) + column : total;
      Vectors().sum_rows(logits + column, rows, classes_, sums, count);
      if (first > 0) Vectors().add_bias(sums, count, total, 1, count);
    });
  }

  // Turns a row's logits into its slopes.
  void FinishRow(const KernelArgs& args, int64_t row, float* logits) const {
    // Short enough that a float32 sum loses next to nothing.
    constexpr int64_t kRun = 1024;
    const int64_t label = LabelAt(args, row);
    const int64_t best = args.output<int64_t>(kClasses)[row] = PlaceOfMaximum(logits, classes_);
    const float peak = logits[best];
    const float own = logits[label] - peak;
    double sum = 0;
    for (int64_t i = 0; i < classes_; i += kRun) {
      sum += Vectors().exponentials(logits + i, -peak, logits + i, std::min(kRun, classes_ - i));
    }
    args.output<float>(kLosses)[row] = static_cast<float>(std::log(sum) - own);
    if (!has_gradient_) return;
    const float gradient = scaled_ ? args.input<float>(biased_ ? 4 : 3)[row] : 1;
    const auto of_label = static_cast<float>(gradient * (logits[label] / sum - 1));
    Vectors().shift_and_scale(logits, 0, static_cast<float>(gradient / sum), logits, classes_);
    logits[label] = of_label;
  }

  int64_t rows_, width_, classes_, block_;
  bool transposed_, biased_, scaled_, has_gradient_;
  DType labels_;
  // The logits and the two gradients: of a full block, and of the last.
  std::vector<Gemm<float>> products_;
  size_t logits_at_ = 0;
};

Kernel MakeLinearCrossEntropy(const OpContext& context) {
  LinearCrossEntropyKernel kernel(context);
  for (const int k : {kOfInput, kOfWeights, kOfBias})
    kernel.gives[k] = context.output(k).bytes() > 0;
  return {kernel, kernel.scratch_bytes, kernel.piece_scratch_bytes};
}

const KernelFamily kLinearCrossEntropyKernels(CpuKernels(),
                                              {{"LinearCrossEntropy", MakeLinearCrossEntropy}});

}  // namespace
}  // namespace gr::cpu
