# Makes graphrun::fortran, if the project has Fortran. A .mod file belongs to one compiler, so each
# project compiles the module for itself.
function(graphrun_add_fortran source)
  if(NOT CMAKE_Fortran_COMPILER_LOADED OR TARGET graphrun_fortran)
    return()
  endif()
  set(modules ${CMAKE_CURRENT_BINARY_DIR}/graphrun_fortran)
  file(MAKE_DIRECTORY ${modules})
  add_library(graphrun_fortran STATIC ${ARGN} ${source})
  add_library(graphrun::fortran ALIAS graphrun_fortran)
  set_target_properties(graphrun_fortran PROPERTIES Fortran_MODULE_DIRECTORY ${modules}
                        Fortran_FORMAT FREE POSITION_INDEPENDENT_CODE ON)
  target_include_directories(graphrun_fortran INTERFACE ${modules})
  target_link_libraries(graphrun_fortran PRIVATE graphrun::graphrun)
endfunction()
