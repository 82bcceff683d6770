# Every header is included as "graphrun/<layer>/<file>.h", here and by users, so that none collides
# with a host's own graph/ or ops/ folder. In the build tree that prefix is a folder of links.

set(GRAPHRUN_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${GRAPHRUN_INCLUDE_DIR}/graphrun)
set(GRAPHRUN_LAYERS base graph ops nn onnx placer runtime data train cli bindings)
foreach(entry ${GRAPHRUN_LAYERS} graphrun.h bindings/c/c_api.h bindings/c/with_mpi.h)
  get_filename_component(name ${entry} NAME)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${GRAPHRUN_INCLUDE_DIR}/graphrun/${name} SYMBOLIC)
endforeach()
