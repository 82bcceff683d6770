# The Python package's module, and with scikit-build-core the rest of the wheel.

if(NOT (GRAPHRUN_PYTHON OR SKBUILD))
  return()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir COMMAND_ERROR_IS_FATAL ANY
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB python_sources CONFIGURE_DEPENDS bindings/python/core/*.cc)
nanobind_add_module(graphrun_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN graphrun ${python_sources})
target_link_libraries(graphrun_python PRIVATE graphrun graphrun_helpers)
set(package ${PROJECT_BINARY_DIR}/python/graphrun)
set_target_properties(graphrun_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

if(NOT SKBUILD)
  # So that PYTHONPATH=build/python serves.
  file(MAKE_DIRECTORY ${package})
  file(GLOB files CONFIGURE_DEPENDS bindings/python/graphrun/*.py*)
  foreach(file ${files})
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
  endforeach()
  return()
endif()

find_program(PATCHELF patchelf REQUIRED NO_CACHE)
set(cuda_module "")
if(TARGET graphrun_cuda)
  set(cuda_module $<TARGET_FILE:graphrun_cuda>)
endif()
install(CODE "
  set(patchelf [[${PATCHELF}]])
  set(command [[$<TARGET_FILE:graphrun_cli>]])
  set(module [[$<TARGET_FILE:graphrun_python>]])
  set(cuda_module [[${cuda_module}]])
  include([[${CMAKE_CURRENT_LIST_DIR}/wheel.cmake]])")
