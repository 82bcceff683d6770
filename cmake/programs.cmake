# The graphrun command and the examples.

find_package(CLI11 REQUIRED)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
# The library hides its own copy of the table of flags.
file(GLOB option_sources CONFIGURE_DEPENDS train/options/*.cc)
list(APPEND cli_sources ${option_sources})
add_executable(graphrun_cli ${cli_sources})
add_executable(graphrun::cli ALIAS graphrun_cli)
set_target_properties(graphrun_cli PROPERTIES OUTPUT_NAME graphrun)
target_compile_definitions(graphrun_cli PRIVATE GRAPHRUN_VERSION="${PROJECT_VERSION}")
target_link_libraries(graphrun_cli PRIVATE graphrun graphrun_helpers CLI11::CLI11
                                           nlohmann_json::nlohmann_json)
# The parser runs once, and optimising it would take longer than the rest of the command's build.
set_source_files_properties(cli/parser.cc PROPERTIES COMPILE_OPTIONS -O0)
list(FILTER cli_sources EXCLUDE REGEX "/parser.cc$")
graphrun_join_sources(graphrun_cli ${cli_sources})

if(GRAPHRUN_EXAMPLES)
  file(GLOB examples CONFIGURE_DEPENDS examples/*.c examples/*.cc)
  list(FILTER examples EXCLUDE REGEX "/mpi_[^/]*$")  # See mpi.cmake.
  foreach(source ${examples})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE graphrun::graphrun)
    if(EXISTS ${PROJECT_SOURCE_DIR}/examples/graphs/${name}.pbtxt)
      list(APPEND GRAPHRUN_GRAPH_EXAMPLES ${name})
      list(APPEND write_graphs COMMAND ${name} --graph-only)
    endif()
  endforeach()
  # Writes the files in examples/graphs afresh.
  add_custom_target(example_graphs ${write_graphs}
                    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/examples/graphs)
endif()
