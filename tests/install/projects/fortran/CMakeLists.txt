cmake_minimum_required(VERSION 3.22)
project(from_fortran LANGUAGES Fortran)

find_package(graphrun REQUIRED)
add_executable(fit ../../../bindings/same_bytes/fit.f90)
target_link_libraries(fit PRIVATE graphrun::fortran)
