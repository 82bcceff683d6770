add_subdirectory(bindings)
add_subdirectory(cuda_kernels)
add_subdirectory(engine)
add_subdirectory(placer)
