inferd_library(inferd_passes
  SOURCES
    batch_proof.cc
    half_precision.cc
    optimize.cc
    rewriter.cc
  DEPS inferd_graph)
