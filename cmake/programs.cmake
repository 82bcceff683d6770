# The graphrun command and the examples.

file(GLOB cli_sources CONFIGURE_DEPENDS runtime/cli/*.cc)
if(cli_sources)
  find_package(CLI11 REQUIRED)
  add_executable(graphrun_cli ${cli_sources})
  set_target_properties(graphrun_cli PROPERTIES OUTPUT_NAME graphrun)
  target_link_libraries(graphrun_cli PRIVATE graphrun CLI11::CLI11 fmt::fmt
                                             nlohmann_json::nlohmann_json)
endif()

if(GRAPHRUN_EXAMPLES)
  file(GLOB examples CONFIGURE_DEPENDS examples/*.cc)
  foreach(source ${examples})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE graphrun::graphrun)
  endforeach()
endif()
