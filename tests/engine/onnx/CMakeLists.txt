inferd_library(inferd_evaluated_model SOURCES ../../support/evaluated_model.cc DEPS inferd_onnx)
