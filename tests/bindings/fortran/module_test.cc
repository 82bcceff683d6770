#include <gmock/gmock.h>

#include "graphrun/graphrun.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

namespace gr::testing {
namespace {

TEST(Fortran, TakesArraysOfEachKindAndReportsErrors) {
  if (!GRAPHRUN_HAS_FORTRAN) GTEST_SKIP() << "needs a Fortran compiler";
  const TempDir dir;
  for (const Shape& shape : {Shape{kBatch}, Shape{kBatch, 2}, Shape{kBatch, 2, 3},
                             Shape{kBatch, 2, 3, 2}, Shape{kBatch, 2, 3, 1, 2}}) {
    Graph g;
    g.Output("y", g.Variable("w", {}, Initializer::Constant(2)) * g.Input("x", kFloat32, shape));
    Save(g, dir.Path("rank" + std::to_string(shape.rank()) + ".pbtxt"));
  }
  const Outcome run = RunProgram("fortran_arrays", {dir.Path()}, {.folder = dir.Path()});
  EXPECT_EQ(run.status, 0) << run.err;

  const Outcome stopped = RunProgram("fortran_arrays", {dir.Path(), "stop"});
  EXPECT_EQ(stopped.status, 2);
  EXPECT_THAT(stopped.err, ::testing::HasSubstr("graphrun: absent.pb: cannot read"));
}

}  // namespace
}  // namespace gr::testing
