#include <cstring>
#include <new>

#include "tests/cuda_kernels/machine.h"

namespace gr::testing::machine {

std::string WhyAbsent() { return ""; }

std::shared_ptr<char> Allocate(size_t bytes) {
  static constexpr std::align_val_t kAlignment{256};
  return {static_cast<char*>(operator new(bytes, kAlignment)),
          [](char* memory) { operator delete(memory, kAlignment); }};
}

void Copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

void Run(bool /*captured*/, const std::function<void(CUstream_st*)>& launch) { launch(nullptr); }

}  // namespace gr::testing::machine
