// Large batches go to cuBLAS. Otherwise a block takes each tile of each product in float32, and a
// thread each element in float64.
#include "graphrun/runtime/cuda/kernels/library_product.h"
#include "graphrun/runtime/cuda/kernels/tiled_product.h"

namespace gr::cuda {
namespace {

// From a product's number to where its operands start.
struct Starts {
  explicit Starts(const BatchMatMulGeometry& g) {
    for (int axis = 0; axis < g.rank; ++axis) {
      a.AddAxis(g.sizes[axis], g.a_strides[axis]);
      b.AddAxis(g.sizes[axis], g.b_strides[axis]);
    }
  }

  IndexMap a, b;
};

template <typename A, typename B>
struct BatchBody {
  using T = Tile64x64;
  static constexpr int kThreads = T::kThreads;
  static constexpr int kBlocks = T::kBlocks;

  GR_DEVICE void operator()() const {
    const auto [strip, tile_column] = tile_columns.Divide(BlockX());
    const auto [product, tile_row] = tile_rows.Divide(strip);
    // Rows of whole vectors leave every matrix as well aligned as the first.
    A left = a;
    B right = b;
    left.data += starts.a(product);
    right.data += starts.b(product);
    const int first_row = tile_row * T::kM;
    MultiplyTile<T>(left, right, first_row, tile_column * T::kN, 0, CeilDiv(k, T::kK));

    const int column = tile_column * T::kN + ThreadId() % (T::kN / 4) * 4;
    const int rows = column < n ? std::min(+T::kM, m - first_row) : 0;
    GR_NO_UNROLL
    for (int row = ThreadId() / (T::kN / 4); row < rows; row += kThreads / (T::kN / 4)) {
      StoreUpTo4(y + (product * m + first_row + row) * n + column, n - column,
                 TileSums<T>(row, column % T::kN));
    }
  }

  A a;
  B b;
  Starts starts;
  int m, n, k;
  Divider tile_rows, tile_columns;
  float* y;
};

template <bool kTransposeA, bool kTransposeB>
Kernel MakeTiled(const BatchMatMulGeometry& g) {
  using A = Matrix<!kTransposeA>;
  using B = Matrix<kTransposeB>;
  using Body = BatchBody<A, B>;
  using T = typename Body::T;
  const auto m = static_cast<int>(g.each.m);
  const auto n = static_cast<int>(g.each.n);
  const auto k = static_cast<int>(g.each.k);
  const int rows = CeilDiv(m, T::kM);
  const int columns = CeilDiv(n, T::kN);
  const Body body = {A(kTransposeA ? k : m, kTransposeA ? m : k),
                     B(kTransposeB ? n : k, kTransposeB ? k : n),
                     Starts(g),
                     m,
                     n,
                     k,
                     Divider(rows),
                     Divider(columns)};
  const Grid grid = {.x = g.count * rows * columns, .shared_bytes = SharedBytesOf<T, A, B>()};
  return {[=](const KernelArgs& args) {
    Body bound = body;
    bound.a.Bind(args.input<float>(0));
    bound.b.Bind(args.input<float>(1));
    bound.y = args.output<float>();
    Launch(args, grid, bound);
  }};
}

struct MultiplyDoubles {
  GR_DEVICE void operator()(int i) const {
    const auto [line, column] = n.Divide(i);
    const auto [product, row] = m.Divide(line);
    const double* left = a + starts.a(product) + (transpose_a ? row : row * k);
    const double* right = b + starts.b(product) + (transpose_b ? column * k : column);
    const int left_step = transpose_a ? m.divisor() : 1;
    const int right_step = transpose_b ? 1 : n.divisor();
    double sum = 0;
    for (int term = 0; term < k; ++term) sum += left[term * left_step] * right[term * right_step];
    y[i] = sum;
  }

  Starts starts;
  bool transpose_a, transpose_b;
  Divider m, n;
  int k;
  const double *a, *b;
  double* y;
};

// cuBLAS knows one stride for each operand, so none may be broadcast along only some axes.
std::optional<ProductBatch> EvenBatchOf(const BatchMatMulGeometry& g) {
  int64_t as = 1;
  int64_t bs = 1;
  for (int axis = 0; axis < g.rank; ++axis) {
    if (g.a_strides[axis] != 0) as *= g.sizes[axis];
    if (g.b_strides[axis] != 0) bs *= g.sizes[axis];
  }
  if ((as != 1 && as != g.count) || (bs != 1 && bs != g.count)) return std::nullopt;
  return ProductBatch{g.each, g.count, as < g.count, bs < g.count};
}

Kernel MakeLibraryBatch(const OpContext& context, const BatchMatMulGeometry& g, Device& device) {
  const auto [m, k, n, transpose_a, transpose_b] = g.each;
  const DType dtype = context.output().dtype;
  const bool is_faster = std::min({m, n, k}) >= 32 &&
                         g.count * ProductSize{m, n, k}.flops() > (dtype == kFloat64 ? 1e7 : 2e8);
  const std::optional<ProductBatch> batch = EvenBatchOf(g);
  if (!batch || !UsesLibrary(device.options, is_faster)) return {};
  const Kernel blas =
      MakeLibraryProduct(*batch, dtype, PrecisionOf(context, device.options), {}, false, device);
  return blas.run ? WithOptionalBias(context, blas) : blas;
}

Kernel MakeBatchMatMul(const OpContext& context, Device& device) {
  const BatchMatMulGeometry g = BatchMatMulGeometryOf(context);
  const MatMulGeometry each = g.each;
  if (each.k == 0) return MakeZeros(context.output().bytes());
  if (Kernel blas = MakeLibraryBatch(context, g, device); blas.run) return blas;
  if (context.output().dtype == kFloat64) {
    return {[=](const KernelArgs& args) {
      ForEach(args, g.count * each.m * each.n,
              MultiplyDoubles{Starts(g), each.transpose_a, each.transpose_b, Divider(each.m),
                              Divider(each.n), static_cast<int>(each.k), args.input<double>(0),
                              args.input<double>(1), args.output<double>()});
    }};
  }
  if (each.transpose_a)
    return each.transpose_b ? MakeTiled<true, true>(g) : MakeTiled<true, false>(g);
  return each.transpose_b ? MakeTiled<false, true>(g) : MakeTiled<false, false>(g);
}

}  // namespace

Factories BatchMatMulFactories() { return {{"BatchMatMul", MakeBatchMatMul}}; }

}  // namespace gr::cuda
