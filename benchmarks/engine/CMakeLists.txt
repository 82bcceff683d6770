add_executable(engine_benchmark engine_benchmark.cc)
target_link_libraries(engine_benchmark PRIVATE graphrun graphrun_helpers TBB::tbb)

add_executable(lengths_benchmark lengths_benchmark.cc)
target_link_libraries(lengths_benchmark PRIVATE graphrun graphrun_helpers)

add_executable(fma_benchmark fma_benchmark.cc)
target_include_directories(fma_benchmark PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fma_benchmark PRIVATE graphrun_helpers hwy::hwy Threads::Threads)
