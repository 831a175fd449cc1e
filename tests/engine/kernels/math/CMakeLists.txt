inferd_test(scalar_math_test PER_BACKEND
  SOURCES scalar_math_test.cc
  DEPS inferd_scalar_math inferd_test_device)
