graphrun_add_tests(train .)
add_dependencies(train_tests graphrun_cli)
