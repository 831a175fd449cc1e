// What the runtime does when its device fails.

#include <memory>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "engine/runtime/model.h"
#include "tests/engine/runtime/model_fixture.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

class FaultTest : public ModelFixture {
 protected:
  // Loads, grows a session, and builds a second variant.
  absl::Status LoadAndServe() {
    ABSL_ASSIGN_OR_RETURN(const auto model, Load());
    ABSL_ASSIGN_OR_RETURN(const auto session, model->NewSession());
    absl::Status first_failure;
    for (const Dims& dims : {Dims{2, 3, 32}, {4, 30, 32}, {1, 3, 32}}) {
      const absl::Status status = Infer(*session, {RandomFloats(dims)}).status();
      if (!status.ok()) ExpectRight(*session, {RandomFloats(dims)});
      first_failure.Update(status);
    }
    return first_failure;
  }
};

TEST_F(FaultTest, EachAllocationMayFail) {
  Write(kSqueezingModel);
  ASSERT_OK(LoadAndServe());
  int failures = 0;
  for (int n = 1;; ++n) {
    const int before = device_->allocations();
    device_->FailAllocation(n);
    const absl::Status status = LoadAndServe();
    ASSERT_EQ(accelerator_->allocated_bytes(), 0) << n;
    if (device_->allocations() - before < n) break;
    ASSERT_TRUE(status.ok() || absl::IsResourceExhausted(status)) << n << ": " << status;
    failures += status.ok() ? 0 : 1;
  }
  EXPECT_GE(failures, 10);
}

TEST_F(FaultTest, EachCompileMayFail) {
  cache_dir_.clear();
  Restart();
  Write(kSqueezingModel);
  for (int n = 1;; ++n) {
    const int before = device_->compiles();
    device_->FailCompile(n);
    const absl::Status status = LoadAndServe();
    ASSERT_EQ(accelerator_->allocated_bytes(), 0) << n;
    if (device_->compiles() - before < n) {
      EXPECT_OK(status);
      EXPECT_GT(n, 3);
      break;
    }
    ASSERT_FALSE(status.ok()) << n;
  }
}

TEST_F(FaultTest, AKernelThatTheDriverWillNotRestoreIsCompiled) {
  Write(kDenseModel);
  ASSERT_OK(Load());
  Restart();
  device_->FailCompile(1);
  ASSERT_OK(Load());
  EXPECT_EQ(accelerator_->compiled_kernels(), 1);
}

TEST_F(FaultTest, ALostDeviceIsUnavailable) {
  Write(kDenseModel);
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ASSERT_OK(Infer(*session, {RandomFloats({2, 3, 32})}));
  device_->Lose();
  EXPECT_ERROR(Infer(*session, {RandomFloats({2, 3, 32})}), kUnavailable, "");
  EXPECT_ERROR(Infer(*session, {RandomFloats({1, 3, 32})}), kUnavailable, "");
  EXPECT_ERROR(Load(), kUnavailable, "");
}

TEST_F(FaultTest, ACpuDriversFirstRunMayTakeLong) {
  Write(kDenseModel);
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  const std::vector<Dims> dims = {{2, 3, 32}};
  ASSERT_OK(session->Stage(dims));
  device_->Hang();
  const std::jthread compiler([&] {
    absl::SleepFor(absl::Milliseconds(100));
    device_->Resume();
  });
  EXPECT_OK(session->Run(absl::Now() + absl::Milliseconds(1)));
}

TEST_F(FaultTest, AHungRunKeepsItsMemoryUntilTheDeviceGoes) {
  Write(kDenseModel);
  {
    ASSERT_OK_AND_ASSIGN(const auto model, Load());
    ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
    ASSERT_OK(Infer(*session, {RandomFloats({2, 3, 32})}));
    device_->Hang();
    for (int i = 0; i < 2; ++i) {
      EXPECT_ERROR(Infer(*session, {RandomFloats({2, 3, 32})}, absl::Milliseconds(20)),
                   kDeadlineExceeded, "");
    }
  }
  EXPECT_GT(accelerator_->allocated_bytes(), 32 * 256 * sizeof(float));
}

}  // namespace
}  // namespace inferd
