graphrun_add_tests(cli .)
target_link_libraries(cli_tests PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(cli_tests graphrun_cli ${GRAPHRUN_GRAPH_EXAMPLES})
