inferd_library(inferd_run_graph
  SOURCES ${PROJECT_SOURCE_DIR}/tests/support/run_graph.cc
  DEPS inferd_runtime inferd_test_device)

find_package(nlohmann_json CONFIG REQUIRED)

inferd_test(runtime_test PER_BACKEND
  SOURCES
    commands_test.cc disk_cache_test.cc fault_test.cc interpreter_test.cc launch_cache_test.cc
    memory_plan_test.cc model_fixture.cc model_test.cc split_check_test.cc tuner_test.cc
  DEPS inferd_commands inferd_evaluated_model inferd_onnx_text inferd_random_graph inferd_run_graph
    nlohmann_json::nlohmann_json)
