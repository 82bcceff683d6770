#include "graphrun/runtime/cuda/gpu.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/cuda/cuda_module.h"
#include "graphrun/runtime/cuda/queue_backend.h"

namespace gr {
namespace {

// From cuda.h, which this library is built without.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

constexpr int kOldestCuda = 13000;
constexpr int kOldestCapability = 8;

// The driver is asked directly, because the module and its libraries take long to load.
class Driver {
 public:
  explicit Driver(void* library) : library_(library) {}

  template <typename... Args>
  int Try(const char* name, Args... args) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) Fail("the NVIDIA driver is too old: it lacks {}", name);
    return reinterpret_cast<int (*)(Args...)>(function)(args...);
  }

  void Check(const char* name, int result) const {
    if (result == 0) return;
    const char* text = nullptr;
    Try("cuGetErrorString", result, &text);
    Fail("the NVIDIA driver failed in {}: {} (error {})", name, text ? text : "unknown", result);
  }

  template <typename... Args>
  void Call(const char* name, Args... args) const {
    Check(name, Try(name, args...));
  }

 private:
  void* library_;
};

struct Findings {
  GpuSurvey survey;
  // By id, for each GPU that is too old: the cause.
  std::map<int, std::string> refused;
  const CudaModule* module = nullptr;
};

const CudaModule* LoadModule() {
  Dl_info library = {};
  dladdr(reinterpret_cast<void*>(&FindGpus), &library);
  const std::string self = library.dli_fname;
  const std::string path = self.substr(0, self.rfind('/') + 1) + "libgraphrun_cuda.so";
  if (access(path.c_str(), F_OK) != 0) {
    Fail("there is no {}; build graphrun with CUDA 13, cuDNN 9 and NCCL installed", path);
  }
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    Fail("cannot load {}: {}; cuBLAS 13, NVRTC 13 and cuDNN 9 must be on the library path", path,
         dlerror());
  }
  const auto* module = static_cast<const CudaModule*>(dlsym(handle, kCudaModuleSymbol));
  if (module == nullptr || std::string_view(module->version) != GRAPHRUN_VERSION) {
    Fail("{} does not belong to graphrun {}", path, GRAPHRUN_VERSION);
  }
  return module;
}

// Throws if there are GPUs and none can be used.
Findings AskDriver(const Driver& driver) {
  const int started = driver.Try("cuInit", 0U);
  int count = 0;
  if (started != kNoDevice && started != kStubLibrary) {
    driver.Check("cuInit", started);
    driver.Call("cuDeviceGetCount", &count);
  }
  if (count == 0) return {{.why_none = "the NVIDIA driver shows no GPU"}};

  int version = 0;
  driver.Call("cuDriverGetVersion", &version);
  if (version < kOldestCuda) {
    Fail("the NVIDIA driver is too old: it supports CUDA {}.{}, and 13.0 (driver 580) is needed",
         version / 1000, version % 1000 / 10);
  }

  Findings found;
  for (int id = 0; id < count; ++id) {
    int device = 0;
    int major = 0;
    int minor = 0;
    size_t bytes = 0;
    std::array<char, 256> name = {};
    driver.Call("cuDeviceGet", &device, id);
    driver.Call("cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, device);
    std::string uuid(16, '\0');
    driver.Call("cuDeviceGetUuid_v2", uuid.data(), device);
    driver.Call("cuDeviceTotalMem_v2", &bytes, device);
    driver.Call("cuDeviceGetAttribute", &major, kCapabilityMajor, device);
    driver.Call("cuDeviceGetAttribute", &minor, kCapabilityMinor, device);
    if (major >= kOldestCapability) {
      found.survey.gpus.push_back({id, name.data(), bytes, uuid});
    } else {
      found.refused[id] = fmt::format("GPU {} ({}) has compute capability {}.{}, and 8.0 is needed",
                                      id, name.data(), major, minor);
    }
  }
  if (found.survey.gpus.empty()) throw InputError(found.refused.begin()->second);
  found.module = LoadModule();
  return found;
}

const Findings& Find() {
  static const Findings findings = []() -> Findings {
    void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) return {{.why_none = "no NVIDIA driver is installed"}};
    try {
      return AskDriver(Driver(library));
    } catch (const InputError& error) {
      return {{.why_none = error.what(), .unusable = true}};
    }
  }();
  return findings;
}

}  // namespace

const GpuSurvey& FindGpus() { return Find().survey; }

std::unique_ptr<Backend> MakeGpuBackend(const std::vector<int>& ids, const GpuOptions& options) {
  if (ids.empty()) Fail("a session on GPUs needs at least one");
  const Findings& found = Find();
  const std::vector<GpuInfo>& gpus = found.survey.gpus;
  for (const int id : ids) {
    if (gpus.empty()) Fail("cannot use gpu:{}: {}", id, found.survey.why_none);
    if (found.refused.contains(id)) Fail("cannot use gpu:{}: {}", id, found.refused.at(id));
    if (std::ranges::find(gpus, id, &GpuInfo::id) != gpus.end()) continue;
    std::vector<std::string> present;
    present.reserve(gpus.size());
    for (const GpuInfo& gpu : gpus) present.push_back(fmt::format("gpu:{} ({})", gpu.id, gpu.name));
    Fail("cannot use gpu:{}: this machine has only {}", id, Join(present));
  }
  return std::make_unique<QueueBackend>(found.module->open(ids, options), options);
}

}  // namespace gr
