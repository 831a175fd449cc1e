inferd_library(inferd_test_device
  SOURCES ../support/faulty_device.cc ../support/test_device.cc
  DEPS inferd_backends
  PRIVATE_DEPS GTest::gtest)

inferd_test(backends_test PER_BACKEND
  SOURCES device_fixture.cc device_test.cc dialect_test.cc
  DEPS inferd_test_device)

inferd_test(discovery_test SOURCES discovery_test.cc DEPS inferd_backends)
target_include_directories(discovery_test SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})

inferd_test(workers_test SOURCES workers_test.cc DEPS inferd_backends)
target_include_directories(workers_test SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})
