# Runs when a wheel is installed into its folder: copies the command, the module and the libraries
# that they need. Each library gets a name of its own, since a process loads only one of each name,
# and PyTorch, TensorFlow and Python itself bring other versions of some.

cmake_minimum_required(VERSION 3.22)
set(package "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/graphrun")
file(MAKE_DIRECTORY ${package}/bin ${package}/lib)

# These are on every system.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${command} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|z|gcc_s|stdc\\+\\+))\\.so")

set(renames "")
set(own_names "")
foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  string(REGEX REPLACE "\\.so" "-wheel-graphrun.so" own_name ${name})
  list(APPEND own_names ${own_name})
  list(APPEND renames --replace-needed ${name} ${own_name})
endforeach()

function(graphrun_bundle from to search_path)
  file(REAL_PATH ${from} from)
  file(COPY_FILE ${from} ${to})
  file(CHMOD ${to} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                               WORLD_READ WORLD_EXECUTE)
  execute_process(COMMAND ${patchelf} ${renames} ${ARGN} ${to} COMMAND_ERROR_IS_FATAL ANY)
  # Unlike a RUNPATH, this lets Python's own search path count too. So a conda environment gets its
  # own C++ library, which its other packages may need, whichever is imported first.
  execute_process(COMMAND ${patchelf} --force-rpath --set-rpath ${search_path} ${to}
                  COMMAND_ERROR_IS_FATAL ANY)
endfunction()

foreach(library own_name IN ZIP_LISTS libraries own_names)
  graphrun_bundle(${library} ${package}/lib/${own_name} $ORIGIN --set-soname ${own_name})
endforeach()
graphrun_bundle(${command} ${package}/bin/graphrun $ORIGIN/../lib)
cmake_path(GET module FILENAME name)
graphrun_bundle(${module} ${package}/${name} $ORIGIN/lib)
if(cuda_module)
  # NVIDIA's libraries stay where the build found them.
  execute_process(COMMAND ${patchelf} --print-rpath ${cuda_module} COMMAND_ERROR_IS_FATAL ANY
                  OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE)
  graphrun_bundle(${cuda_module} ${package}/lib/libgraphrun_cuda.so $ORIGIN:${folders})
endif()
