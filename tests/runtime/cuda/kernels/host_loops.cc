// Stands in for NVRTC: the C++ compiler builds the generated loops, all that are waiting in one go.
#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>

#include "graphrun/runtime/cuda/kernels/libraries.h"
#include "tests/support/files.h"

namespace gr::cuda {
namespace {

using Body = void (*)(const LoopArguments&, int first);

// By source. Null until it is built.
std::map<std::string, Body> bodies;

void BuildWaiting() {
  std::string source =
      "#include \"graphrun/runtime/cuda/kernels/loop.h\"\n"
      "using namespace gr;\nusing namespace gr::cuda;\n";
  std::vector<Body*> waiting;
  for (auto& [text, body] : bodies) {
    if (body != nullptr) continue;
    source += fmt::format("extern \"C\" void loop{}(const LoopArguments& a, int first) {{\n{}}}\n",
                          waiting.size(), text);
    waiting.push_back(&body);
  }
  const testing::TempDir dir;
  const std::string library = dir.Path("loops.so");
  const std::string command = fmt::format(
      "{} -std=c++20 -ffp-contract=off -fsanitize=alignment -fsanitize-undefined-trap-on-error "
      "-shared -fPIC '-I{}' '{}' -o '{}'",
      HOST_COMPILER, HOST_INCLUDES, dir.Write("loops.cc", source), library);
  void* const handle =
      std::system(command.c_str()) == 0 ? dlopen(library.c_str(), RTLD_NOW) : nullptr;
  if (handle == nullptr) throw std::logic_error("the generated loops do not build");
  for (size_t i = 0; i < waiting.size(); ++i)
    *waiting[i] = reinterpret_cast<Body>(dlsym(handle, fmt::format("loop{}", i).c_str()));
}

}  // namespace

Loop CompileLoop(const std::string& body, Device& /*device*/) {
  return [&built = bodies[body]](const KernelArgs& /*args*/, const LoopArguments& arguments) {
    if (built == nullptr) BuildWaiting();
    for (int first = 0; first < arguments.elements; first += 4) built(arguments, first);
  };
}

}  // namespace gr::cuda
