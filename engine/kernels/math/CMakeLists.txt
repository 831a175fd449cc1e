inferd_library(inferd_scalar_math
  SOURCES math_library.cc math_source.cc scalar_math.cc
  DEPS inferd_graph
  PRIVATE_DEPS absl::flat_hash_map absl::no_destructor)
