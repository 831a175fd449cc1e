// The device that tests run on.

#ifndef INFERD_TESTS_SUPPORT_TEST_DEVICE_H_
#define INFERD_TESTS_SUPPORT_TEST_DEVICE_H_

#include <memory>

#include "backends/device.h"

namespace inferd {

// What INFERD_TEST_BACKEND names: "vulkan" (the default) or "opencl".
Backend TestBackend();

// Opens that backend's best device, which is a GPU if there is one. Ends the process if it cannot.
//
// Vulkan runs under the validation layer, and each of its messages fails the current test. Only a
// machine with a GPU may lack the layer: it is installed along with the CPU driver.
std::unique_ptr<Device> OpenTestDevice();

// Whether the devices from OpenTestDevice() are under the validation layer.
bool IsValidating();

}  // namespace inferd

#endif  // INFERD_TESTS_SUPPORT_TEST_DEVICE_H_
