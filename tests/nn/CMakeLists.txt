graphrun_add_tests(nn .)
