inferd_library(inferd_random_graph
  SOURCES ../../support/layers.cc ../../support/random_graph.cc ../../support/random_inputs.cc
  DEPS inferd_graph)

inferd_test(passes_test
  SOURCES batch_proof_test.cc half_precision_test.cc optimize_test.cc
  DEPS inferd_passes inferd_random_graph)

inferd_test(random_graph_test PER_BACKEND
  SOURCES random_graph_test.cc
  DEPS inferd_random_graph inferd_run_graph)
