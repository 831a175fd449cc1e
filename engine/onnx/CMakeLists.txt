find_package(ONNX CONFIG REQUIRED)

inferd_library(inferd_onnx
  SOURCES
    array.cc
    call.cc
    check.cc
    guess.cc
    loop_builder.cc
    lower.cc
    model_def.cc
    model_files.cc
    onnx_model.cc
    operators.cc
    parse.cc
    scope.cc
    size_reader.cc
    skeleton.cc
    tensor_proto.cc
    ops/activation.cc
    ops/attention.cc
    ops/control_flow.cc
    ops/convolution.cc
    ops/einsum.cc
    ops/elementwise.cc
    ops/float_sizes.cc
    ops/generator.cc
    ops/host_algorithms.cc
    ops/indexing.cc
    ops/interpolate.cc
    ops/linear_algebra.cc
    ops/microsoft_attention.cc
    ops/normalization.cc
    ops/pooling.cc
    ops/quantization.cc
    ops/recurrent.cc
    ops/reduction.cc
    ops/resize.cc
    ops/retired.cc
    ops/sampling.cc
    ops/selection.cc
    ops/sequence.cc
    ops/shape.cc
    ops/signal.cc
    ops/slicing.cc
    ops/standard_function.cc
    ops/text.cc
    ops/window.cc
  DEPS inferd_graph absl::flat_hash_map
  PRIVATE_DEPS ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf utf8_range::utf8_validity
    absl::cleanup absl::flat_hash_set absl::no_destructor)

# Operators only call the builder, so inlining would buy nothing but build time.
target_compile_options(inferd_onnx PRIVATE
  "$<$<CXX_COMPILER_ID:GNU>:-fno-inline-functions;-fno-inline-small-functions>")
