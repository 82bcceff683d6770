add_executable(placer_benchmark placer_benchmark.cc)
target_link_libraries(placer_benchmark PRIVATE graphrun fmt::fmt)
