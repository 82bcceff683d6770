graphrun_add_tests(formats .)

# Run it when a format gets a new version, and keep the older samples as they are.
add_executable(write_format_samples EXCLUDE_FROM_ALL writer/write_samples.cc)
target_link_libraries(write_format_samples PRIVATE test_settings graphrun)
