find_package(ONNX CONFIG REQUIRED)

inferd_library(inferd_evaluated_model SOURCES ../../support/evaluated_model.cc DEPS inferd_onnx)
inferd_library(inferd_onnx_text
  SOURCES ../../support/onnx_text.cc
  PRIVATE_DEPS GTest::gtest ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)

inferd_test(onnx_test
  SOURCES load_test.cc sizes_test.cc
  DEPS inferd_evaluated_model inferd_onnx_text)

inferd_program(operators_page SOURCES operators_page.cc DEPS inferd_onnx)
set_target_properties(operators_page PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
add_test(NAME operators_page_is_current
  COMMAND sh -c "\"$0\" | diff \"$1\" -"
    $<TARGET_FILE:operators_page> ${PROJECT_SOURCE_DIR}/docs/operators.md)
