graphrun_add_tests(workers . INTERNALS)
add_dependencies(workers_tests graphrun_cli)

foreach(name namespaces.train namespaces.cut mpi.command mpi.example)
  string(REPLACE . ";" script_and_case ${name})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script_and_case} ${PROJECT_BINARY_DIR}/bin)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
