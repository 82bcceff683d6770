// Trains a graph from C, on the program's own arrays, and asks it for the price of a house.
//
// Usage: train_from_c examples/graphs/csv_regression.pbtxt
// Writes train_from_c.safetensors.
#include <graphrun/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRows = 1000 };

// Area, rooms, age and distance.
static float features[kRows][4];
static float prices[kRows];

static float Between(int low, int high) { return (float)(low + rand() % (high - low + 1)); }

static void MakeUpHouses(void) {
  for (int row = 0; row < kRows; ++row) {
    float* house = features[row];
    house[0] = Between(30, 200);
    house[1] = Between(1, 7);
    house[2] = Between(0, 80);
    house[3] = Between(0, 30);
    prices[row] = 2 * house[0] + 10 * house[1] - house[2] - house[3] + 50;
  }
}

static void Check(graphrun_status status) {
  if (status == GRAPHRUN_OK) return;
  fprintf(stderr, "%s\n", graphrun_last_error());
  exit(1);
}

static void PrintLoss(const graphrun_session* session, const char* when) {
  double loss = 0;
  Check(graphrun_metric(session, "loss", &loss, NULL));
  printf("squared error %s: %.1f\n", when, loss);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: train_from_c examples/graphs/csv_regression.pbtxt\n");
    return 2;
  }
  graphrun_session* session = NULL;
  Check(graphrun_open(argv[1], "towers=2 seed=1", &session));

  MakeUpHouses();
  const graphrun_array houses[] = {{"features", GRAPHRUN_FLOAT32, 2, {kRows, 4}, features},
                                   {"labels", GRAPHRUN_FLOAT32, 2, {kRows, 1}, prices}};

  // Either make the steps yourself, or have the rows shuffled and cut into batches.
  Check(graphrun_train(session, houses, 2));
  PrintLoss(session, "at the start");
  Check(graphrun_fit(session, houses, 2, "epochs=500 batch=500"));
  Check(graphrun_evaluate(session, houses, 2));
  PrintLoss(session, "at the end");
  Check(graphrun_save_weights(session, "train_from_c.safetensors"));

  // The formula gives 240.
  const float house[] = {100, 4, 40, 10};
  const graphrun_array question = {"features", GRAPHRUN_FLOAT32, 2, {1, 4}, house};
  graphrun_array answer = {.name = "price"};
  Check(graphrun_run(session, &question, 1, &answer, 1));
  printf("price: %.0f\n", *(const float*)answer.data);

  graphrun_close(session);
  return 0;
}
