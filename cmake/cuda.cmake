# libgraphrun_cuda: the module that libgraphrun loads when it finds a GPU.

if(NOT GRAPHRUN_CUDA)
  return()
endif()

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(NOT (CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY AND NCCL_INCLUDE_DIR))
  message(STATUS "graphrun: no CUDA module, as it needs CUDA 13, cuDNN 9 and NCCL")
  return()
endif()

set(GRAPHRUN_CUDA_ARCHITECTURES "" CACHE STRING
    "The GPUs to compile kernels for, such as 90-real; by default all from compute capability 8.0 on")
if(GRAPHRUN_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${GRAPHRUN_CUDA_ARCHITECTURES})
else()
  # Native code for each family, since a driver refuses the PTX of a newer toolkit. All come from one
  # PTX, which halves the time, and which CMake cannot express.
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  foreach(code sm_80 sm_90 sm_100 sm_120 compute_80)
    list(APPEND cuda_targets --generate-code=arch=compute_80,code=${code})
  endforeach()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
# CMake knows nvcc's flag for C++20 only from 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)

# An FMA is written by hand or not at all, as on the CPU.
add_library(graphrun_cuda_settings INTERFACE)
target_compile_options(graphrun_cuda_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--fmad=false;${cuda_targets}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-ffp-contract=off>")
target_include_directories(graphrun_cuda_settings SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR}
  ${RANDOM123_INCLUDE_DIR})
# NCCL is loaded only when a run needs it.
target_link_libraries(graphrun_cuda_settings INTERFACE
  graphrun_helpers CUDA::cudart_static CUDA::cublasLt CUDA::nvrtc ${CUDNN_LIBRARY}
  ${CMAKE_DL_LIBS})

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS runtime/cuda/kernels/*.cu runtime/cuda/kernels/*.cc)
file(GLOB module_sources CONFIGURE_DEPENDS runtime/cuda/module/*.cu runtime/cuda/module/*.cc)

# The headers of generated loops, as entries of a table for NVRTC.
set(loop_headers "")
foreach(header base/limits.h graph/half.h ops/host_device.h ops/scalar.h
               runtime/cuda/kernels/indexing.h runtime/cuda/kernels/loop.h)
  file(READ ${PROJECT_SOURCE_DIR}/${header} text)
  string(APPEND loop_headers "{\"graphrun/${header}\", R\"header(${text})header\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/cuda/loop_headers.new "${loop_headers}")
configure_file(${PROJECT_BINARY_DIR}/cuda/loop_headers.new cuda/loop_headers.inc COPYONLY)

add_library(graphrun_cuda_kernels OBJECT ${kernel_sources})
target_include_directories(graphrun_cuda_kernels PRIVATE ${PROJECT_BINARY_DIR}/cuda)
set_target_properties(graphrun_cuda_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(graphrun_cuda_kernels PUBLIC graphrun_cuda_settings)

add_library(graphrun_cuda MODULE ${module_sources})
target_compile_definitions(graphrun_cuda PRIVATE GRAPHRUN_VERSION="${PROJECT_VERSION}")
target_link_libraries(graphrun_cuda PRIVATE graphrun_cuda_kernels graphrun)
target_link_options(graphrun_cuda PRIVATE LINKER:--no-undefined LINKER:--as-needed)
