// A device and a queue, with short ways to move words and run kernels.

#ifndef INFERD_TESTS_BACKENDS_DEVICE_FIXTURE_H_
#define INFERD_TESTS_BACKENDS_DEVICE_FIXTURE_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "backends/device.h"

namespace inferd {

using Words = std::vector<uint32_t>;

// The helpers throw if the device fails, which GoogleTest reports with the status.
class DeviceFixture : public testing::Test {
 protected:
  static void SetUpTestSuite();
  static void TearDownTestSuite();

  static Device& device() { return *device_; }
  static const DeviceInfo& info() { return device_->info(); }
  static bool Has(Extension extension);

  // Adds s0 to word GROUP_ID of b0.
  static KernelSource AddSource();

  Queue& queue() { return *queue_; }

  // These live until the test ends.
  Buffer* Allocate(size_t bytes, Memory where);
  Buffer* Upload(const Words& words);
  const Kernel* Compile(const KernelSource& source);

  void Execute(const std::vector<Command>& commands);
  Words Download(Buffer* buffer);

  // Runs `source` with `input` in b0, and returns b1, which starts as `output_words` zeros.
  Words Apply(KernelSource source, const Words& input, size_t output_words, int groups = 1);

 private:
  static std::unique_ptr<Device> device_;

  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::unique_ptr<Queue> queue_ = device_->CreateQueue().value();
};

}  // namespace inferd

#endif  // INFERD_TESTS_BACKENDS_DEVICE_FIXTURE_H_
