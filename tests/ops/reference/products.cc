// Matrix products, convolutions and pools.
#include <algorithm>
#include <cmath>

#include "tests/ops/reference/array.h"

namespace gr::testing::reference {
namespace {

// With 8 significant bits, if the node asks for that.
Array AsOperand(const Attrs& attrs, Array x) {
  if (x.dtype != kFloat32 || !attrs.GetBool("bfloat16")) return x;
  for (Number& value : x.values) {
    int exponent = 0;
    const Number fraction = std::frexp(value, &exponent);
    value = std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
  }
  return x;
}

Array MatMul(const Attrs& attrs, const Array& a, const Array& b) {
  const bool flip_a = attrs.GetBool("transpose_a");
  const bool flip_b = attrs.GetBool("transpose_b");
  const int64_t k = b.shape[flip_b ? 1 : 0];
  const int64_t n = b.shape[flip_b ? 0 : 1];
  Shape shape = flip_a ? Shape{a.shape[1], 0} : a.shape;
  shape.back() = n;
  const int64_t m = shape.elements(0, shape.rank() - 1);
  Array y(a.dtype, shape);
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      Number sum = 0;
      for (int64_t p = 0; p < k; ++p) {
        sum += a.values[flip_a ? p * m + i : i * k + p] * b.values[flip_b ? j * k + p : p * n + j];
      }
      y.values[i * n + j] = sum;
    }
  }
  return y;
}

Array BatchMatMul(const Attrs& attrs, const Array& a, const Array& b) {
  const bool flip_a = attrs.GetBool("transpose_a");
  const bool flip_b = attrs.GetBool("transpose_b");
  const auto size = [](const Array& x, int back) {
    return back <= x.shape.rank() ? x.shape[x.shape.rank() - back] : 1;
  };
  Shape shape = {size(a, flip_a ? 1 : 2), size(b, flip_b ? 2 : 1)};
  for (int back = 3; back <= std::max(a.shape.rank(), b.shape.rank()); ++back) {
    shape.insert(shape.begin(), size(a, back) == 1 ? size(b, back) : size(a, back));
  }
  Array y(a.dtype, shape);
  const size_t last = shape.size() - 1;
  ForEachIndex(shape, [&](const Ints& at) {
    Ints left = at;
    Ints right = at;
    left[last - !flip_a] = at[last - 1];
    right[last - flip_b] = at[last];
    Number& sum = y[at];
    for (int64_t term = 0; term < size(a, flip_a ? 2 : 1); ++term) {
      left[last - flip_a] = right[last - !flip_b] = term;
      sum += a[left] * b[right];
    }
  });
  return y;
}

// One cell of one window that lies inside the image. The pixels are numbered over the whole batch.
struct Tap {
  int64_t in_pixel;
  int64_t out_pixel;
  int64_t cell;
};

struct Windows {
  // Its last size is the image's.
  Shape out;
  // By output pixel, then by cell.
  std::vector<Tap> taps;
};

// `prefix` comes before the names of the attributes.
Windows Slide(const Attrs& attrs, const std::string& prefix, const Shape& image, const Ints& window,
              const Ints& dilations) {
  const Ints& strides = attrs.GetInts(prefix + "strides");
  const std::string& padding = attrs.GetString(prefix + "padding");
  Windows windows{image};
  Ints pads = padding == "explicit" || padding == "ceil" ? attrs.GetInts(prefix + "pads") : Ints(4);
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t in = image[axis + 1];
    const int64_t stride = strides[axis];
    const int64_t extent = (window[axis] - 1) * dilations[axis] + 1;
    int64_t& out = windows.out[axis + 1];
    if (padding == "same" || padding == "same_lower") {
      out = (in + stride - 1) / stride;
      pads[axis] = std::max<int64_t>(0, (out - 1) * stride + extent - in);
      pads[axis] = padding == "same" ? pads[axis] / 2 : pads[axis] - pads[axis] / 2;
    } else if (padding == "ceil") {
      const auto room = static_cast<double>(in + pads[axis] + pads[axis + 2] - extent);
      out = static_cast<int64_t>(std::ceil(room / static_cast<double>(stride))) + 1;
      if ((out - 1) * stride >= in + pads[axis]) --out;
    } else {
      out = (in + pads[axis] + pads[axis + 2] - extent + stride) / stride;
    }
  }
  const Shape& out = windows.out;
  ForEachIndex({out[0], out[1], out[2], window[0], window[1]}, [&](const Ints& at) {
    const int64_t row = at[1] * strides[0] - pads[0] + at[3] * dilations[0];
    const int64_t column = at[2] * strides[1] - pads[1] + at[4] * dilations[1];
    if (row < 0 || row >= image[1] || column < 0 || column >= image[2]) return;
    windows.taps.push_back({(at[0] * image[1] + row) * image[2] + column,
                            (at[0] * out[1] + at[1]) * out[2] + at[2], at[3] * window[1] + at[4]});
  });
  return windows;
}

Windows ConvWindows(const Attrs& attrs, const Shape& image, const Shape& kernel) {
  Windows windows = Slide(attrs, "", image, {kernel[0], kernel[1]}, attrs.GetInts("dilations"));
  windows.out[3] = kernel[3];
  return windows;
}

Windows PoolWindows(const Attrs& attrs, const std::string& prefix, const Shape& image) {
  return Slide(attrs, prefix, image, attrs.GetInts(prefix + "window"), {1, 1});
}

// Visits the places in the image, the kernel and the result of each of a convolution's products.
template <typename Visit>
void ForEachProduct(const Attrs& attrs, const Shape& image, const Shape& kernel, Visit visit) {
  const int64_t ins = kernel[2];
  const int64_t outs = kernel[3];
  const int64_t group_outs = outs / (attrs.Find("groups") ? attrs.GetInt("groups") : 1);
  for (const Tap& tap : ConvWindows(attrs, image, kernel).taps) {
    for (int64_t in = 0; in < ins; ++in) {
      for (int64_t out = 0; out < outs; ++out) {
        visit(tap.in_pixel * image[3] + out / group_outs * ins + in,
              (tap.cell * ins + in) * outs + out, tap.out_pixel * outs + out);
      }
    }
  }
}

Array Conv(const Attrs& attrs, const Array& x, const Array& kernel) {
  Array y(x.dtype, ConvWindows(attrs, x.shape, kernel.shape).out);
  ForEachProduct(attrs, x.shape, kernel.shape, [&](int64_t i, int64_t k, int64_t o) {
    y.values[o] += x.values[i] * kernel.values[k];
  });
  return y;
}

Array ConvGradInput(const Attrs& attrs, const Array& gradient, const Array& kernel,
                    const Shape& image) {
  Array x(kernel.dtype, image);
  ForEachProduct(attrs, image, kernel.shape, [&](int64_t i, int64_t k, int64_t o) {
    x.values[i] += gradient.values[o] * kernel.values[k];
  });
  return x;
}

Array ConvGradKernel(const Attrs& attrs, const Array& gradient, const Array& x,
                     const Shape& shape) {
  Array kernel(x.dtype, shape);
  ForEachProduct(attrs, x.shape, shape, [&](int64_t i, int64_t k, int64_t o) {
    kernel.values[k] += gradient.values[o] * x.values[i];
  });
  return kernel;
}

// Visits the places in the image and the result, and the cell, for each channel of each tap.
template <typename Visit>
void ForEachCell(const Windows& windows, Visit visit) {
  const int64_t channels = windows.out[3];
  for (const Tap& tap : windows.taps) {
    for (int64_t c = 0; c < channels; ++c) {
      visit(tap.in_pixel * channels + c, tap.out_pixel * channels + c, tap.cell);
    }
  }
}

Arrays MaxPool(const Windows& windows, const Array& x) {
  Array y(x.dtype, windows.out);
  Array choice(kInt32, windows.out);
  std::vector<bool> started(y.values.size());
  ForEachCell(windows, [&](int64_t i, int64_t o, int64_t cell) {
    if (started[o] && !std::isnan(x.values[i]) && !(x.values[i] > y.values[o])) return;
    started[o] = true;
    y.values[o] = x.values[i];
    choice.values[o] = cell;
  });
  return {y, choice};
}

Array MaxPoolGrad(const Attrs& attrs, const std::string& prefix, const Array& gradient,
                  const Array& choice, const Shape& image) {
  Array x(gradient.dtype, image);
  ForEachCell(PoolWindows(attrs, prefix, image), [&](int64_t i, int64_t o, int64_t cell) {
    if (choice.values[o] == cell) x.values[i] += gradient.values[o];
  });
  return x;
}

// For each element of the result, the cells of its window that lie inside the image.
std::vector<Number> CellCounts(const Windows& windows) {
  std::vector<Number> counts(windows.out.elements());
  ForEachCell(windows, [&](int64_t, int64_t o, int64_t) { ++counts[o]; });
  return counts;
}

Arrays AveragePool(const Attrs& attrs, const Arrays& in) {
  const Windows windows = PoolWindows(attrs, "", in[0].shape);
  const std::vector<Number> counts = CellCounts(windows);
  Array y(in[0].dtype, windows.out);
  ForEachCell(windows,
              [&](int64_t i, int64_t o, int64_t) { y.values[o] += in[0].values[i] / counts[o]; });
  return {y};
}

Arrays AveragePoolGrad(const Attrs& attrs, const Arrays& in) {
  const Windows windows = PoolWindows(attrs, "", in[1].shape);
  const std::vector<Number> counts = CellCounts(windows);
  Array x(in[0].dtype, in[1].shape);
  ForEachCell(windows,
              [&](int64_t i, int64_t o, int64_t) { x.values[i] += in[0].values[o] / counts[o]; });
  return {x};
}

Arrays ConvPool(const Attrs& attrs, const Arrays& in) {
  Array sums = Conv(attrs, in[0], in[1]);
  if (in.size() > 2) sums = Elementwise("Add", {sums, in[2]});
  Arrays out = MaxPool(PoolWindows(attrs, "pool_", sums.shape), sums);
  out[0] = Elementwise(attrs.GetString("activation"), {out[0]});
  return out;
}

// The gradient of the convolution inside a ConvPool, from the first two of `in`.
Array Unpool(const Attrs& attrs, const Arrays& in, const Shape& image, const Shape& kernel) {
  return MaxPoolGrad(attrs, "pool_", in[0], in[1], ConvWindows(attrs, image, kernel).out);
}

}  // namespace

void AddProducts(Formulas& formulas) {
  formulas["MatMul"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{MatMul(attrs, AsOperand(attrs, in[0]), AsOperand(attrs, in[1]))};
  };
  formulas["FusedMatMul"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{
        Activate(attrs, MatMul(attrs, AsOperand(attrs, in[0]), AsOperand(attrs, in[1])), in[2])};
  };
  formulas["Conv"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{Conv(attrs, in[0], in[1])};
  };
  formulas["FusedConv"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{Activate(attrs, Conv(attrs, in[0], in[1]), in[2])};
  };
  formulas["ConvGradInput"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{ConvGradInput(attrs, in[0], in[1], in[2].shape)};
  };
  formulas["ConvGradKernel"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{ConvGradKernel(attrs, in[0], in[1], in[2].shape)};
  };
  formulas["BatchMatMul"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{BatchMatMul(attrs, AsOperand(attrs, in[0]), AsOperand(attrs, in[1]))};
  };
  formulas["MaxPool"] = [](const Attrs& attrs, const Arrays& in) {
    return MaxPool(PoolWindows(attrs, "", in[0].shape), in[0]);
  };
  formulas["MaxPoolGrad"] = [](const Attrs& attrs, const Arrays& in) {
    return Arrays{MaxPoolGrad(attrs, "", in[0], in[1], in[2].shape)};
  };
  formulas["MaxPoolGradGrad"] = [](const Attrs& attrs, const Arrays& in) {
    Array y(in[1].dtype, in[0].shape);
    ForEachCell(PoolWindows(attrs, "", in[1].shape), [&](int64_t i, int64_t o, int64_t cell) {
      if (in[0].values[o] == cell) y.values[o] = in[1].values[i];
    });
    return Arrays{y};
  };
  formulas["AveragePool"] = AveragePool;
  formulas["AveragePoolGrad"] = AveragePoolGrad;
  formulas["ConvPool"] = ConvPool;
  formulas["ConvPoolGradInput"] = [](const Attrs& attrs, const Arrays& in) {
    const Shape& image = in[3].shape;
    return Arrays{ConvGradInput(attrs, Unpool(attrs, in, image, in[2].shape), in[2], image)};
  };
  formulas["ReluConvPoolGradInput"] = [plain = formulas["ConvPoolGradInput"]](const Attrs& attrs,
                                                                              const Arrays& in) {
    return Arrays{Elementwise("ReluGrad", {plain(attrs, in)[0], in[3]})};
  };
  formulas["MatMulActivationGrad"] = [](const Attrs& attrs, const Arrays& in) {
    const std::string& activation = attrs.GetString("activation");
    Array x = MatMul(attrs, in[0], in[1]);
    for (size_t i = 0; i < x.values.size(); ++i) {
      const Number y = in[2].values[i];
      if (activation == "Relu" && !(y > 0)) x.values[i] = 0;
      if (activation == "Sigmoid") x.values[i] *= y - y * y;
      if (activation == "Tanh") x.values[i] *= 1 - y * y;
    }
    return Arrays{x};
  };
  formulas["ConvPoolGradKernel"] = [](const Attrs& attrs, const Arrays& in) {
    const Shape& kernel = in[3].shape;
    return Arrays{ConvGradKernel(attrs, Unpool(attrs, in, in[2].shape, kernel), in[2], kernel)};
  };
}

}  // namespace gr::testing::reference
