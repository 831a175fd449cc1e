find_package(Protobuf CONFIG REQUIRED)

inferd_library(inferd_subject
  SOURCES subject.cc
  DEPS inferd_evaluated_model inferd_passes inferd_runtime inferd_test_device)

inferd_test(traps_test PER_BACKEND SOURCES traps_test.cc DEPS inferd_onnx_text inferd_subject)

inferd_program(run_cases
  SOURCES run_cases.cc test_case.cc
  DEPS inferd_subject protobuf::libprotobuf absl::flags_parse absl::time GTest::gtest)
set_target_properties(run_cases PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

set(INFERD_NODE_TESTS
  ${PROJECT_SOURCE_DIR}/build/tools/lib/python3.12/site-packages/onnx/backend/test/data/node
  CACHE PATH "The node tests of the Python package onnx")
set(node_tests run_cases --not_passed=${CMAKE_CURRENT_SOURCE_DIR}/not_passed.txt ${INFERD_NODE_TESTS})

add_test(NAME node_tests.evaluator COMMAND ${node_tests})
foreach(backend vulkan opencl)
  foreach(shard 0 1)
    add_test(NAME node_tests.${backend}.${shard}
      COMMAND ${node_tests} --on=${backend} --shards=2 --shard=${shard})
  endforeach()
endforeach()
