#include "tests/cuda_kernels/run_node.h"

#include <cstring>
#include <stdexcept>

#include "tests/cuda_kernels/machine.h"

namespace gr::testing {
namespace {

constexpr size_t kGuard = 256;
// As a float of either size, NaN.
constexpr char kGarbage = '\xff';

// All buffers of one run, with garbage around each.
class Memory {
 public:
  // Returns the buffer's offset.
  size_t Add(size_t bytes, size_t skew) {
    const size_t offset = (size_ + kGuard - 1) / kGuard * kGuard + skew;
    gaps_.emplace_back(size_ - kGuard, offset);
    size_ = offset + bytes + kGuard;
    return offset;
  }

  void Allocate() {
    gaps_.emplace_back(size_ - kGuard, size_);
    host_.assign(size_, kGarbage);
    device_ = machine::Allocate(size_);
  }

  void Write(size_t offset, const void* from, size_t bytes) {
    if (bytes > 0) std::memcpy(&host_[offset], from, bytes);
  }
  void Read(size_t offset, void* to, size_t bytes) const {
    if (bytes > 0) std::memcpy(to, &host_[offset], bytes);
  }
  void* address(size_t offset) const { return device_.get() + offset; }

  void Upload() { machine::Copy(device_.get(), host_.data(), size_); }
  void Download() {
    machine::Copy(host_.data(), device_.get(), size_);
    for (const auto& [begin, end] : gaps_) {
      if (host_.find_first_not_of(kGarbage, begin) < end) {
        throw std::logic_error("the kernel wrote outside its buffers");
      }
    }
  }

 private:
  size_t size_ = kGuard;
  std::vector<std::pair<size_t, size_t>> gaps_;
  std::string host_;
  std::shared_ptr<char> device_;
};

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
  Memory memory;
  const auto add = [&](const TensorType& type) {
    return memory.Add(type.bytes(), options.awkward ? SizeOf(type.dtype) : 0);
  };
  const int given = std::min(context.input_count(), context.node().op->shape_only_from);
  std::vector<size_t> input_offsets(given);
  for (int i = 0; i < given; ++i) input_offsets[i] = add(context.input(i));
  std::vector<size_t> output_offsets;
  for (const int written : WrittenInputs(context)) output_offsets.push_back(input_offsets[written]);
  const int overwritten = options.awkward ? OverwrittenInput(context) : -1;
  if (overwritten >= 0) output_offsets.push_back(input_offsets[overwritten]);
  for (auto i = static_cast<int>(output_offsets.size()); i < context.output_count(); ++i) {
    output_offsets.push_back(add(context.output(i)));
  }
  const size_t status_offset = memory.Add(sizeof status, 0);
  const size_t scratch_offset = memory.Add(kernel.scratch_bytes, 0);

  memory.Allocate();
  for (int i = 0; i < given; ++i)
    memory.Write(input_offsets[i], inputs[i].raw(), inputs[i].bytes());
  memory.Write(status_offset, &status, sizeof status);
  memory.Upload();
  std::vector<void*> input_addresses(context.input_count());
  std::vector<void*> output_addresses(context.output_count());
  // A plan gives empty tensors no memory.
  for (int i = 0; i < given; ++i) {
    if (inputs[i].bytes() > 0) input_addresses[i] = memory.address(input_offsets[i]);
  }
  for (int i = 0; i < context.output_count(); ++i) {
    if (context.output(i).bytes() > 0) output_addresses[i] = memory.address(output_offsets[i]);
  }
  machine::Run(options.awkward, [&](CUstream_st* stream) {
    cuda::LaunchContext launch = {stream, static_cast<cuda::Status*>(memory.address(status_offset)),
                                  options.instruction};
    void* scratch = kernel.scratch_bytes > 0 ? memory.address(scratch_offset) : nullptr;
    kernel.run({input_addresses.data(), output_addresses.data(), scratch, nullptr, &launch});
  });

  memory.Download();
  memory.Read(status_offset, &status, sizeof status);
  for (int i = 0; i < given; ++i) {
    if (i != overwritten) memory.Read(input_offsets[i], inputs[i].raw(), inputs[i].bytes());
  }
  std::vector<Tensor> outputs;
  for (int i = 0; i < context.output_count(); ++i) {
    Tensor& output = outputs.emplace_back(context.output(i));
    memory.Read(output_offsets[i], output.raw(), output.bytes());
  }
  return outputs;
}

}  // namespace gr::testing
