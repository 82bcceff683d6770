graphrun_add_tests(workers .)
