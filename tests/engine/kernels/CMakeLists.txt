inferd_test(kernels_test PER_BACKEND
  SOURCES kernel_check.cc loops_test.cc products_test.cc
  DEPS inferd_run_graph)
