graphrun_add_tests(data .)
target_link_libraries(data_tests PRIVATE ZLIB::ZLIB)
