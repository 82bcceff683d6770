# A sanitized library works only in programs that are sanitized too.
if(GRAPHRUN_SANITIZE)
  return()
endif()
foreach(name c.openmpi c.mpich fortran.openmpi fortran.mpich python.openmpi python.mpich heat.openmpi)
  string(REPLACE . ";" arguments ${name})
  add_test(NAME mpi.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${arguments}
           ${PROJECT_BINARY_DIR} $<$<BOOL:${GRAPHRUN_PYTHON}>:${Python_EXECUTABLE}>)
  set_tests_properties(mpi.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 PROCESSORS 2)
endforeach()

# It is compiled here too, so that the linter knows its flags.
if(MPI_C_FOUND)
  add_library(mpi_ranks_check OBJECT ranks.c)
  target_link_libraries(mpi_ranks_check PRIVATE graphrun MPI::MPI_C)
endif()
