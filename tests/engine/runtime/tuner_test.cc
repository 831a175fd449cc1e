#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "engine/runtime/compiled_model.h"
#include "engine/runtime/describe.h"
#include "engine/runtime/probes.h"
#include "engine/runtime/profile.h"
#include "tests/engine/runtime/model_fixture.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

constexpr std::string_view kProduct =
    "product (float[batch, 16, 64] x, float[64, 128] w) => (float[batch, 16, 128] y) {"
    "  y = MatMul(x, w) }";

class TunerTest : public ModelFixture {
 protected:
  void SetUp() override {
    Restart(/*pretend_gpu=*/true);
    Write(kProduct);
  }

  static std::vector<Tensor> Inputs(int64_t batch) {
    return {RandomFloats({batch, 16, 64}), RandomFloats({64, 128})};
  }

  ModelOptions options_{.tune_time = absl::Minutes(10), .tuning = {.candidates = 2}};
};

TEST_F(TunerTest, EachSizeClassRunsItsFastestTilingFromThenOn) {
  std::vector<TuningRecord> log;
  ModelOptions logged = options_;
  logged.tuning.log = [&](const TuningRecord& record) { log.push_back(record); };
  ASSERT_OK(Load(logged));
  EXPECT_EQ(accelerator_->allocated_bytes(), 0);
  std::map<std::string, const TuningRecord*> winners;
  for (const TuningRecord& record : log) {
    if (record.chosen) winners[record.shapes] = &record;
  }
  ASSERT_EQ(winners.size(), 3);
  for (const TuningRecord& record : log) {
    ASSERT_OK(record.time);
    EXPECT_LE(*winners[record.shapes]->time, *record.time * 1.01);
  }

  Restart(/*pretend_gpu=*/true);
  ASSERT_OK_AND_ASSIGN(const auto model, CompiledModel::Load(file_, accelerator_.get(), options_));
  EXPECT_EQ(device_->submissions(), 0);
  for (const int64_t batch : {1, 8, 32}) {
    ASSERT_OK_AND_ASSIGN(const Profile profile, ProfileModel(*model, Inputs(batch), 1));
    ASSERT_EQ(profile.kernels.size(), 1);
    EXPECT_EQ(profile.kernels[0].tiling,
              DescribeTiling(winners.at(profile.kernels[0].shapes)->tiling));
  }
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  for (const int64_t batch : {1, 3, 13, 50}) ExpectRight(*session, Inputs(batch));
  EXPECT_EQ(accelerator_->compiled_kernels(), 0);
}

TEST_F(TunerTest, CompilingAloneLeavesTheChoicesOpen) {
  ModelOptions compile_only = options_;
  compile_only.tuning.compile_only = true;
  ASSERT_OK(Load(compile_only));
  EXPECT_THAT(FindFiles(folder_, ".tiling"), testing::IsEmpty());
  Restart(/*pretend_gpu=*/true);
  ASSERT_OK(Load(options_));
  EXPECT_THAT(FindFiles(folder_, ".tiling"), testing::SizeIs(3));
  EXPECT_EQ(accelerator_->compiled_kernels(), 0);
}

TEST_F(TunerTest, WithoutMemoryToTuneTheModelStillLoads) {
  accelerator_->set_memory_limit(1 << 20);
  ASSERT_OK_AND_ASSIGN(const auto model, Load(options_));
  EXPECT_THAT(warnings_, testing::ElementsAre(testing::HasSubstr("cannot tune")));
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ExpectRight(*session, Inputs(2));
}

TEST_F(TunerTest, ACandidateThatDoesNotCompileIsSkipped) {
  device_->FailCompile(2);
  ASSERT_OK_AND_ASSIGN(const auto model, Load(options_));
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ExpectRight(*session, Inputs(2));
}

using MatrixUnitTest = ModelFixture;

TEST_F(MatrixUnitTest, AUnitThatDoesNotCompileIsRejectedWithItsReasonAndOnlyOnce) {
  const bool vulkan = device_->info().backend == Backend::kVulkan;
  const MatrixUnit unit = vulkan ? MatrixUnit::kCooperativeMatrix : MatrixUnit::kMmaSync;
  device_->FailCompilesWith(vulkan ? "coopMatMulAdd" : "ldmatrix");
  ASSERT_OK_AND_ASSIGN(const std::string reason, CheckMatrixUnit(accelerator_->context(), unit));
  EXPECT_THAT(reason, testing::HasSubstr("its kernel failed"));
  Restart();
  ASSERT_OK_AND_ASSIGN(const std::string again, CheckMatrixUnit(accelerator_->context(), unit));
  EXPECT_EQ(again, reason);
  EXPECT_EQ(device_->compiles(), 0);
}

TEST_F(MatrixUnitTest, TheDevicesOwnUnitsGiveTheRightProduct) {
  const MatrixUnit unit = ClaimedMatrixUnits(device_->info()).front();
  if (unit == MatrixUnit::kFma) GTEST_SKIP() << "the device claims no matrix unit";
  ASSERT_OK_AND_ASSIGN(const std::string reason, CheckMatrixUnit(accelerator_->context(), unit));
  EXPECT_THAT(reason, testing::AnyOf("", testing::HasSubstr("where plain arithmetic took")));
}

}  // namespace
}  // namespace inferd
