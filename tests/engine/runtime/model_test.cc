#include "engine/runtime/model.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "tests/engine/runtime/model_fixture.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

using ModelTest = ModelFixture;
using ::testing::ElementsAre;

Tensor Ints(Dims dims, std::vector<int64_t> values) {
  return Tensor::FromInts(DType::kI64, std::move(dims), values);
}

TEST_F(ModelTest, NewSizesCompileNothing) {
  Write(kDenseModel);
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  EXPECT_EQ(model->batching().kind, BatchVerdict::kIndependent);
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  const int compiles = device_->compiles();
  // More sizes than a session keeps recordings for, then the first ones again.
  for (int64_t i = 0; i < 160; ++i) {
    const Dims dims = {1 + i % 3, 1 + i % 50, 32};
    EXPECT_TRUE(model->IsPrepared({&dims, 1}));
    if (i % 25 == 0) {
      ExpectRight(*session, {RandomFloats(dims)});
    } else {
      ASSERT_OK(Infer(*session, {RandomFloats(dims)}));
    }
  }
  EXPECT_EQ(device_->compiles(), compiles);
}

TEST_F(ModelTest, ARepeatedSizeIsOneSubmissionAndNoAllocation) {
  Write(kDenseModel);
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ASSERT_OK(Infer(*session, {RandomFloats({2, 9, 32})}));
  const int allocations = device_->allocations();
  const int submissions = device_->submissions();
  const std::vector<double> other(size_t{2} * 9 * 32, 0.25);
  ExpectRight(*session, {Tensor::FromDoubles(DType::kF32, {2, 9, 32}, other)});
  EXPECT_EQ(device_->allocations(), allocations);
  EXPECT_EQ(device_->submissions(), submissions + 1);
}

TEST_F(ModelTest, AccountsForAllItsMemoryAndGivesItBack) {
  Write(kDenseModel);
  for (int cycle = 0; cycle < 5; ++cycle) {
    {
      ASSERT_OK_AND_ASSIGN(const auto model, Load());
      EXPECT_EQ(model->weight_bytes(), 32 * 256 * sizeof(float));
      EXPECT_EQ(accelerator_->allocated_bytes(), model->weight_bytes());
      const Dims dims = {3, 40, 32};
      ASSERT_OK_AND_ASSIGN(const Model::Fit fit, model->Prepare({&dims, 1}));
      ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
      ASSERT_OK(Infer(*session, {RandomFloats(dims)}));
      EXPECT_EQ(session->device_bytes(), fit.device_bytes);
      EXPECT_EQ(accelerator_->allocated_bytes(), model->weight_bytes() + fit.device_bytes);
    }
    EXPECT_EQ(accelerator_->allocated_bytes(), 0);
  }
}

TEST_F(ModelTest, RefusesRunsPastTheLimitsAndThenServes) {
  Write(kDenseModel);
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  accelerator_->set_memory_limit(1 << 20);
  const auto stage = [&](const Dims& dims) { return session->Stage({&dims, 1}); };
  EXPECT_ERROR(stage({8, 1000, 32}), kResourceExhausted, "out of memory");
  EXPECT_ERROR(stage({8, 70, 32}), kResourceExhausted, "out of memory");
  EXPECT_LE(accelerator_->allocated_bytes(), 1 << 20);
  EXPECT_ERROR(stage({1 << 12, 1 << 11, 32}), kResourceExhausted, "elements");
  EXPECT_ERROR(stage({int64_t{1} << 40, int64_t{1} << 40, 32}), kResourceExhausted, "elements");
  EXPECT_ERROR(stage({-1, 4, 32}), kInvalidArgument, "negative");
  EXPECT_ERROR(stage({1, 4, 31}), kInvalidArgument, "");
  EXPECT_ERROR(session->Run(absl::InfiniteFuture()), kFailedPrecondition, "staged");
  ExpectRight(*session, {RandomFloats({1, 4, 32})});
}

TEST_F(ModelTest, TakesAnEmptyBatch) {
  Write(kDenseModel);
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ExpectRight(*session, {RandomFloats({0, 4, 32})});
}

TEST_F(ModelTest, VariantsShareWeightsAndAreBounded) {
  Write(kSqueezingModel);
  ASSERT_OK_AND_ASSIGN(const auto model, Load({.max_variants = 2}));
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  const int64_t weight_bytes = model->weight_bytes();
  const std::vector<Dims> kinds = {{3, 4, 32}, {1, 4, 32}, {3, 1, 32}};
  EXPECT_FALSE(model->IsPrepared({&kinds[1], 1}));
  for (const Dims& dims : kinds) ExpectRight(*session, {RandomFloats(dims)});
  EXPECT_EQ(model->weight_bytes(), weight_bytes);
  EXPECT_FALSE(model->IsPrepared({&kinds[0], 1}));
  EXPECT_TRUE(model->IsPrepared({&kinds[1], 1}));
  EXPECT_TRUE(model->IsPrepared({&kinds[2], 1}));
  ExpectRight(*session, {RandomFloats(kinds[0])});
}

TEST_F(ModelTest, BuildsAVariantOnceForAllWhoWait) {
  cache_dir_.clear();
  Write(kSqueezingModel);
  const auto compiles_for = [&](int callers) {
    Restart();
    const auto model = Load();
    const int before = device_->compiles();
    std::vector<std::jthread> threads;
    for (int i = 0; i < callers && model.ok(); ++i) {
      threads.emplace_back([&] { EXPECT_OK((*model)->Prepare(std::vector<Dims>{{1, 4, 32}})); });
    }
    threads.clear();
    return device_->compiles() - before;
  };
  const int alone = compiles_for(1);
  EXPECT_GT(alone, 0);
  EXPECT_EQ(compiles_for(8), alone);
}

TEST_F(ModelTest, AWarmCacheRestoresTheKernelsAndTheVariantsThatServed) {
  Write(kSqueezingModel);
  const Dims dims = {1, 4, 32};
  {
    ASSERT_OK_AND_ASSIGN(const auto model, Load());
    ASSERT_OK(model->Prepare({&dims, 1}));
    EXPECT_GT(accelerator_->compiled_kernels(), 0);
  }
  Restart();
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  EXPECT_TRUE(model->IsPrepared({&dims, 1}));
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ExpectRight(*session, {RandomFloats(dims)});
  EXPECT_EQ(accelerator_->compiled_kernels(), 0);
}

TEST_F(ModelTest, DamagedKernelsAreCompiledAgain) {
  Write(kDenseModel);
  ASSERT_OK(Load());
  const int64_t compiled = accelerator_->compiled_kernels();
  for (const std::filesystem::path& path : FindFiles(folder_, ".kernel")) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(static_cast<std::streamoff>(std::filesystem::file_size(path) / 2)) << "damage";
  }
  Restart();
  {
    ASSERT_OK_AND_ASSIGN(const auto model, Load());
    EXPECT_EQ(device_->restores(), 0);
    EXPECT_EQ(accelerator_->compiled_kernels(), compiled);
    ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
    ExpectRight(*session, {RandomFloats({2, 3, 32})});
  }
  Restart();
  ASSERT_OK(Load());
  EXPECT_EQ(accelerator_->compiled_kernels(), 0);
}

TEST_F(ModelTest, ACacheThatCannotBeWrittenCostsOneWarning) {
  Write(kDenseModel);
  cache_dir_ = file_ / "cache";
  Restart();
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ExpectRight(*session, {RandomFloats({2, 3, 32})});
  EXPECT_THAT(warnings_, ElementsAre(testing::HasSubstr("cannot write to the cache folder")));
}

TEST_F(ModelTest, ReadsShapesFromSmallInputsWithoutARoundTrip) {
  Write(R"(
    reshaping (float[n] x, int64[2] shape) => (float[a, b] y) {
      reshaped = Reshape(x, shape)
      y = Transpose(reshaped)
    })");
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ExpectRight(*session, {RandomFloats({12}), Ints({2}, {3, 4})});
  ExpectRight(*session, {RandomFloats({12}), Ints({2}, {-1, 2})});
  EXPECT_ERROR(Infer(*session, {RandomFloats({12}), Ints({2}, {5, 5})}), kInvalidArgument,
               "Reshape");
  const int submissions = device_->submissions();
  ExpectRight(*session, {RandomFloats({12}), Ints({2}, {4, 3})});
  EXPECT_EQ(device_->submissions(), submissions + 1);
}

TEST_F(ModelTest, FollowsABranchThatTheDataDecides) {
  Write(R"(
    branching (float[n] x) => (float[n] y) <float zero = {0}> {
      total = ReduceSum<keepdims = 0>(x)
      positive = Greater(total, zero)
      y = If(positive) <
        then_branch = yes () => (float[n] a) { a = Exp(x) },
        else_branch = no () => (float[n] b) { b = Neg(x) }>
    })");
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  int compiles = 0;
  for (const double value : {1.0, -1.0, 2.0, -2.0, -3.0}) {
    const std::vector<double> x = {value, value, 0.5};
    ExpectRight(*session, {Tensor::FromDoubles(DType::kF32, {3}, x)});
    if (value == -1) compiles = device_->compiles();
  }
  EXPECT_EQ(device_->compiles(), compiles);
}

TEST_F(ModelTest, GivesOutputsWhoseSizeTheDataDecides) {
  Write("finding (float[n] x) => (int64[1, m] y) { y = NonZero(x) }");
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  for (const std::vector<double>& x :
       {std::vector<double>{1, 0, 2, 0}, {0, 3, 0, 4}, {0, 0, 0, 0}, {1, 1, 1, 1}, {5, 0, 0, 6}}) {
    ExpectRight(*session, {Tensor::FromDoubles(DType::kF32, {4}, x)});
  }
  ExpectRight(*session, {RandomFloats({700})});
}

TEST_F(ModelTest, ABadIndexFailsItsRunAlone) {
  Write(R"(
    picking (int64[n] ids) => (float[n] y) <float[3] table = {10, 20, 30}> {
      [lookup] y = Gather(table, ids)
    })");
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  EXPECT_ERROR(Infer(*session, {Ints({2}, {0, 3})}), kInvalidArgument, "lookup");
  ASSERT_OK_AND_ASSIGN(const auto outputs, Infer(*session, {Ints({2}, {-1, 1})}));
  EXPECT_THAT(Values(outputs[0]), ElementsAre(30, 20));
}

constexpr std::string_view kTwoProducts = R"(
  products (float[n, 32] x, float[32, 32] w) => (float[n, 32] y) {
    hidden = MatMul(x, w)
    y = MatMul(hidden, w)
  })";

TEST_F(ModelTest, AnOverflowOfFp16RunsAgainInFp32) {
  Write(kTwoProducts);
  ASSERT_OK_AND_ASSIGN(const auto model, Load({.precision = Precision::kFp16}));
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  const Tensor w = RandomFloats({32, 32});
  std::vector<double> large = Values(RandomFloats({2, 32}));
  for (double& value : large) value *= 60000;
  const std::vector<Tensor> overflowing = {Tensor::FromDoubles(DType::kF32, {2, 32}, large), w};
  ExpectRight(*session, {RandomFloats({2, 32}), w}, 1e-2);
  for (int i = 0; i < 6; ++i) ExpectRight(*session, overflowing);

  // By now it skips the attempt in fp16.
  const int submissions = device_->submissions();
  ExpectRight(*session, overflowing);
  EXPECT_EQ(device_->submissions(), submissions + 1);
}

TEST_F(ModelTest, ARowTooSmallForFp16RunsInFp32) {
  Write(kTwoProducts);
  ASSERT_OK_AND_ASSIGN(const auto model, Load({.precision = Precision::kFp16}));
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  const Tensor w = RandomFloats({32, 32});
  const auto second_row = [&](double scale) {
    std::vector<double> x = Values(RandomFloats({2, 32}));
    for (size_t i = 32; i < x.size(); ++i) x[i] *= scale;
    const auto outputs = Infer(*session, {Tensor::FromDoubles(DType::kF32, {2, 32}, x), w});
    const std::vector<double> y = Values(outputs.value()[0]);
    return std::vector(y.begin() + std::ssize(y) / 2, y.end());
  };
  const std::vector<double> usual = second_row(1);
  const std::vector<double> tiny = second_row(1e-9);
  const double peak = std::ranges::max(usual);
  for (size_t i = 0; i < usual.size(); ++i) EXPECT_NEAR(tiny[i] * 1e9, usual[i], 1e-2 * peak);
}

TEST_F(ModelTest, WeightsBeyondFp16KeepTheModelRight) {
  Write(R"(
    large (float[n, 32] x) => (float[n, 256] y)
    <float zero = {0}, float count = {819200}, float step = {100}, int64[2] shape = {32, 256}> {
      steps = Range(zero, count, step)
      w = Reshape(steps, shape)
      y = MatMul(x, w)
    })");
  ASSERT_OK_AND_ASSIGN(const auto model, Load({.precision = Precision::kFp16}));
  ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
  ExpectRight(*session, {RandomFloats({3, 32})}, 1e-2);
}

TEST_F(ModelTest, SessionsRunSideBySide) {
  Write(kSqueezingModel);
  ASSERT_OK_AND_ASSIGN(const auto model, Load());
  std::vector<std::jthread> threads;
  for (int64_t t = 0; t < 3; ++t) {
    threads.emplace_back([&, t] {
      ASSERT_OK_AND_ASSIGN(const auto session, model->NewSession());
      for (int64_t i = 0; i < 4; ++i) ExpectRight(*session, {RandomFloats({1 + t, 2 + i, 32})});
    });
  }
}

}  // namespace
}  // namespace inferd
