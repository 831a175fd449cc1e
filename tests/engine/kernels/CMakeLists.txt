inferd_test(kernels_test PER_BACKEND
  SOURCES kernel_check.cc loops_test.cc products_test.cc
  DEPS inferd_run_graph)
add_test(NAME chain_test.opencl COMMAND kernels_test --gtest_filter=*Chain*)
set_tests_properties(chain_test.opencl PROPERTIES
  ENVIRONMENT "INFERD_TEST_BACKEND=opencl;POCL_WORK_GROUP_METHOD=cbs")
