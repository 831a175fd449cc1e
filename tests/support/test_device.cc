#include "tests/support/test_device.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "backends/discovery.h"
#include "backends/driver_search.h"
#include "backends/vulkan/validation.h"

namespace inferd {
namespace {

[[noreturn]] void Fail(std::string_view message) {
  std::cerr << "cannot open the test device: " << message << '\n';
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

Backend TestBackend() {
  const std::string name = GetEnv("INFERD_TEST_BACKEND").value_or("vulkan");
  for (const Backend backend : {Backend::kVulkan, Backend::kOpenCl}) {
    if (name == BackendName(backend)) return backend;
  }
  Fail("INFERD_TEST_BACKEND must be vulkan or opencl");
}

bool IsValidating() {
  static const bool kOn =
      TestBackend() == Backend::kVulkan && vulkan::EnableValidation([](std::string_view message) {
        ADD_FAILURE() << "Vulkan validation: " << message;
      });
  return kOn;
}

std::unique_ptr<Device> OpenTestDevice() {
  const bool validating = IsValidating();
  auto devices = OpenDevices({.backend = TestBackend()});
  if (!devices.ok()) Fail(devices.status().message());
  std::unique_ptr<Device> device = std::move(devices->front());
  if (TestBackend() == Backend::kVulkan && device->info().is_cpu && !validating) {
    Fail("the Vulkan validation layer is not installed");
  }
  return device;
}

}  // namespace inferd
