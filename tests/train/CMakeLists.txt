graphrun_add_tests(train .)
