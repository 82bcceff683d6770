# The table of op cases and the reference kernels, for the tests of every back end.
file(GLOB reference_sources CONFIGURE_DEPENDS reference/*.cc)
file(GLOB case_sources CONFIGURE_DEPENDS cases/*.cc)
add_library(op_cases STATIC ${reference_sources} ${case_sources})
target_link_libraries(op_cases PUBLIC test_support)
# The references are plain loops, and the tests wait for them.
set_source_files_properties(${reference_sources} PROPERTIES COMPILE_OPTIONS -O1)

graphrun_add_tests(ops .)
if(TARGET ops_tests)
  target_link_libraries(ops_tests PRIVATE op_cases)
endif()
