inferd_library(inferd_graph
  SOURCES
    builder.cc builder_indexing.cc builder_maps.cc builder_views.cc check.cc dtype.cc elements.cc
    evaluate_map.cc evaluate_node.cc evaluator.cc expr.cc expr_bounds.cc expr_division.cc
    fingerprint.cc fn.cc graph.cc sizes.cc tensor.cc trial_data.cc views.cc
  DEPS absl::flat_hash_map absl::flat_hash_set absl::function_ref)
