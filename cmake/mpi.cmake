# The example that trains inside an MPI program. The library itself needs no MPI.

if(GRAPHRUN_EXAMPLES)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  if(MPI_CXX_FOUND)
    add_executable(mpi_simulation examples/mpi_simulation.cc)
    target_link_libraries(mpi_simulation PRIVATE graphrun::graphrun MPI::MPI_CXX)
  endif()
endif()
