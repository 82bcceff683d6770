# The same tests twice: cuda_kernels_tests on a GPU, where there is one, and cuda_bodies_tests with
# the kernels compiled as C++, their threads run on the host, and stand-ins for the libraries.
if(NOT TARGET graphrun_cuda_kernels)
  return()
endif()

function(graphrun_add_kernel_tests name suite)
  add_executable(${name} kernels_test.cc attention_test.cc cases.cc run_node.cc ${ARGN})
  target_compile_definitions(${name} PRIVATE KERNEL_SUITE=${suite})
  target_link_libraries(${name} PRIVATE op_cases test_support graphrun_objects GTest::gmock_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

graphrun_add_kernel_tests(cuda_kernels_tests KernelsOnGpu gpu_machine.cc launches_test.cc
                         plain_parts_test.cc rtc_test.cc)
target_link_libraries(cuda_kernels_tests PRIVATE graphrun_cuda_kernels)

find_package(OpenBLAS REQUIRED)
file(GLOB bodies CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/*.cu)
file(GLOB factories CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/*.cc)
set_source_files_properties(${bodies} PROPERTIES LANGUAGE CXX)
# The sanitizers cannot follow its jumps between stacks.
set_source_files_properties(host_threads.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
add_library(cuda_bodies OBJECT ${bodies} ${factories} host_threads.cc host_libraries.cc host_loops.cc)
set_source_files_properties(host_loops.cc PROPERTIES COMPILE_DEFINITIONS
  "HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";HOST_INCLUDES=\"${GRAPHRUN_INCLUDE_DIR}\"")
target_compile_options(cuda_bodies PRIVATE -fno-strict-aliasing)
# Otherwise every multiplication is a call.
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"fma\"); }" GRAPHRUN_HOST_FMA)
if(GRAPHRUN_HOST_FMA)
  target_compile_options(cuda_bodies PRIVATE -mfma)
endif()
target_include_directories(cuda_bodies PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(cuda_bodies SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR}
                                                      ${OpenBLAS_INCLUDE_DIRS})
target_link_libraries(cuda_bodies PUBLIC graphrun_helpers ${OpenBLAS_LIBRARIES})
graphrun_add_kernel_tests(cuda_bodies_tests KernelsOnHost host_machine.cc steps_test.cc
                         ../delayed_device.cc)
target_link_libraries(cuda_bodies_tests PRIVATE cuda_bodies)
