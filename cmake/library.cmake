# libgraphrun: every layer except the command line and the CUDA module.

# Only Protobuf's own package knows of Abseil, which it needs from version 22. Debian 12 has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(TBB REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(FastFloat REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(Threads REQUIRED)
find_package(wxWidgets 3.2 REQUIRED COMPONENTS base)
# Debian's CMake package of libzip asks for its command-line tools too.
find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
# oneDNN's own CMake package asks for OpenCL, which the CPU engine does not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

include(${CMAKE_CURRENT_LIST_DIR}/schemas.cmake)

# Private, and without state, so that the command and the CUDA module can have copies of their own.
set(helper_sources base/files.cc base/memory.cc base/messages.cc base/text.cc
                   base/json_text.cc)
list(TRANSFORM helper_sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(graphrun_helpers STATIC ${helper_sources})
target_include_directories(graphrun_helpers PUBLIC ${GRAPHRUN_INCLUDE_DIR})
target_link_libraries(graphrun_helpers PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json)

list(TRANSFORM GRAPHRUN_LAYERS APPEND /*.cc OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "^(cli|bindings/python|runtime/cuda/kernels|runtime/cuda/module)/")
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
list(REMOVE_ITEM sources ${helper_sources})

# Tests of the library's insides link these in its place.
add_library(graphrun_objects OBJECT ${sources} ${generated_sources})
graphrun_join_sources(graphrun_objects ${sources})
target_compile_definitions(graphrun_objects PRIVATE GRAPHRUN_VERSION="${PROJECT_VERSION}")
target_include_directories(graphrun_objects SYSTEM
  PRIVATE ${generated_dir} ${DNNL_INCLUDE_DIR} ${RANDOM123_INCLUDE_DIR} ${ZIP_INCLUDE_DIR}
          ${wxWidgets_INCLUDE_DIRS})
target_link_libraries(graphrun_objects
  PUBLIC graphrun_helpers
  PRIVATE protobuf::libprotobuf TBB::tbb hwy::hwy nlohmann_json::nlohmann_json ZLIB::ZLIB
          JPEG::JPEG PNG::PNG FastFloat::fast_float OpenSSL::SSL Threads::Threads
          ${DNNL_LIBRARY} ${ZIP_LIBRARY} ${wxWidgets_LIBRARIES} ${CMAKE_DL_LIBS})
# It stays apart, so that no other file sees the macros of wxWidgets.
set_source_files_properties(data/tables/decode.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS "${wxWidgets_DEFINITIONS}")
# One of its functions runs while the library is being loaded, before the sanitizers work. And
# without the PLT, gold would have it run even before the C library can be called.
set_source_files_properties(base/cores.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-fno-sanitize=all;-fplt")
if(GRAPHRUN_SANITIZE MATCHES thread)
  # The file says why.
  set_source_files_properties(base/team.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS -fno-sanitize=thread COMPILE_DEFINITIONS GRAPHRUN_TELL_THREAD_SANITIZER)
endif()

# Only what a public header declares, between its visibility pragmas, is exported.
set_target_properties(graphrun_helpers graphrun_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

add_library(graphrun SHARED)
add_library(graphrun::graphrun ALIAS graphrun)
target_link_libraries(graphrun PRIVATE graphrun_objects)
target_compile_features(graphrun PUBLIC cxx_std_20)
target_include_directories(graphrun PUBLIC $<BUILD_INTERFACE:${GRAPHRUN_INCLUDE_DIR}>)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# A host's own gr::Graph must not stand in for ours. And the library stays once it is loaded, since
# protobuf keeps our schemas and TBB's threads may still be in our code.
target_link_options(graphrun PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions
                                     LINKER:-z,nodelete)
# Structs of options grow from one minor version to the next, so programs must be compiled again.
set_target_properties(graphrun PROPERTIES LINK_DEPENDS ${exports} VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
