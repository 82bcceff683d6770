// Training that would go on for ever is ended from another thread.
#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <latch>

#include "tests/edges/classifier.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace gr::testing {
namespace {

class Cancel : public ::testing::Test {
 protected:
  Session Open(std::shared_ptr<Communicator> workers = nullptr) const {
    return Session(graph_, {.towers = 4, .devices = "cpu:0", .communicator = std::move(workers)});
  }

  // The last worker tells the test when its third step is over, and alone reads `cancelled_`.
  void TrainForEver(Session& session, RunFolder* folder = nullptr) {
    FitOptions options = {.epochs = INT64_MAX, .batch = 64, .run_folder = folder};
    if (session.rank() == session.workers() - 1) {
      options.callbacks = {{.on_step =
                                [&](const Progress& at, const Metrics&) {
                                  if (at.step == 3) under_way_.count_down();
                                },
                            .should_stop = [&] { return cancelled_.load(); }}};
    }
    Fit(session, data_, options);
  }

  TensorMap StateAfter(int64_t steps) const {
    Session session = Open();
    Fit(session, data_, {.steps = steps, .batch = 64});
    return session.State().variables;
  }

  const Graph graph_ = Classifier(64);
  const Dataset data_{ClassifierRows(1000)};
  std::latch under_way_{1};
  std::atomic<bool> cancelled_ = false;
};

TEST_F(Cancel, LeavesWholeStepsThatAreSavedAndCanBeGoneOnFrom) {
  const TempDir dir;
  RunFolder folder(dir.Path("run"));
  Session session = Open();
  auto training = std::async(std::launch::async, [&] { TrainForEver(session, &folder); });
  under_way_.wait();
  cancelled_ = true;
  training.get();

  const int64_t steps = session.step();
  EXPECT_EQ(folder.step(), steps);
  EXPECT_TRUE(session.State().variables == StateAfter(steps));
  Fit(session, data_, {.steps = steps + 2, .batch = 64});
  EXPECT_TRUE(session.State().variables == StateAfter(steps + 2));
}

TEST_F(Cancel, OnOneWorkerStopsAllAfterTheSameStep) {
  std::vector<std::future<Session>> training;
  for (const auto& worker : InProcessCommunicators(3)) {
    training.push_back(std::async(std::launch::async, [this, worker] {
      Session session = Open(worker);
      TrainForEver(session);
      return session;
    }));
  }
  under_way_.wait();
  cancelled_ = true;

  Session chief = training[0].get();
  Session alone = Open();
  Fit(alone, data_, {.steps = chief.step(), .batch = 64});
  EXPECT_TRUE(chief.Weights() == alone.Weights());
  for (const int rank : {1, 2}) EXPECT_EQ(training[rank].get().step(), chief.step());
}

TEST_F(Cancel, ByAbortingTheJobThrowsOnAllWorkers) {
  const auto workers = InProcessCommunicators(3);
  std::vector<std::future<void>> training;
  training.reserve(workers.size());
  for (const auto& worker : workers) {
    training.push_back(std::async(std::launch::async, [this, worker] {
      Session session = Open(worker);
      TrainForEver(session);
    }));
  }
  under_way_.wait();
  workers[1]->Abort("cancelled");
  for (std::future<void>& run : training) {
    EXPECT_TRUE(Refuses<RunError>([&] { run.get(); }, {"worker 1 failed: cancelled"}));
  }
}

}  // namespace
}  // namespace gr::testing
