# Every header is included as "graphrun/<layer>/<file>.h", here and by users, so that none collides
# with a host's own graph/ or ops/ folder. In the build tree that prefix is a folder of links.

set(GRAPHRUN_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${GRAPHRUN_INCLUDE_DIR}/graphrun)
foreach(entry graph ops placer runtime runtime/graphrun.h runtime/c_api.h)
  get_filename_component(name ${entry} NAME)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${GRAPHRUN_INCLUDE_DIR}/graphrun/${name} SYMBOLIC)
endforeach()
