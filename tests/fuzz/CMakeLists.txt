find_package(ONNX CONFIG REQUIRED)

inferd_library(inferd_fuzz_support
  SOURCES mutator.cc service.cc
  DEPS inferd_codecs inferd_fake_host inferd_onnx inferd_onnx_text inferd_passes ONNX::onnx_proto
    absl::absl_check absl::log_globals)

add_custom_target(fuzzers)
foreach(name config_fuzzer grpc_fuzzer http_fuzzer model_fuzzer)
  inferd_program(${name} SOURCES ${name}.cc DEPS inferd_fuzz_support)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
  add_dependencies(fuzzers ${name})
endforeach()
