# The CUDA module needs the shared library, so tests that look inside are a program of their own.
graphrun_add_tests(gpu .)
graphrun_add_tests(queue queue INTERNALS)
target_sources(queue_tests PRIVATE delayed_device.cc)

# Stands in for the NVIDIA driver, to test what is said about an old or broken one.
add_library(fake_driver SHARED fake_driver/driver.cc)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fake_driver)
add_executable(share_gpus fake_driver/share_gpus.cc)
target_link_libraries(share_gpus PRIVATE graphrun)
add_dependencies(gpu_tests fake_driver share_gpus graphrun_cli)

add_executable(time_graphrun benchmark/time_graphrun.cc)
target_include_directories(time_graphrun PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(time_graphrun PRIVATE graphrun graphrun_helpers)
if(TARGET graphrun_cuda)
  add_dependencies(gpu_tests graphrun_cuda)
  add_dependencies(time_graphrun graphrun_cuda)
endif()
