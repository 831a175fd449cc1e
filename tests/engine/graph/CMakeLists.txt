inferd_test(graph_test SOURCES builder_test.cc evaluator_test.cc expr_test.cc DEPS inferd_graph)
