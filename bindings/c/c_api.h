// The C API, for C99 and later and for other languages: #include <graphrun/c_api.h>
//
// A function that can fail returns a status, and graphrun_last_error() says why. Nothing that you
// pass is kept after the call. What you are given belongs to the library: do not free it.
//
// One thread at a time may use a session, except for graphrun_cancel(). Different sessions may run
// at once. docs/c-api.md lists the options.
#ifndef GRAPHRUN_C_API_H_
#define GRAPHRUN_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Later versions may add codes. All but GRAPHRUN_OK are failures, and leave the session usable.
typedef int graphrun_status;
enum {
  GRAPHRUN_OK = 0,
  GRAPHRUN_RUN_ERROR = 1,       // The run failed, as for lack of memory or disk space.
  GRAPHRUN_INPUT_ERROR = 2,     // An argument, option, array or file is wrong.
  GRAPHRUN_NUMERICS_ERROR = 3,  // The call met NaN or an infinity, and has changed nothing.
  GRAPHRUN_CANCELLED = 4
};

typedef int graphrun_type;
enum {
  GRAPHRUN_FLOAT32 = 1,
  GRAPHRUN_FLOAT64 = 2,
  GRAPHRUN_INT32 = 3,
  GRAPHRUN_INT64 = 4,
  GRAPHRUN_UINT8 = 5,
  GRAPHRUN_BOOL = 6,  // A byte that is 0 or 1.
  GRAPHRUN_INT8 = 7,
  GRAPHRUN_INT16 = 8,
  GRAPHRUN_FLOAT16 = 9,
  GRAPHRUN_BFLOAT16 = 10
};

enum { GRAPHRUN_MAX_RANK = 8 };

// A dense, row-major array with a name.
typedef struct graphrun_array {
  const char* name;
  graphrun_type type;
  int rank;
  int64_t shape[GRAPHRUN_MAX_RANK];
  const void* data;
} graphrun_array;

// A graph with its weights and its optimizer's state.
typedef struct graphrun_session graphrun_session;

// Such as "0.1.0".
const char* graphrun_version(void);

// Why this thread's last failed call failed. It holds until the next one fails, and is never null.
const char* graphrun_last_error(void);

// Loads a .pb, .pbtxt or .onnx file. `options` is null, or such as "towers=2 loss=mse lr=0.01".
// After a failure, *session is null.
graphrun_status graphrun_open(const char* path, const char* options, graphrun_session** session);
// Does nothing for null.
void graphrun_close(graphrun_session* session);

// Gives the graph's inputs, outputs or metrics, as arrays without data that hold until the session
// is closed. A size that follows from the feeds is GRAPHRUN_BATCH or GRAPHRUN_ANY_SIZE.
enum { GRAPHRUN_INPUTS = 1, GRAPHRUN_OUTPUTS = 2, GRAPHRUN_METRICS = 3 };
enum { GRAPHRUN_ANY_SIZE = -1, GRAPHRUN_BATCH = -2 };
graphrun_status graphrun_list(const graphrun_session* session, int which,
                              const graphrun_array** arrays, size_t* count);

// One training step, or the metrics in evaluation mode, on one batch. Feeds are named after inputs,
// and are read where they lie unless their type must be converted.
graphrun_status graphrun_train(graphrun_session* session, const graphrun_array* feeds,
                               size_t count);
graphrun_status graphrun_evaluate(graphrun_session* session, const graphrun_array* feeds,
                                  size_t count);

// Trains on a whole data set in batches, from where the session stands. `options` is null, or such
// as "epochs=10 batch=64".
graphrun_status graphrun_fit(graphrun_session* session, const graphrun_array* data, size_t count,
                             const char* options);

// Makes the running graphrun_fit(), or else the next graphrun_fit() or graphrun_train(), return
// GRAPHRUN_CANCELLED in place of another step. Any thread or signal handler may call it.
void graphrun_cancel(graphrun_session* session);

// A metric of the last step, from before its update, or of the last evaluation, or of a fit's last
// epoch. The weight of a mean is as a rule its number of rows. `weight` may be null.
graphrun_status graphrun_metric(const graphrun_session* session, const char* name, double* value,
                                double* weight);

// Computes outputs, variables or other nodes in evaluation mode. You give each result its name,
// and the call fills in the rest. The data holds until the next run has ended or the session is
// closed, so it may be fed to that run.
graphrun_status graphrun_run(graphrun_session* session, const graphrun_array* feeds, size_t count,
                             graphrun_array* results, size_t result_count);

// The steps and whole epochs so far. Either pointer may be null.
graphrun_status graphrun_progress(const graphrun_session* session, int64_t* steps, int64_t* epochs);
// For schedules that count epochs, if you make the batches yourself.
graphrun_status graphrun_set_epochs(graphrun_session* session, int64_t epochs);

// The model alone, with the input recipe that it came with. It is saved as .safetensors or .onnx,
// and loaded from .safetensors, a checkpoint or a run folder. Here and below, a file is replaced
// whole or not at all, and weights that an update has made NaN or infinite are not saved.
graphrun_status graphrun_save_weights(graphrun_session* session, const char* path);
graphrun_status graphrun_load_weights(graphrun_session* session, const char* path);

// All that it takes to go on with the same bits, as a .safetensors file. The session that loads it
// must have the same graph, towers, micro-batches, seed and rate.
graphrun_status graphrun_save_checkpoint(graphrun_session* session, const char* path);
graphrun_status graphrun_load_checkpoint(graphrun_session* session, const char* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // GRAPHRUN_C_API_H_
