#include "tests/runtime/cuda/kernels/run_node.h"

#include <cstring>
#include <stdexcept>

#include "graphrun/runtime/cuda/gpu_support.h"
#include "tests/runtime/cuda/kernels/machine.h"

namespace gr::testing {
namespace {

// As a float of either size, NaN.
constexpr char kGarbage = '\xff';

// A buffer on the machine, with `margin` bytes of garbage on both sides.
class Buffer {
 public:
  // It holds garbage too if `contents` is null.
  Buffer(const void* contents, size_t bytes, size_t margin, size_t alignment)
      : bytes_(bytes), margin_(margin) {
    // A plan gives empty tensors no memory.
    if (bytes == 0) return;
    std::string all(bytes + 2 * margin, kGarbage);
    if (contents != nullptr) std::memcpy(&all[margin], contents, bytes);
    memory_ = machine::Allocate(all.size(), alignment);
    machine::Copy(memory_.get(), all.data(), all.size());
  }

  void* address() const { return memory_ ? memory_.get() + margin_ : nullptr; }

  void Read(void* to) const {
    if (!memory_) return;
    std::string all(bytes_ + 2 * margin_, 0);
    machine::Copy(all.data(), memory_.get(), all.size());
    if (to != nullptr) std::memcpy(to, &all[margin_], bytes_);
    if (all.erase(margin_, bytes_).find_first_not_of(kGarbage) != std::string::npos) {
      throw std::logic_error("the kernel wrote outside its buffers");
    }
  }

 private:
  size_t bytes_;
  size_t margin_;
  std::shared_ptr<char> memory_;
};

std::vector<void*> Addresses(const std::vector<Buffer>& buffers, size_t count) {
  std::vector<void*> addresses(count);
  for (size_t i = 0; i < buffers.size(); ++i) addresses[i] = buffers[i].address();
  return addresses;
}

// The input whose memory output 0 may take, or -1.
int OverwrittenInput(const OpContext& context) {
  const OpDef& op = *context.node().op;
  for (int i = 0; op.in_place && i < std::min(context.input_count(), op.shape_only_from); ++i) {
    if (context.input(i) == context.output()) return i;
  }
  return -1;
}

}  // namespace

std::vector<Tensor> RunNode(const Kernel& kernel, const OpContext& context,
                            std::vector<Tensor>& inputs, cuda::Status& status,
                            const RunOptions& options) {
  constexpr size_t kAligned = 256;
  const size_t margin = options.awkward ? kAligned : 0;
  const auto place = [&](const TensorType& type, const void* contents) {
    if (!options.awkward) return Buffer(contents, type.bytes(), 0, 16);
    return Buffer(contents, type.bytes(),
                  margin + std::max(SizeOf(type.dtype), GpuInputAlignment(context)), kAligned);
  };
  std::vector<Buffer> given;
  for (int i = 0; i < std::min(context.input_count(), context.node().op->shape_only_from); ++i) {
    given.push_back(place(context.input(i), inputs[i].raw()));
  }
  std::vector<Buffer> results;
  for (const int written : WrittenInputs(context)) results.push_back(given[written]);
  const int overwritten = options.awkward ? OverwrittenInput(context) : -1;
  if (overwritten >= 0) results.push_back(given[overwritten]);
  for (auto i = static_cast<int>(results.size()); i < context.output_count(); ++i) {
    results.push_back(place(context.output(i), nullptr));
  }
  const Buffer shown_status(&status, sizeof status, margin, kAligned);
  const Buffer scratch(nullptr, kernel.scratch_bytes, margin, kAligned);

  machine::Run(options.awkward, [&](CUstream_st* stream) {
    cuda::LaunchContext launch = {stream, static_cast<cuda::Status*>(shown_status.address()),
                                  options.instruction};
    kernel.run({Addresses(given, inputs.size()).data(), Addresses(results, results.size()).data(),
                scratch.address(), nullptr, &launch});
  });

  shown_status.Read(&status);
  scratch.Read(nullptr);
  for (int i = 0; i < std::ssize(given); ++i) {
    if (i != overwritten) given[i].Read(inputs[i].raw());
  }
  std::vector<Tensor> outputs(context.node().types.begin(), context.node().types.end());
  for (size_t i = 0; i < outputs.size(); ++i) results[i].Read(outputs[i].raw());
  return outputs;
}

}  // namespace gr::testing
