# A user's project that has no C++ at all.
cmake_minimum_required(VERSION 3.22)
project(outside_c LANGUAGES C)

find_package(graphrun REQUIRED)
add_executable(train_from_c ../../../../examples/train_from_c.c)
target_link_libraries(train_from_c PRIVATE graphrun::graphrun)
