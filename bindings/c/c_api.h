// The C API, for C99 and later and for other languages: #include <graphrun/c_api.h>
//
// A function that can fail returns a status, and graphrun_last_error() says why. Nothing that you
// pass is kept after the call. What you are given belongs to the library: do not free it.
//
// One thread at a time may use a session, except for graphrun_cancel(). Different sessions may run
// at once. docs/c-api.md lists the options.
//
// On a session of several MPI ranks, all make the calls that train, evaluate, save or load, in the
// same order, and each gives only its own rows. docs/mpi.md has the rest.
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
// The same on every rank of an MPI communicator, given as MPI_Comm_c2f() gives it.
// <graphrun/with_mpi.h> has graphrun_open_mpi(), which takes the MPI_Comm itself.
graphrun_status graphrun_open_on_ranks(const char* path, const char* options, int fortran_comm,
                                       graphrun_session** session);
// Does nothing for null.
void graphrun_close(graphrun_session* session);

// The lines that the command would have printed since the last such call: warnings, and how data
// files were understood. The text holds until the next one.
graphrun_status graphrun_notes(graphrun_session* session, const char** text);

// Gives the graph's inputs, outputs or metrics, as arrays without data that hold until the session
// is closed. A size that follows from the feeds is GRAPHRUN_BATCH or GRAPHRUN_ANY_SIZE.
enum { GRAPHRUN_INPUTS = 1, GRAPHRUN_OUTPUTS = 2, GRAPHRUN_METRICS = 3 };
enum { GRAPHRUN_ANY_SIZE = -1, GRAPHRUN_BATCH = -2 };
graphrun_status graphrun_list(const graphrun_session* session, int which,
                              const graphrun_array** arrays, size_t* count);

// One training step, or the metrics in evaluation mode, on one batch. Feeds are named after inputs,
// and are read where they lie unless their type must be converted. One whose name is "" is for the
// first input that has no other, in the model's order.
graphrun_status graphrun_train(graphrun_session* session, const graphrun_array* feeds,
                               size_t count);
graphrun_status graphrun_evaluate(graphrun_session* session, const graphrun_array* feeds,
                                  size_t count);

// On a session that uses GPUs, the arrays that you feed may lie in GPU memory. They are read after
// the work that is on this cudaStream_t at the time of the call. At first it is the default stream.
graphrun_status graphrun_set_stream(graphrun_session* session, void* stream);

// Trains on a whole data set in batches, from where the session stands. `options` is null, or such
// as "epochs=10 batch=64". With no arrays, it reads the files of the option `data`.
graphrun_status graphrun_fit(graphrun_session* session, const graphrun_array* data, size_t count,
                             const char* options);
// The same, and evaluates after each epoch. Those metrics have names such as "eval/loss".
graphrun_status graphrun_fit_and_evaluate(graphrun_session* session, const graphrun_array* data,
                                          size_t count, const graphrun_array* eval_data,
                                          size_t eval_count, const char* options);
// The metrics over a whole data set: the arrays, or else the files of `eval-data` or `data`.
graphrun_status graphrun_evaluate_all(graphrun_session* session, const graphrun_array* data,
                                      size_t count, const char* options);

// With the option `reservoir`: adds rows to it, and takes a step on a batch out of it.
graphrun_status graphrun_remember(graphrun_session* session, const graphrun_array* rows,
                                  size_t count);
graphrun_status graphrun_train_on_sample(graphrun_session* session);

// Makes the running graphrun_fit(), or else the next call that trains, return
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

// Copies an array into `to`, converted to the type of `like`. Their shapes must be equal, but for
// axes of size 1.
graphrun_status graphrun_copy(const graphrun_array* from, const graphrun_array* like, void* to);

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
// Adds one to the folder of the option `run-dir`, from whose newest a session starts.
graphrun_status graphrun_checkpoint(graphrun_session* session);

// Copies arrays of your own, such as a simulation's state, into all later checkpoints.
graphrun_status graphrun_keep(graphrun_session* session, const graphrun_array* arrays,
                              size_t count);
// Gives one back, as it was last kept or restored. You give its name, and the call fills in the
// rest, which holds until the array is kept again or a checkpoint is loaded.
graphrun_status graphrun_kept(const graphrun_session* session, graphrun_array* array);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // GRAPHRUN_C_API_H_
