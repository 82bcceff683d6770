#include "graphrun/data/hdf5_library.h"

#include <dlfcn.h>

#include "graphrun/base/messages.h"

namespace gr::hdf5 {
namespace {

void* OpenLibrary() {
  // Debian's names come first. The numbers are those of versions 1.10 to 2.0.
  for (const char* name : {"libhdf5_serial.so", "libhdf5.so"}) {
    for (const char* version : {"", ".320", ".310", ".200", ".103"}) {
      if (void* library = dlopen(fmt::format("{}{}", name, version).c_str(), RTLD_NOW | RTLD_LOCAL))
        return library;
    }
  }
  Fail(
      "reading it needs the HDF5 library; install libhdf5-dev, or save the arrays as .safetensors "
      "or .npz");
}

Functions LoadFunctions() {
  void* const library = OpenLibrary();
  Functions functions;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) Fail("the HDF5 library lacks {}", name);
  };
#define GRAPHRUN_FIND(result, name, ...) find(functions.name, #name);
  GRAPHRUN_HDF5_FUNCTIONS(GRAPHRUN_FIND)
#undef GRAPHRUN_FIND
  unsigned major = 0, minor = 0, patch = 0;
  functions.H5get_libversion(&major, &minor, &patch);
  if (major < 2 && minor < 10)
    Fail("the HDF5 library is version {}.{}, but 1.10 or later is needed", major, minor);
  return functions;
}

const Functions& LoadedFunctions() {
  static const Functions functions = LoadFunctions();
  return functions;
}

std::recursive_mutex& LibraryMutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

}  // namespace

Library::Library() : lock_(LibraryMutex()), functions_(LoadedFunctions()) {
  functions_.H5Eget_auto2(kDefault, &printer_, &printer_data_);
  functions_.H5Eset_auto2(kDefault, nullptr, nullptr);
}

Library::~Library() { functions_.H5Eset_auto2(kDefault, printer_, printer_data_); }

Handle::Handle(Id id) : id_(id), release_(LoadedFunctions().H5Idec_ref) {
  if (id < 0) Fail("it is no HDF5 file, is damaged, or is still open for writing");
}

Handle::~Handle() {
  const std::lock_guard lock(LibraryMutex());
  release_(id_);
}

}  // namespace gr::hdf5
