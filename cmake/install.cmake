# What `cmake --install` copies. Nothing in it names the prefix, so the result can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

# Sets `result` to the way from one folder of the installation to another.
function(graphrun_relative_path result from to)
  cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from})
  set(${result} ${to} PARENT_SCOPE)
endfunction()

# The library and the command.
graphrun_relative_path(bin_to_lib ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR})
set_property(TARGET graphrun_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(graphrun_cli PROPERTIES EXPORT_NAME cli)
set_target_properties(graphrun graphrun_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS graphrun graphrun_cli EXPORT graphrun
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET graphrun_cuda)
  set_target_properties(graphrun_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS graphrun_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)
endif()

# The public headers are the three that users include, and all that those include in turn.
set(headers_dir ${CMAKE_INSTALL_INCLUDEDIR}/graphrun)
set(unread graphrun.h bindings/c/c_api.h)
install(FILES ${unread} bindings/c/with_mpi.h DESTINATION ${headers_dir})
set(included_headers "")
while(unread)
  list(POP_FRONT unread header)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(STRINGS ${header} includes REGEX "^#include \"graphrun/")
  list(TRANSFORM includes REPLACE "^#include \"graphrun/([^\"]+)\".*" "\\1")
  list(REMOVE_ITEM includes ${included_headers})
  list(APPEND included_headers ${includes})
  list(APPEND unread ${includes})
endwhile()
foreach(header ${included_headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${headers_dir}/${folder})
endforeach()
install(FILES proto/graph.proto proto/cluster.proto DESTINATION ${headers_dir}/proto)

# The Fortran module as source and, for builds without CMake, as this compiler has made it.
install(FILES ${GRAPHRUN_FORTRAN_SOURCE} DESTINATION ${headers_dir})
if(TARGET graphrun_fortran)
  install(TARGETS graphrun_fortran)
  install(FILES ${PROJECT_BINARY_DIR}/graphrun_fortran/graphrun.mod DESTINATION ${headers_dir})
endif()

# The CMake package. The library's own dependencies are all private, so it needs to find none.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/graphrun)
install(EXPORT graphrun NAMESPACE graphrun:: FILE graphrunTargets.cmake DESTINATION ${package_dir})
graphrun_relative_path(package_to_headers ${package_dir} ${headers_dir})
configure_file(cmake/graphrunConfig.cmake.in graphrunConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/graphrunConfig.cmake cmake/fortran_target.cmake
        DESTINATION ${package_dir})
write_basic_package_version_file(graphrunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/graphrunConfigVersion.cmake DESTINATION ${package_dir})

graphrun_relative_path(pc_to_include ${CMAKE_INSTALL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_INCLUDEDIR})
configure_file(cmake/graphrun.pc.in graphrun.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/graphrun.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The command writes its own shell completion, which a build for another machine cannot ask it for.
if(NOT CMAKE_CROSSCOMPILING)
  set(shells bash zsh fish)
  set(scripts bash-completion/completions/graphrun zsh/site-functions/_graphrun
              fish/vendor_completions.d/graphrun.fish)
  foreach(shell script IN ZIP_LISTS shells scripts)
    set(written ${PROJECT_BINARY_DIR}/completion.${shell})
    add_custom_command(TARGET graphrun_cli POST_BUILD BYPRODUCTS ${written}
                       COMMAND graphrun_cli completion ${shell} > ${written} VERBATIM)
    cmake_path(GET script PARENT_PATH folder)
    cmake_path(GET script FILENAME name)
    install(FILES ${written} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name})
  endforeach()
  # Debian's zsh reads site-functions only under /usr/local.
  install(FILES ${PROJECT_BINARY_DIR}/completion.zsh RENAME _graphrun
          DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
endif()

set(manual_dir ${CMAKE_INSTALL_DATADIR}/doc/graphrun)
install(FILES README.md CHANGELOG.md DESTINATION ${manual_dir})
install(DIRECTORY docs examples DESTINATION ${manual_dir})
