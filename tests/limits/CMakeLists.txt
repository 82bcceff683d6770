graphrun_add_tests(limits .)
add_dependencies(limits_tests graphrun_cli)
