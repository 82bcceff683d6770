# A sanitized library works only in programs that are sanitized too.
if(NOT (GRAPHRUN_INSTALL AND PROJECT_IS_TOP_LEVEL) OR GRAPHRUN_SANITIZE)
  return()
endif()

set(tools CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} PROTOC=$<TARGET_FILE:protobuf::protoc>)
foreach(case command cmake fortran pkg_config headers exports deb)
  add_test(NAME install.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${case} ${PROJECT_BINARY_DIR})
  set_tests_properties(install.${case} PROPERTIES ENVIRONMENT "${tools}" SKIP_RETURN_CODE 77
                       TIMEOUT 300 LABELS install)
endforeach()
