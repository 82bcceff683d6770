// Answers the questions that graphrun asks of the driver, as the variable FAKE_DRIVER says.

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

bool Is(std::string_view kind) {
  const char* chosen = std::getenv("FAKE_DRIVER");
  return chosen != nullptr && kind == chosen;
}

}  // namespace

extern "C" {

int cuInit(unsigned) { return Is("no_gpu") ? 100 : Is("mismatch") ? 803 : 0; }

int cuGetErrorString(int, const char** text) {
  *text = "unsupported driver combination";
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = Is("old_driver") ? 12040 : 13000;
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = Is("two_for_each") || Is("two_for_all") ? 2 : 1;
  return 0;
}

int cuDeviceGet(int* device, int id) {
  *device = id;
  return 0;
}

int cuDeviceGetName(char* name, int size, int) {
  std::snprintf(name, size, "Fake");
  return 0;
}

// Under Slurm, each worker may see other GPUs under the same numbers.
int cuDeviceGetUuid_v2(char* uuid, int device) {
  const char* rank = Is("two_for_each") ? std::getenv("GRAPHRUN_RANK") : nullptr;
  std::snprintf(uuid, 16, "%s/%d", rank != nullptr ? rank : "", device);
  return 0;
}

int cuDeviceTotalMem_v2(size_t* bytes, int) {
  *bytes = size_t{1} << 30;
  return 0;
}

// Asked only for the two parts of the compute capability.
int cuDeviceGetAttribute(int* value, int attribute, int) {
  *value = attribute == 76 ? 5 : Is("old_gpu") ? 7 : 8;
  return 0;
}
}
