# The manual's own compiler commands could not link against a library with sanitizers.
if(GRAPHRUN_SANITIZE)
  return()
endif()

graphrun_add_tests(docs .)
add_dependencies(docs_tests graphrun_cli)
target_link_libraries(docs_tests PRIVATE nlohmann_json::nlohmann_json PNG::PNG ZLIB::ZLIB)
set_source_files_properties(run_page.cc PROPERTIES COMPILE_DEFINITIONS
  "GRAPHRUN_BUILD_DIR=\"${PROJECT_BINARY_DIR}\";GRAPHRUN_COMPILER=\"${CMAKE_CXX_COMPILER}\"")

# The pages decide which tests there are, and CTest lists those again only for a newer program.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(TARGET docs_tests APPEND PROPERTY LINK_DEPENDS ${pages})
