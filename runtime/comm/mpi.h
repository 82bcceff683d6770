// A job on the ranks of the host's MPI. docs/mpi.md describes it.
#pragma once

#include "graphrun/runtime/comm/communicator.h"

#pragma GCC visibility push(default)
namespace gr {

// An MPI communicator as Fortran has it, and as MPI_Comm_c2f() gives it. The library links no MPI,
// and calls the one that the process has loaded. <graphrun/with_mpi.h> takes an MPI_Comm itself.
struct MpiHandle {
  int fortran = -1;
};

// Long, since a rank may be busy with its simulation.
inline constexpr double kMpiTimeoutSeconds = 1800;

// Every rank of the communicator calls it. The job works on a copy, so that its messages stay apart
// from the host's, and calls MPI only from the threads that call the library. It never aborts the
// program. A wait for a rank that has failed, or has destroyed its result, ends with an error.
std::shared_ptr<Communicator> JoinMpi(MpiHandle ranks, double timeout_seconds = kMpiTimeoutSeconds);

}  // namespace gr
#pragma GCC visibility pop
