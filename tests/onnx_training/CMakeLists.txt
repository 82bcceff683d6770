graphrun_add_tests(onnx_training .)
target_sources(onnx_training_tests PRIVATE ../cli/command.cc)
target_link_libraries(onnx_training_tests PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(onnx_training_tests graphrun_cli)
