#include "graphrun/bindings/python/core/arrays.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstring>

#include "graphrun/base/messages.h"

namespace gr::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::pair<DType, Code> kCodes[] = {{kFloat32, Code::Float}, {kFloat64, Code::Float},
                                             {kFloat16, Code::Float}, {kBFloat16, Code::Bfloat},
                                             {kInt64, Code::Int},     {kInt32, Code::Int},
                                             {kInt16, Code::Int},     {kInt8, Code::Int},
                                             {kUInt8, Code::UInt},    {kBool, Code::Bool}};

nb::dlpack::dtype InDlpack(const std::pair<DType, Code>& type) {
  return {static_cast<uint8_t>(type.second), static_cast<uint8_t>(8 * SizeOf(type.first)), 1};
}

bool IsGpu(int device) {
  return device == nb::device::cuda::value || device == nb::device::cuda_managed::value;
}

TensorType TypeOfArray(const nb::ndarray<nb::ro>& array, bool takes_gpu) {
  const int device = array.device_type();
  if (device != nb::device::cpu::value && device != nb::device::cuda_host::value &&
      !(takes_gpu && IsGpu(device))) {
    Fail(
        "it lies on a device that the session does not use; move it to the host first, as with "
        ".cpu()");
  }
  const auto* type = std::ranges::find(kCodes, array.dtype(), InDlpack);
  if (type == std::end(kCodes)) {
    Fail(
        "its elements must be floats, bools, signed integers or uint8; convert it, as with "
        ".astype()");
  }
  if (array.ndim() > kMaxRank) Fail("it has {} axes, but {} is the most", array.ndim(), kMaxRank);
  return {type->first, Shape(std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()))};
}

// How many of the last axes lie densely.
size_t DenseAxes(const nb::ndarray<nb::ro>& array) {
  size_t axes = 0;
  for (int64_t step = 1; axes < array.ndim(); ++axes) {
    const size_t axis = array.ndim() - 1 - axes;
    if (array.shape(axis) != 1 && array.stride(axis) != step) break;
    step *= static_cast<int64_t>(array.shape(axis));
  }
  return axes;
}

Tensor Packed(const nb::ndarray<nb::ro>& array, const TensorType& type) {
  Tensor packed(type);
  const int outer = static_cast<int>(array.ndim() - DenseAxes(array));
  const auto width = static_cast<int64_t>(SizeOf(type.dtype));
  const int64_t bytes = type.shape.elements(outer, type.shape.rank()) * width;
  for (int64_t run = 0, runs = type.shape.elements(0, outer); run < runs; ++run) {
    int64_t offset = 0;
    for (int64_t axis = outer - 1, rest = run; axis >= 0; rest /= type.shape[axis--]) {
      offset += rest % type.shape[axis] * array.stride(axis);
    }
    std::memcpy(static_cast<char*>(packed.raw()) + run * bytes,
                static_cast<const char*>(array.data()) + offset * width, bytes);
  }
  return packed;
}

// Has the owner of an array on a GPU make the default stream, which the session follows, wait for
// it.
nb::object InOrderOfDefaultStream(nb::handle object) {
  constexpr int kDefaultStream = 1;
  if (!nb::hasattr(object, "__dlpack_device__") ||
      !IsGpu(nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0]))))
    return nb::borrow(object);
  const nb::object plain =
      nb::hasattr(object, "detach") ? object.attr("detach")() : nb::borrow(object);
  try {
    return plain.attr("__dlpack__")(nb::arg("stream") = kDefaultStream);
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    Fail("{}; its GPU must be the current one, as after torch.cuda.set_device()",
         nb::str(error.value()).c_str());
  }
}

// An array that the protocols cannot pass, such as a field of records, a copy can.
nb::ndarray<nb::ro> ArrayFrom(nb::handle object) {
  nb::ndarray<nb::ro> array;
  if (nb::try_cast(object, array, /*convert=*/false) && array.is_valid()) return array;
  try {
    nb::object copy = nb::module_::import_("numpy").attr("array")(object);
    copy = copy.attr("astype")(copy.attr("dtype").attr("newbyteorder")("="));
    if (nb::try_cast(copy, array, /*convert=*/false)) return array;
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    Fail("it is no array: {}", nb::str(error.value()).c_str());
  }
  Fail("it is a {} that holds no array of numbers", nb::type_name(object.type()).c_str());
}

}  // namespace

Tensor Borrowed::View(nb::handle object) {
  const nb::ndarray<nb::ro>& array = arrays_.emplace_back(
      ArrayFrom(takes_gpu_ ? InOrderOfDefaultStream(object) : nb::borrow(object)));
  const TensorType type = TypeOfArray(array, takes_gpu_);
  if (array.size() == 0) return Tensor(type);
  const bool is_aligned = reinterpret_cast<uintptr_t>(array.data()) % SizeOf(type.dtype) == 0;
  if (is_aligned && DenseAxes(array) == array.ndim()) return Tensor::View(type, array.data());
  if (IsGpu(array.device_type()))
    Fail("it lies on a GPU, but not densely; call .contiguous() on it");
  return Packed(array, type);
}

Feeds Borrowed::FeedsOf(nb::handle batch) {
  Feeds feeds;
  const auto add = [&](const std::string& name, nb::handle array) {
    try {
      feeds.emplace_back(name, View(array));
    } catch (const InputError&) {
      RethrowAt(name.empty() ? fmt::format("array {} of the batch", feeds.size())
                             : fmt::format("the array '{}'", name),
                std::current_exception());
    }
  };
  if (nb::isinstance<nb::tuple>(batch) || nb::isinstance<nb::list>(batch)) {
    for (const nb::handle array : batch) add("", array);
  } else if (nb::isinstance<nb::dict>(batch) ||
             (nb::hasattr(batch, "keys") && !nb::hasattr(batch, "__array__"))) {
    for (const nb::handle name : batch) {
      if (!nb::isinstance<nb::str>(name))
        Fail("the key {} is no input's name", nb::repr(name).c_str());
      add(nb::cast<std::string>(name), batch[name]);
    }
  } else if (!batch.is_none()) {
    add("", batch);
  }
  return feeds;
}

nb::object ToNumPy(Tensor tensor) {
  if (tensor.dtype() == kBFloat16) tensor = tensor.ConvertedTo(kFloat32);
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype type =
      InDlpack(*std::ranges::find(kCodes, tensor.dtype(), &std::pair<DType, Code>::first));
  // NumPy wants an address even for no elements.
  static int64_t nothing = 0;
  void* const data = tensor.bytes() > 0 ? tensor.raw() : &nothing;
  const nb::capsule owner(new Tensor(std::move(tensor)),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, type).cast();
}

nb::dict ToNumPy(const TensorMap& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::cast(name)] = ToNumPy(tensor);
  return arrays;
}

}  // namespace gr::python
