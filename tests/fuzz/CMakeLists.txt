set(described ${CMAKE_CURRENT_BINARY_DIR}/schemas.pb)
set(schemas schema/graph.proto schema/cluster.proto proto/onnx.proto)
list(TRANSFORM schemas PREPEND ${generated_dir}/graphrun/)
add_custom_command(
  OUTPUT ${described}
  COMMAND protobuf::protoc -I${generated_dir} --descriptor_set_out=${described} ${schemas}
  DEPENDS ${schemas})

file(GLOB target_sources CONFIGURE_DEPENDS targets/*.cc)
add_library(fuzz_targets STATIC ${target_sources} ${described})
graphrun_join_sources(fuzz_targets ${target_sources})
target_link_libraries(fuzz_targets PUBLIC test_support op_cases file_makers graphrun_objects
                      PRIVATE protobuf::libprotobuf)
target_include_directories(fuzz_targets SYSTEM PRIVATE ${generated_dir})
target_compile_definitions(fuzz_targets PRIVATE GRAPHRUN_SCHEMAS="${described}")

graphrun_add_tests(fuzz . INTERNALS)
target_link_libraries(fuzz_tests PRIVATE fuzz_targets)

# scripts/fuzz builds and runs this.
if(GRAPHRUN_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer program/main.cc)
  target_link_libraries(fuzzer PRIVATE fuzz_targets graphrun_objects)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
