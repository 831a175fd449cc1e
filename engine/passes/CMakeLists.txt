inferd_library(inferd_passes
  SOURCES
    attention_pattern.cc
    batch_proof.cc
    fuse.cc
    grouping.cc
    half_precision.cc
    optimize.cc
    pack_operands.cc
    rewriter.cc
  DEPS inferd_graph)
