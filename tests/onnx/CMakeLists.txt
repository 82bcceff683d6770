graphrun_add_tests(onnx . INTERNALS)
target_include_directories(onnx_tests SYSTEM PRIVATE ${generated_dir})
target_link_libraries(onnx_tests PRIVATE protobuf::libprotobuf)
