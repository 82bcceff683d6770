# Other folders make files too.
file(GLOB maker_sources CONFIGURE_DEPENDS makers/*.cc)
add_library(file_makers STATIC ${maker_sources})
target_link_libraries(file_makers PUBLIC test_settings JPEG::JPEG PNG::PNG PRIVATE ZLIB::ZLIB)

graphrun_add_tests(data . INTERNALS)
target_link_libraries(data_tests PRIVATE file_makers)
add_dependencies(data_tests graphrun_cli)
if(GRAPHRUN_EXAMPLES)
  add_dependencies(data_tests csv_regression)
  target_compile_definitions(data_tests PRIVATE GRAPHRUN_HAS_EXAMPLES)
endif()
