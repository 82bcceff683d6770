graphrun_add_tests(workers . INTERNALS)
target_link_libraries(workers_tests PRIVATE OpenSSL::SSL)
add_dependencies(workers_tests graphrun_cli)

foreach(name namespaces.train namespaces.pods namespaces.cut namespaces.listen mpi.command
             mpi.example slurm.shells slurm.tasks)
  string(REPLACE . ";" script_and_case ${name})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script_and_case} ${PROJECT_BINARY_DIR}/bin)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
