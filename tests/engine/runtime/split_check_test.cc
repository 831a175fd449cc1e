#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/runtime/accelerator.h"
#include "engine/runtime/compiled_model.h"
#include "tests/engine/runtime/model_fixture.h"
#include "tests/support/status.h"
#include "tests/support/test_device.h"

namespace inferd {
namespace {

class SplitCheckTest : public ModelFixture {
 protected:
  void SetUp() override {
    auto accelerator = Accelerator::Create(
        OpenTestDevice(),
        {.cache_dir = cache_dir_,
         .unit = MatrixUnit::kMmaSync,
         .warn = [this](std::string_view text) { warnings_.emplace_back(text); }});
    if (!accelerator.ok()) GTEST_SKIP() << "only OpenCL on NVIDIA or on a CPU splits products";
    accelerator_ = *std::move(accelerator);
  }

  // The same file but for `gain`, which magnifies the product's rounding.
  void WriteWithGain(std::string_view gain) {
    Write(
        absl::StrCat("g (float[64, 256] x, float[256, 64] w) => (float[64, 64] y) <float gain = {",
                     gain, "}> { p = MatMul(x, w) angle = Mul(p, gain) y = Sin(angle) }"));
  }

  bool LoadsSplit() {
    const auto model = CompiledModel::Load(file_, accelerator_.get(), {}).value();
    const auto session = model->NewCompiledSession().value();
    EXPECT_OK(Infer(*session, {RandomFloats({64, 256}), RandomFloats({256, 64})}));
    return session->program()->options.split_fp32_products;
  }
};

TEST_F(SplitCheckTest, OnlyAModelThatMagnifiesRoundingLosesItsSplitProducts) {
  WriteWithGain("0.01");
  EXPECT_TRUE(LoadsSplit());
  EXPECT_THAT(warnings_, testing::IsEmpty());

  WriteWithGain("10.0");
  EXPECT_FALSE(LoadsSplit());
  EXPECT_THAT(warnings_, testing::ElementsAre(testing::HasSubstr("magnifies rounding")));

  const int64_t compiled = accelerator_->compiled_kernels();
  EXPECT_FALSE(LoadsSplit());
  EXPECT_EQ(accelerator_->compiled_kernels(), compiled);
}

}  // namespace
}  // namespace inferd
