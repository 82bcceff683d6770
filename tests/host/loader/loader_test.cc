// A host that loads the library while it runs, as a plug-in or from another language.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include "graphrun/c_api.h"
#include "tests/host/state/process_state.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

#define LOOK_UP(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

// A step on a blank batch, with enough work to wake a second thread.
void LoadTrainAndUnload() {
  void* library = dlopen(GRAPHRUN_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr) << dlerror();
  const std::vector<uint8_t> zeros(64 * 28 * 28);
  const graphrun_array batch[] = {{"images", GRAPHRUN_UINT8, 3, {64, 28, 28}, zeros.data()},
                                  {"labels", GRAPHRUN_UINT8, 1, {64}, zeros.data()}};
  graphrun_session* session = nullptr;
  const std::string graph = SourcePath("examples/graphs/fashion_cnn.pbtxt");
  double loss = 0;
  EXPECT_EQ(LOOK_UP(graphrun_open)(graph.c_str(), "devices=cpu:0 towers=2", &session), GRAPHRUN_OK);
  EXPECT_EQ(LOOK_UP(graphrun_train)(session, batch, 2), GRAPHRUN_OK);
  EXPECT_EQ(LOOK_UP(graphrun_metric)(session, "loss", &loss, nullptr), GRAPHRUN_OK);
  // The biases start at 0, so all ten classes are equally likely.
  EXPECT_NEAR(loss, 2.302585, 1e-5);
  LOOK_UP(graphrun_close)(session);
  EXPECT_EQ(dlclose(library), 0);
}

TEST(Loader, MayLoadAndUnloadUsTwiceAndKeepsItsSettings) {
  ASSERT_EQ(dlopen(GRAPHRUN_LIBRARY, RTLD_NOW | RTLD_NOLOAD), nullptr);
  const auto before = ProcessState();
  LoadTrainAndUnload();
  LoadTrainAndUnload();
  EXPECT_EQ(ProcessState(), before);
}

}  // namespace
}  // namespace gr::testing
