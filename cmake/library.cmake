# libgraphrun: every layer except the command line and the CUDA module.

find_package(Protobuf REQUIRED)
find_package(TBB REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(FastFloat REQUIRED)
find_package(Gloo REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# oneDNN's own CMake package asks for OpenCL, which the CPU engine does not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

include(${CMAKE_CURRENT_LIST_DIR}/schemas.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS graph/*.cc ops/*.cc placer/*.cc runtime/*.cc)
list(FILTER sources EXCLUDE REGEX "/(runtime/cli|ops/cuda|runtime/devices/cuda)/")

add_library(graphrun SHARED ${sources} ${generated_sources})
add_library(graphrun::graphrun ALIAS graphrun)
target_compile_features(graphrun PUBLIC cxx_std_20)
target_compile_definitions(graphrun PRIVATE GRAPHRUN_VERSION="${PROJECT_VERSION}")
target_include_directories(graphrun PUBLIC ${GRAPHRUN_INCLUDE_DIR})
target_include_directories(graphrun SYSTEM
  PRIVATE ${generated_dir} ${DNNL_INCLUDE_DIR} ${RANDOM123_INCLUDE_DIR})
target_link_libraries(graphrun
  PRIVATE protobuf::libprotobuf TBB::tbb fmt::fmt hwy::hwy nlohmann_json::nlohmann_json ZLIB::ZLIB
          JPEG::JPEG PNG::PNG FastFloat::fast_float gloo Threads::Threads
          ${DNNL_LIBRARY} ${OpenMP_CXX_LIBRARIES} ${CMAKE_DL_LIBS})
