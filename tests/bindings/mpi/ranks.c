// The C API on five MPI ranks, of which three train together.
//
// Usage: ranks examples/graphs/csv_regression.pbtxt
#include <graphrun/with_mpi.h>
#include <stdio.h>
#include <string.h>

static const char* model;

static void expect(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d fails; the last error is: %s\n", line, graphrun_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}
#define EXPECT(holds) expect(holds, __LINE__)
#define OK(call) EXPECT((call) == GRAPHRUN_OK)
#define FAILS(call, status, part) EXPECT((call) == (status) && strstr(graphrun_last_error(), part))

static const float kFeatures[6][4] = {{80, 3, 12, 4}, {140, 5, 40, 21}, {35, 1, 70, 2},
                                      {60, 2, 5, 9},  {190, 7, 1, 28},  {95, 4, 33, 6}};
static const float kPrices[6] = {240, 290, 80, 170, 350, 260};

static graphrun_status train(graphrun_session* session, int first, int count, const char* name) {
  const graphrun_array rows[] = {{name, GRAPHRUN_FLOAT32, 2, {count, 4}, kFeatures[first]},
                                 {"labels", GRAPHRUN_FLOAT32, 1, {count}, kPrices + first}};
  return graphrun_train(session, rows, count > 0 ? 2 : 0);
}

static int have_equal_weights(graphrun_session* a, graphrun_session* b) {
  graphrun_array kernels[] = {{.name = "dense1/kernel"}, {.name = "dense1/kernel"}};
  OK(graphrun_run(a, NULL, 0, &kernels[0], 1));
  OK(graphrun_run(b, NULL, 0, &kernels[1], 1));
  return memcmp(kernels[0].data, kernels[1].data, sizeof(float) * 4 * 32) == 0;
}

static void train_together(MPI_Comm ranks, int rank) {
  graphrun_session* together = NULL;
  graphrun_session* alone = NULL;
  double loss = 0;
  double weight = 0;
  OK(graphrun_open_mpi(model, "devices=cpu:0", ranks, &together));
  OK(graphrun_open(model, "devices=cpu:0 towers=3 alone=1", &alone));
  FAILS(train(together, 0, 2, rank == 2 ? "feature" : "features"), GRAPHRUN_INPUT_ERROR,
        "worker 2");
  FAILS(train(together, 0, 2, rank == 1 ? NULL : "features"), GRAPHRUN_INPUT_ERROR, "no name");
  for (int step = 0; step < 3; ++step) {
    OK(train(together, 2 * rank, 2, "features"));
    OK(train(alone, 0, 6, "features"));
  }
  EXPECT(have_equal_weights(together, alone));
  OK(train(together, 0, rank == 0 ? 0 : rank + 1, "features"));
  OK(graphrun_metric(together, "loss", &loss, &weight));
  EXPECT(weight == 5 && !have_equal_weights(together, alone));
  OK(train(together, 0, 0, "features"));
  OK(graphrun_metric(together, "loss", &loss, &weight));
  EXPECT(weight == 0);
  graphrun_close(alone);
  FAILS(train(alone, 0, 2, "features"), GRAPHRUN_INPUT_ERROR, "no open session");

  if (rank > 0)
    FAILS(train(together, 0, 2, "features"), GRAPHRUN_RUN_ERROR, "has closed its session");
  graphrun_close(together);
}

static void fail_to_open(MPI_Comm ranks, int rank) {
  graphrun_session* session = NULL;
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  FAILS(graphrun_open_mpi(model, NULL, MPI_COMM_NULL, &session), GRAPHRUN_INPUT_ERROR,
        "MPI_COMM_NULL");
  FAILS(graphrun_open_on_ranks(model, NULL, 12345, &session), GRAPHRUN_INPUT_ERROR, "12345");
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  EXPECT(handler == MPI_ERRORS_ARE_FATAL);
  FAILS(graphrun_open_mpi(model, rank == 1 ? "tower=1" : "", ranks, &session), GRAPHRUN_INPUT_ERROR,
        "worker 1");
  FAILS(graphrun_open_mpi(rank == 2 ? "absent.pb" : model, NULL, ranks, &session),
        GRAPHRUN_INPUT_ERROR, "absent.pb");
}

static void wait_in_vain(MPI_Comm ranks, int rank) {
  graphrun_session* session = NULL;
  OK(graphrun_open_mpi(model, rank == 0 ? "timeout=3" : "", ranks, &session));
  if (rank < 2) FAILS(train(session, 0, 2, "features"), GRAPHRUN_RUN_ERROR, "waited 3 s");
  MPI_Barrier(ranks);
  FAILS(train(session, 0, 2, "features"), GRAPHRUN_RUN_ERROR, "waited 3 s");
  graphrun_close(session);
}

int main(int argc, char** argv) {
  graphrun_session* session = NULL;
  MPI_Comm part = MPI_COMM_NULL;
  int rank = 0;
  model = argv[1];
  if (graphrun_open_mpi(model, NULL, MPI_COMM_WORLD, &session) != GRAPHRUN_INPUT_ERROR) return 1;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &part);
  if (rank % 2 == 0) {
    MPI_Comm_rank(part, &rank);
    train_together(part, rank);
    fail_to_open(part, rank);
    wait_in_vain(part, rank);
  } else {
    OK(graphrun_open(model, "devices=cpu:0", &session));
    FAILS(train(session, 0, 2, "features"), GRAPHRUN_INPUT_ERROR, "alone=1");
    graphrun_close(session);
  }
  // Communicators are given back, and a session may outlive its communicator and MPI itself.
  for (int round = 0; round < 20; ++round) {
    graphrun_close(round > 0 ? session : NULL);
    OK(graphrun_open_mpi(model, "devices=cpu:0", part, &session));
  }
  MPI_Comm_free(&part);
  OK(train(session, 0, 2, "features"));
  MPI_Finalize();
  const int refused = train(session, 0, 2, "features") == GRAPHRUN_RUN_ERROR;
  graphrun_close(session);
  return refused ? 0 : 1;
}
