# Generates the protobuf classes: sets generated_dir and generated_sources.

set(generated_dir ${PROJECT_BINARY_DIR}/generated)
set(generated_sources "")

# The virtual folder keeps the schemas' names apart from a host's in protobuf's global pool.
function(graphrun_add_schema schema)
  get_filename_component(folder ${schema} DIRECTORY)
  get_filename_component(stem ${schema} NAME_WE)
  set(output ${generated_dir}/graphrun/proto/${stem}.pb)
  add_custom_command(
    OUTPUT ${output}.cc ${output}.h
    COMMAND protobuf::protoc -Igraphrun/proto=${folder} --cpp_out=${generated_dir}
            graphrun/proto/${stem}.proto
    DEPENDS ${schema})
  set(generated_sources ${generated_sources} ${output}.cc PARENT_SCOPE)
endfunction()

file(GLOB schemas CONFIGURE_DEPENDS proto/*.proto runtime/observe/*.proto)
foreach(schema ${schemas})
  graphrun_add_schema(${schema})
endforeach()

# The system's ONNX schema, under a package name of our own, so that a host may link any libonnx.
find_file(ONNX_SCHEMA onnx/onnx.proto REQUIRED)
file(READ ${ONNX_SCHEMA} onnx_schema)
string(REPLACE "package onnx;" "package gr.onnx_proto;" onnx_schema "${onnx_schema}")
file(WRITE ${generated_dir}/onnx.proto.new "${onnx_schema}")
configure_file(${generated_dir}/onnx.proto.new ${generated_dir}/onnx.proto COPYONLY)
graphrun_add_schema(${generated_dir}/onnx.proto)
