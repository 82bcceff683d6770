// Takes an MPI_Comm, in C and in C++: #include <graphrun/with_mpi.h>
//
// It is compiled with your MPI, so that the library need link none. docs/mpi.md describes it.
#ifndef GRAPHRUN_WITH_MPI_H_
#define GRAPHRUN_WITH_MPI_H_

#include <mpi.h>

#include "c_api.h"

// Some MPIs would end a program that asks them too early or too late.
static inline int graphrun_fortran_comm(MPI_Comm ranks) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0 ? MPI_Comm_c2f(ranks) : -1;
}

// graphrun_open(), for one model that all ranks of the communicator train together.
static inline graphrun_status graphrun_open_mpi(const char* path, const char* options,
                                                MPI_Comm ranks, graphrun_session** session) {
  return graphrun_open_on_ranks(path, options, graphrun_fortran_comm(ranks), session);
}

#if defined(__cplusplus) && __cplusplus >= 202002L
#include "graphrun/runtime/comm/mpi.h"

#pragma GCC visibility push(default)
namespace gr {

// For SessionOptions::communicator, or a Trainer.
static inline std::shared_ptr<Communicator> JoinMpi(MPI_Comm ranks,
                                                    double timeout_seconds = kMpiTimeoutSeconds) {
  return JoinMpi(MpiHandle{graphrun_fortran_comm(ranks)}, timeout_seconds);
}

}  // namespace gr
#pragma GCC visibility pop
#endif

#endif  // GRAPHRUN_WITH_MPI_H_
