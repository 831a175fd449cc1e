// The server on the real engine, with faults injected under it.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <memory>

#include "server/models/accelerator_host.h"
#include "tests/server/served_fixture.h"
#include "tests/support/faulty_device.h"
#include "tests/support/onnx_text.h"
#include "tests/support/test_device.h"

namespace inferd::server {
namespace {

class DeviceFaultTest : public ServedFixture {
 protected:
  void SetUp() override {
    folder_.Write("m.onnx", ModelBytes("twice (float[N,M] x) => (float[N,M] y) { y = Add(x, x) }"));
    ASSERT_OK_AND_ASSIGN(real_host_,
                         NewAcceleratorHost(Open(), {.reopen = [this] { return Open(); }}));
  }

  std::unique_ptr<Device> Open() {
    auto device = std::make_unique<FaultyDevice>(OpenTestDevice());
    device_ = device.get();
    return device;
  }

  void ExpectRecovery() {
    EXPECT_ERROR(Ask("m"), kUnavailable, "device failed");
    ASSERT_TRUE(Eventually(
        [&] { return cache_->counters().device_resets == 1 && cache_->health().ready; }));
    EXPECT_EQ(Ask("m").value(), 2);
  }

  std::atomic<FaultyDevice*> device_ = nullptr;
};

TEST_F(DeviceFaultTest, AFailedAllocationFailsNoRequest) {
  ASSERT_OK(Start(ControlMode::kOnDemand));
  for (int n = 1;; ++n) {
    const int before = device_.load()->allocations();
    device_.load()->FailAllocation(n);
    EXPECT_EQ(Ask("m"), absl::StatusOr<float>(2)) << n;
    EXPECT_OK(Send(Request("m", {1, 1 << 20}, std::vector<float>(1 << 20))).get()) << n;
    ASSERT_OK(Unload("m"));
    ASSERT_EQ(real_host_->status().used_bytes, 0) << n;
    if (device_.load()->allocations() - before < n) {
      EXPECT_GT(n, 2);
      break;
    }
  }
}

TEST_F(DeviceFaultTest, AFailedCompileFailsOnlyThatLoad) {
  options_.defaults.tune_time = absl::ZeroDuration();  // A GPU would only lose a candidate.
  ASSERT_OK(Start(ControlMode::kExplicit));
  device_.load()->FailCompile(1);
  EXPECT_ERROR(Load("m"), kInvalidArgument, "failed to load 'm'");
  EXPECT_EQ(real_host_->status().used_bytes, 0);
  EXPECT_OK(Load("m"));
}

TEST_F(DeviceFaultTest, ALostDeviceIsRecreated) {
  ASSERT_OK(Start());
  device_.load()->Lose();
  ExpectRecovery();
}

TEST_F(DeviceFaultTest, AHungDeviceIsRecreated) {
  options_.defaults.device_timeout = std::chrono::seconds(5);
  ASSERT_OK(Start());
  device_.load()->Hang();
  ExpectRecovery();
}

}  // namespace
}  // namespace inferd::server
