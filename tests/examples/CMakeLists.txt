if(GRAPHRUN_EXAMPLES)
  graphrun_add_tests(examples .)
  add_dependencies(examples_tests ${GRAPHRUN_GRAPH_EXAMPLES} custom_op custom_step fashion_resnet
                   text_transformer train_from_c burgers_pinn force_field lorenz_forecast)
endif()
