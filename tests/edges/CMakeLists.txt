graphrun_add_tests(edges .)
