# A program of its own, as it replaces operator new.
graphrun_add_tests(allocations .)
target_link_libraries(allocations_tests PRIVATE ${CMAKE_DL_LIBS})
