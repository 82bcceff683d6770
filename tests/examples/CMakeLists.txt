if(GRAPHRUN_EXAMPLES)
  graphrun_add_tests(examples .)
  add_dependencies(examples_tests ${GRAPHRUN_GRAPH_EXAMPLES} custom_step fashion_resnet
                   text_transformer)
endif()
