find_package(Protobuf CONFIG REQUIRED)

inferd_program(run_cases
  SOURCES run_cases.cc test_case.cc
  DEPS inferd_evaluated_model inferd_passes protobuf::libprotobuf absl::flags_parse absl::time)
set_target_properties(run_cases PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
