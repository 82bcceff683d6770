#include "graphrun/runtime/cpu/kernels/onednn.h"

#include <dlfcn.h>

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "graphrun/base/messages.h"

namespace gr::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_TBB
#warning "With this oneDNN, results can depend on the number of threads. Use its OpenMP build."
#endif

// The OpenMP that oneDNN is bound to, if any. Our compiler's own may be another one.
struct OpenMp {
  int (*threads)() = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  void (*set_threads)(int) = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT,
                                                                   "omp_set_num_threads"));
};

// Looked up when oneDNN's own symbols are, as a host may load another OpenMP later.
const OpenMp kOpenMp;

// The setting belongs to the calling thread, which may be the host's.
class OneThread {
 public:
  OneThread() : saved_(Exchange(1)) {}
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { Exchange(saved_); }

 private:
  static int Exchange(int threads) {
    if (kOpenMp.threads == nullptr) return 1;
    const int before = kOpenMp.threads();
    kOpenMp.set_threads(threads);
    return before;
  }

  int saved_;
};

// Never destroyed, because a session in static storage may outlive it.
const dnnl::engine& Engine() {
  static const auto* engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

Desc FloatDesc(const Dims& dims, Tag tag) { return {dims, dnnl::memory::data_type::f32, tag}; }

dnnl::memory Wrap(const Desc& desc, const void* data) {
  return {desc, Engine(), const_cast<void*>(data)};
}

// Through the C interface, as the C++ one would allocate a map and a list for each call.
template <size_t kCount>
void Execute(const dnnl::primitive& primitive, const std::pair<int, dnnl::memory> (&args)[kCount]) {
  dnnl_exec_arg_t list[kCount];
  for (size_t i = 0; i < kCount; ++i) list[i] = {args[i].first, args[i].second.get()};
  dnnl::stream stream(Engine());
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive.get(), stream.get(), kCount, list),
                          "oneDNN could not run a convolution");
  stream.wait();
}

// oneDNN 2 describes the operation in a separate object, which oneDNN 3 has dropped.
template <typename Primitive, typename... Operation>
typename Primitive::primitive_desc Describe(const dnnl::convolution_forward::primitive_desc* hint,
                                            const Operation&... operation) {
  constexpr bool kForward = std::is_same_v<Primitive, dnnl::convolution_forward>;
  dnnl::primitive_attr attr;
  attr.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attr.set_fpmath_mode(dnnl::fpmath_mode::strict);  // The host may have set another default.
#if DNNL_VERSION_MAJOR >= 3
  if constexpr (kForward) {
    return {Engine(), operation..., attr};
  } else {
    return {Engine(), operation..., *hint, attr};
  }
#else
  const typename Primitive::desc desc(operation...);
  if constexpr (kForward) {
    return {desc, attr, Engine()};
  } else {
    return {desc, attr, Engine(), *hint};
  }
#endif
}

// oneDNN 2.6 gets the gradient of a strided 1x1 kernel wrong if the input has few channels. So it
// is handed only the pixels that the kernel meets, as an image without strides.
bool NeedsPicking(const WindowGeometry& g, ConvResult result) {
  return result == ConvResult::kKernel && g.height.taps == 1 && g.width.taps == 1 &&
         (g.height.stride > 1 || g.width.stride > 1);
}

WindowGeometry AfterPicking(WindowGeometry g) {
  for (WindowAxis* axis : {&g.height, &g.width}) *axis = {axis->out, axis->out, 1, 1, 1, 0, 0};
  return g;
}

// oneDNN 3 takes scratch space by the square of a stride, even of one that leads out of the image.
int64_t ShortestStride(const WindowAxis& axis) {
  return std::clamp<int64_t>(axis.pad_before + axis.in + axis.pad_after, 1, axis.stride);
}

void PickPixels(const WindowGeometry& g, const float* images, float* picked) {
  for (int64_t n = 0; n < g.batch; ++n) {
    for (int64_t row = 0; row < g.height.out; ++row) {
      for (int64_t column = 0; column < g.width.out; ++column, picked += g.in_channels) {
        const int64_t i = row * g.height.stride - g.height.pad_before;
        const int64_t j = column * g.width.stride - g.width.pad_before;
        if (i < 0 || i >= g.height.in || j < 0 || j >= g.width.in) {
          std::fill_n(picked, g.in_channels, 0.0F);
        } else {
          const int64_t pixel = (n * g.height.in + i) * g.width.in + j;
          std::copy_n(images + pixel * g.in_channels, g.in_channels, picked);
        }
      }
    }
  }
}

}  // namespace

void Sgemm(const MatMulGeometry& shape, Matrix<const float> a, Matrix<const float> b,
           Matrix<float> c) {
  const OneThread one_thread;
  const dnnl_status_t status =
      dnnl_sgemm(shape.transpose_a ? 'T' : 'N', shape.transpose_b ? 'T' : 'N', shape.m, shape.n,
                 shape.k, 1, a.data, a.stride, b.data, b.stride, 0, c.data, c.stride);
  if (status != dnnl_success) {
    Fail<RunError>("oneDNN's matrix product failed with status {}", static_cast<int>(status));
  }
}

struct DnnlConv::Primitives {
  ConvResult result;
  Desc input, output, plain, packed, scratch;
  dnnl::primitive convolve, repack;
  // Of the whole input, if pixels are picked from it. They come first in the scratch.
  std::optional<WindowGeometry> whole;
  size_t picked_bytes = 0;
};

DnnlConv::DnnlConv(const WindowGeometry& geometry, ConvResult result, int64_t groups) {
  const OneThread one_thread;
  const bool picks = NeedsPicking(geometry, result);
  const WindowGeometry g = picks ? AfterPicking(geometry) : geometry;
  Dims kernel_dims = {g.out_channels / groups, g.in_channels / groups, g.height.taps, g.width.taps};
  if (groups > 1) kernel_dims.insert(kernel_dims.begin(), groups);
  Primitives p = {
      .result = result,
      .input = FloatDesc({g.batch, g.in_channels, g.height.in, g.width.in}, Tag::nhwc),
      .output = FloatDesc({g.batch, g.out_channels, g.height.out, g.width.out}, Tag::nhwc),
      .plain = FloatDesc(kernel_dims, groups > 1 ? Tag::hwigo : Tag::hwio),
  };
  if (picks) {
    constexpr size_t kAlignment = 256;
    p.whole = geometry;
    p.picked_bytes = (p.input.get_size() + kAlignment - 1) / kAlignment * kAlignment;
  }
  const Desc any = FloatDesc(kernel_dims, Tag::any);
  const Dims strides = {ShortestStride(g.height), ShortestStride(g.width)};
  const Dims gaps = {g.height.dilation - 1, g.width.dilation - 1};
  const Dims before = {g.height.pad_before, g.width.pad_before};
  const Dims after = {g.height.pad_after, g.width.pad_after};
  const auto direct = dnnl::algorithm::convolution_direct;

  const auto forward =
      Describe<dnnl::convolution_forward>(nullptr, dnnl::prop_kind::forward_training, direct,
                                          p.input, any, p.output, strides, gaps, before, after);
  const auto adopt = [&](const dnnl::primitive_desc& chosen, const Desc& packed) {
    p.convolve = dnnl::primitive(chosen);
    p.scratch = chosen.scratchpad_desc();
    p.packed = packed;
  };
  if (result == ConvResult::kOutput) {
    adopt(forward, forward.weights_desc());
  } else if (result == ConvResult::kInput) {
    const auto chosen = Describe<dnnl::convolution_backward_data>(
        &forward, direct, p.input, any, p.output, strides, gaps, before, after);
    adopt(chosen, chosen.weights_desc());
  } else {
    const auto chosen = Describe<dnnl::convolution_backward_weights>(
        &forward, direct, p.input, any, p.output, strides, gaps, before, after);
    adopt(chosen, chosen.diff_weights_desc());
  }
  const bool unpacks = result == ConvResult::kKernel;
  p.repack = dnnl::reorder(dnnl::reorder::primitive_desc(Engine(), unpacks ? p.packed : p.plain,
                                                         Engine(), unpacks ? p.plain : p.packed));
  primitives_ = std::make_shared<const Primitives>(std::move(p));
}

size_t DnnlConv::packed_bytes() const { return primitives_->packed.get_size(); }
size_t DnnlConv::scratch_bytes() const {
  return primitives_->picked_bytes + primitives_->scratch.get_size();
}

void DnnlConv::Repack(const float* from, float* to) const {
  const OneThread one_thread;
  const Primitives& p = *primitives_;
  const bool unpacks = p.result == ConvResult::kKernel;
  Execute(p.repack, {{DNNL_ARG_FROM, Wrap(unpacks ? p.packed : p.plain, from)},
                     {DNNL_ARG_TO, Wrap(unpacks ? p.plain : p.packed, to)}});
}

void DnnlConv::Run(const float* input, const float* packed, const float* output,
                   void* scratch) const {
  const OneThread one_thread;
  const Primitives& p = *primitives_;
  if (p.whole) {
    PickPixels(*p.whole, input, static_cast<float*>(scratch));
    input = static_cast<const float*>(scratch);
    scratch = static_cast<char*>(scratch) + p.picked_bytes;
  }
  const int input_arg = p.result == ConvResult::kInput ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC;
  const int kernel_arg = p.result == ConvResult::kKernel ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS;
  const int output_arg = p.result == ConvResult::kOutput ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST;
  Execute(p.convolve, {{input_arg, Wrap(p.input, input)},
                       {kernel_arg, Wrap(p.packed, packed)},
                       {output_arg, Wrap(p.output, output)},
                       {DNNL_ARG_SCRATCHPAD, Wrap(p.scratch, scratch)}});
}

}  // namespace gr::cpu
