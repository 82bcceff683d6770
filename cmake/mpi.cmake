# The example that trains inside an MPI program. The library itself needs no MPI.

set_source_files_properties(runtime/workers/gloo_links.cc PROPERTIES COMPILE_OPTIONS
                            -idirafter${CMAKE_CURRENT_LIST_DIR}/gloo_include)
