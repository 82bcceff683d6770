graphrun_add_tests(properties . INTERNALS)
target_link_libraries(properties_tests PRIVATE file_makers)
