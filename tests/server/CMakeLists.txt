inferd_library(inferd_fake_host SOURCES fake_host.cc DEPS inferd_models)

# These run on a fake engine and link no gRPC, so they suit ThreadSanitizer.
inferd_test(server_test
  SOURCES batcher_test.cc config_test.cc model_cache_test.cc request_test.cc
  DEPS inferd_codecs inferd_fake_host inferd_onnx_text)

inferd_test(device_fault_test PER_BACKEND
  SOURCES device_fault_test.cc
  DEPS inferd_accelerator_host inferd_core inferd_fake_host inferd_onnx_text inferd_test_device)
