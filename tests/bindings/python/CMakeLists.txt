# Shows as skipped unless the Python in GRAPHRUN_TEST_PYTHON, or else python3, has PyTorch.
add_test(NAME python.export COMMAND sh -c
  "exec \"\${GRAPHRUN_TEST_PYTHON:-python3}\" -B \"$0\"" ${CMAKE_CURRENT_SOURCE_DIR}/export_test.py)
set_tests_properties(python.export PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
  ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bindings/python)

if(GRAPHRUN_PYTHON)
  add_test(NAME python.session COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/session_test.py)
  set_tests_properties(python.session PROPERTIES TIMEOUT 300
                       ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
else()
  add_test(NAME python.session COMMAND sh -c "exit 77")
  set_tests_properties(python.session PROPERTIES SKIP_RETURN_CODE 77)
endif()
