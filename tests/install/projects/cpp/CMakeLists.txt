# A user's project. It names no language standard, so graphrun's target has to bring its own.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

if(GRAPHRUN_GIT)
  include(FetchContent)
  FetchContent_Declare(graphrun GIT_REPOSITORY ${GRAPHRUN_GIT} GIT_TAG ${GRAPHRUN_COMMIT})
  FetchContent_MakeAvailable(graphrun)
else()
  find_package(graphrun 0.1 REQUIRED)
endif()

add_executable(fit_line fit_line.cc)
target_include_directories(fit_line PRIVATE .)
target_compile_options(fit_line PRIVATE -Wall -Wextra -Werror -Wno-missing-field-initializers)
target_link_libraries(fit_line PRIVATE graphrun::graphrun)

add_custom_target(list_devices ALL COMMAND graphrun::cli devices)
