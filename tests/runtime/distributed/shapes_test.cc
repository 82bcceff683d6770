#include "tests/runtime/distributed/workers.h"
#include "tests/runtime/free_lengths.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

TEST(ShapesInAJob, LengthsInRotationGiveTheBitsOfOneProcess) {
  const SessionOptions options = {.towers = 3, .devices = "cpu:0", .threads = 1};
  const auto train = [](Session session) {
    std::vector<TensorMap> outputs;
    for (const int64_t length : ShuffledLengths(40)) {
      session.Train(Sequences(7, length));
      outputs.push_back(session.Run(Sequences(7, length)));
    }
    outputs.push_back(session.Weights());
    return outputs;
  };
  const std::vector<TensorMap> alone = train(Session(AttentionModel(), options));
  OnWorkers(2, options, [&](const SessionOptions& own, int /*rank*/) {
    EXPECT_TRUE(train(Session(AttentionModel(), own)) == alone);
  });
}

TEST(ShapesInAJob, WorkersThatFeedDifferentLengthsAreToldSo) {
  OnWorkers(2, {.devices = "cpu:0", .threads = 1}, [&](const SessionOptions& own, int rank) {
    Session session(AttentionModel(), own);
    session.Train(Sequences(6, 71));
    EXPECT_TRUE(Refuses<RunError>([&] { session.Train(Sequences(6, 73 + 2 * rank)); },
                                  {"fed different shapes"}));
  });
}

}  // namespace
}  // namespace gr::testing
