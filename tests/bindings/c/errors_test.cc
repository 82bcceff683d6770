#include <cmath>

#include "tests/bindings/c/fixture.h"

namespace gr::testing {
namespace {

TEST_F(CApi, RefusesANullSession) {
  const graphrun_array* arrays = nullptr;
  size_t count = 0;
  double value = 0;
  for (const graphrun_status status :
       {graphrun_open("a.pb", nullptr, nullptr),
        graphrun_list(nullptr, GRAPHRUN_INPUTS, &arrays, &count),
        graphrun_train(nullptr, batch_, 2), graphrun_evaluate(nullptr, batch_, 2),
        graphrun_fit(nullptr, batch_, 2, nullptr),
        graphrun_metric(nullptr, "loss", &value, nullptr),
        graphrun_run(nullptr, nullptr, 0, batch_, 1), graphrun_progress(nullptr, nullptr, nullptr),
        graphrun_set_epochs(nullptr, 1), graphrun_set_stream(nullptr, nullptr),
        graphrun_save_weights(nullptr, "a"), graphrun_load_weights(nullptr, "a"),
        graphrun_save_checkpoint(nullptr, "a"), graphrun_load_checkpoint(nullptr, "a")}) {
    EXPECT_TRUE(Fails(status, "'session' is null"));
  }
  graphrun_cancel(nullptr);
  graphrun_close(nullptr);
}

TEST_F(CApi, RefusesASessionThatIsNotOpen) {
  graphrun_session* const closed = Open(Saved(TrainableLine())).get();
  for (graphrun_session* session : {closed, reinterpret_cast<graphrun_session*>(x_)}) {
    EXPECT_TRUE(Fails(graphrun_train(session, batch_, 2), "no open session"));
    graphrun_close(session);
  }
  graphrun_session* none = nullptr;
  EXPECT_TRUE(Fails(graphrun_open_on_ranks("a.pb", nullptr, 0, &none), "MPI_Init"));
}

TEST_F(CApi, RefusesOtherNullArguments) {
  const Handle handle = Open(Saved(TrainableLine()));
  graphrun_session* session = handle.get();
  ASSERT_TRUE(Ok(graphrun_train(session, batch_, 2)));
  const graphrun_array* arrays = nullptr;
  size_t count = 0;
  double value = 0;
  EXPECT_TRUE(Fails(graphrun_list(session, GRAPHRUN_INPUTS, nullptr, &count), "'arrays' is null"));
  EXPECT_TRUE(Fails(graphrun_list(session, GRAPHRUN_INPUTS, &arrays, nullptr), "'count' is null"));
  EXPECT_TRUE(Fails(graphrun_metric(session, nullptr, &value, nullptr), "'name' is null"));
  EXPECT_TRUE(Fails(graphrun_metric(session, "loss", nullptr, &value), "'value' is null"));
  EXPECT_TRUE(Fails(graphrun_train(session, nullptr, 2), "feeds is null"));
  EXPECT_TRUE(Fails(graphrun_fit(session, nullptr, 2, nullptr), "data is null"));
  EXPECT_TRUE(Fails(graphrun_run(session, batch_, 1, nullptr, 1), "results is null"));
  for (const auto call : {graphrun_save_weights, graphrun_load_weights, graphrun_save_checkpoint,
                          graphrun_load_checkpoint}) {
    EXPECT_TRUE(Fails(call(session, nullptr), "'path' is null"));
  }
  EXPECT_TRUE(Fails(graphrun_open(nullptr, nullptr, &session), "'path' is null"));
  EXPECT_EQ(session, nullptr);
}

TEST_F(CApi, RefusesWrongOptions) {
  const std::string path = Saved(Line());
  graphrun_session* session = nullptr;
  for (const auto& [options, part] :
       {std::pair{"tower=2", "no option 'tower'; did you mean 'towers'"},
        {"speed-of-light=2", "; the options are towers,"},
        {"towers", "name=value, got 'towers'"},
        {"towers= 2", "name=value, got 'towers='"},
        {"towers=2 towers=2", "towers is given twice"},
        {"towers=2,threads=1", "expected a whole number"},
        {"towers=-1", "at least 1, got '-1'"},
        {"towers=99999999999", "out of range"},
        {"seed=1.5", "seed: expected a whole number"},
        {"loss=mse lr=0,5", "lr: expected a number of at least 0, got '0,5'"},
        {"loss=mse lr=nan", "nan"},
        {"devices=tpu:0", "tpu:0"},
        {"loss=hinge", "cross-entropy, mse"},
        {"optimizer=sgd", "no loss"}}) {
    EXPECT_TRUE(Fails(graphrun_open(path.c_str(), options, &session), part)) << options;
  }
  const std::string whole = Saved(TrainableLine());
  EXPECT_TRUE(Fails(graphrun_open(whole.c_str(), "loss=mse", &session), "loss of its own"));
  EXPECT_TRUE(Fails(graphrun_open(whole.c_str(), "optimizer=sgd", &session), "of its own"));
  EXPECT_TRUE(Fails(graphrun_fit(Open(whole).get(), batch_, 2, "shuffle=no"), "0 or 1"));
  EXPECT_TRUE(Fails(graphrun_fit(Open(whole).get(), batch_, 2, "lr=1"), "no option 'lr'"));
}

TEST_F(CApi, RefusesWrongArraysAndGoesOn) {
  const Handle session = Open(Saved(TrainableLine()));
  const uint8_t bytes[] = {0, 1, 255, 1};
  const int64_t huge = int64_t{1} << 62;
  const std::pair<graphrun_array, const char*> cases[] = {
      {{}, "feeds[0] has no name"},
      {{"x"}, "'x': there is no type 0"},
      {{"x", 11, 1, {4}, x_}, "no type 11"},
      {{"x", GRAPHRUN_FLOAT32, -1, {4}, x_}, "rank is -1"},
      {{"x", GRAPHRUN_FLOAT32, 9, {4}, x_}, "rank is 9"},
      {{"x", GRAPHRUN_FLOAT32, 1, {GRAPHRUN_BATCH}, x_}, "known sizes"},
      {{"x", GRAPHRUN_FLOAT32, 1, {INT64_MIN}, x_}, "'x'"},
      {{"x", GRAPHRUN_FLOAT32, 2, {huge, huge}, x_}, "elements"},
      {{"x", GRAPHRUN_FLOAT32, 1, {4}, nullptr}, "null"},
      {{"x", GRAPHRUN_FLOAT32, 1, {3}, reinterpret_cast<char*>(x_) + 1}, "not aligned"},
      {{"x", GRAPHRUN_BOOL, 1, {4}, bytes}, "element 2 is 255"},
      {{"x", GRAPHRUN_FLOAT32, 2, {2, 2}, x_}, "float32[2,2]"},
      {{"x", GRAPHRUN_FLOAT32, 1, {3}, x_}, "rows"},
      {{"z", GRAPHRUN_FLOAT32, 1, {4}, x_}, "no input 'z'"},
      {{"labels", GRAPHRUN_FLOAT32, 1, {4}, x_}, "given twice"}};
  for (const auto& [array, part] : cases) {
    const graphrun_array feeds[] = {array, batch_[1]};
    EXPECT_TRUE(Fails(graphrun_train(session.get(), feeds, 2), part));
  }
  EXPECT_TRUE(Fails(graphrun_train(session.get(), batch_, 1), "labels"));
  ASSERT_TRUE(Ok(graphrun_train(session.get(), batch_, 2)));
  EXPECT_EQ(W(session), 2);
}

TEST_F(CApi, RefusesWrongQuestions) {
  const Handle session = Open(Saved(TrainableLine()));
  const graphrun_array* arrays = nullptr;
  size_t count = 0;
  double value = 0;
  graphrun_array result = {.name = "yy"};
  EXPECT_TRUE(Fails(graphrun_list(session.get(), 0, &arrays, &count), "no list 0"));
  EXPECT_TRUE(Fails(graphrun_metric(session.get(), "loss", &value, nullptr), "evaluate first"));
  EXPECT_TRUE(Fails(graphrun_metric(session.get(), "los", &value, nullptr), "it has loss"));
  EXPECT_TRUE(Fails(graphrun_run(session.get(), batch_, 1, &result, 1), "'yy'"));
  EXPECT_TRUE(Fails(graphrun_run(session.get(), batch_, 1, &result, 0), "at least one"));
  EXPECT_TRUE(Fails(graphrun_set_epochs(session.get(), -1), "-1 epochs"));
  EXPECT_TRUE(Fails(graphrun_set_epochs(session.get(), INT64_MAX), "epochs"));
  EXPECT_TRUE(Fails(graphrun_train(Open(Saved(Line())).get(), batch_, 1), "nothing to train"));
}

TEST_F(CApi, NamesTheWrongFile) {
  graphrun_session* none = nullptr;
  for (const std::string& path : {dir_.Path("absent.pb"), dir_.Write("junk.onnx", "junk"),
                                  dir_.Write("graph.txt", "version: 1")}) {
    EXPECT_TRUE(Fails(graphrun_open(path.c_str(), nullptr, &none), path));
  }
  const Handle session = Open(Saved(TrainableLine()));
  const std::string other = dir_.Path("other.safetensors");
  WriteSafetensors({{"v", Tensor::Scalar(1)}}, other);
  EXPECT_TRUE(Fails(graphrun_load_weights(session.get(), other.c_str()), other));
  EXPECT_TRUE(Fails(graphrun_load_checkpoint(session.get(), other.c_str()), other));
  // A slip of the arguments must not replace the graph.
  for (const auto save : {graphrun_save_weights, graphrun_save_checkpoint}) {
    EXPECT_TRUE(Fails(save(session.get(), dir_.Path("graph.pbtxt").c_str()), ".safetensors"));
    EXPECT_TRUE(Fails(save(session.get(), dir_.Path("no/w.safetensors").c_str()), "cannot write"));
  }
}

TEST_F(CApi, ReportsANonFiniteStepAndChangesNothing) {
  const Handle session = Open(Saved(TrainableLine()), "towers=2");
  ASSERT_TRUE(Ok(graphrun_train(session.get(), batch_, 2)));
  x_[3] = NAN;
  EXPECT_TRUE(Fails(graphrun_train(session.get(), batch_, 2), "step 2", GRAPHRUN_NUMERICS_ERROR));
  double stale = 0;
  EXPECT_TRUE(Fails(graphrun_metric(session.get(), "loss", &stale, nullptr), "no value"));
  EXPECT_EQ(W(session), 2);
  EXPECT_EQ(Steps(session), 1);
}

TEST_F(CApi, ReportsALackOfMemory) {
  Graph g;
  g.Output("w", g.Variable("w", {int64_t{1} << 40}, {}, {.dtype = kFloat64}));
  graphrun_session* session = nullptr;
  EXPECT_TRUE(Fails(graphrun_open(Saved(g).c_str(), "devices=cpu:0", &session), "out of memory",
                    GRAPHRUN_RUN_ERROR));
}

TEST_F(CApi, GoesOnAfterABatchThatIsTooLargeForMemory) {
  Graph g;
  const Value column = ExpandDims(g.Input("x", kFloat32, {kAnyDim}), {1});
  g.Output("sum", ReduceSum(MatMul(column, column, {.transpose_b = true})));
  const Handle session = Open(Saved(g));
  const std::vector<float> many(1 << 20);
  const graphrun_array large = {"x", GRAPHRUN_FLOAT32, 1, {std::ssize(many)}, many.data()};
  graphrun_array sum = {.name = "sum"};
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(Ok(graphrun_run(session.get(), batch_, 1, &sum, 1)));
    EXPECT_EQ(*static_cast<const float*>(sum.data), 16);
    EXPECT_TRUE(Fails(graphrun_run(session.get(), &large, 1, &sum, 1), "out of memory",
                      GRAPHRUN_RUN_ERROR));
  }
}

}  // namespace
}  // namespace gr::testing
