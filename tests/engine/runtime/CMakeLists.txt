inferd_library(inferd_run_graph
  SOURCES ${PROJECT_SOURCE_DIR}/tests/support/run_graph.cc
  DEPS inferd_runtime inferd_test_device)
