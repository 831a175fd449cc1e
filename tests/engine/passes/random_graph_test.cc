// Random graphs through the whole compiler and onto the device, against the evaluator.

#include "tests/support/random_graph.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/evaluator.h"
#include "engine/kernels/generate.h"
#include "engine/passes/optimize.h"
#include "engine/passes/schedule.h"
#include "tests/support/run_graph.h"
#include "tests/support/status.h"
#include "tests/support/test_device.h"

namespace inferd {
namespace {

void CheckSeed(uint64_t seed, RunOptions options, double tolerance) {
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  ASSERT_OK_AND_ASSIGN(const Graph graph, RandomGraph(seed));
  const std::vector<Tensor> inputs = RandomInputs(graph, RandomSymbols(graph, seed), seed);
  const auto expected = Evaluate(graph, inputs);
  options.tiling = static_cast<int>(seed % 3);
  const auto got = RunGraph(graph, inputs, options);
  // A size that is read from the data may break a guard, and must then do so in both.
  ASSERT_EQ(got.status().code(), expected.status().code()) << got.status() << "\n"
                                                           << graph.ToString();
  if (absl::IsFailedPrecondition(expected.status())) return;
  ASSERT_OK(expected);
  EXPECT_EQ(Difference(*got, *expected, tolerance), "") << graph.ToString();
}

void Shrink(DeviceInfo& device) {
  device.max_buffers = 8;
  device.max_groups_per_axis = 65535;
  device.max_shared_bytes = 16 << 10;
  device.max_buffer_bytes = std::min<int64_t>(device.max_buffer_bytes, 128 << 20);
}

// The tests draw different graphs.
constexpr uint64_t kSeedsApart = 1'000'000;

TEST(RandomGraphTest, MatchesTheEvaluator) {
  for (const uint64_t seed : TestSeeds(20)) {
    CheckSeed(seed, {.split_fp32_products = seed % 4 == 0}, 1e-4);
  }
}

TEST(RandomGraphTest, MatchesUnderSmallLimits) {
  for (const uint64_t seed : TestSeeds(10)) CheckSeed(kSeedsApart + seed, {.shrink = Shrink}, 1e-4);
}

TEST(RandomGraphTest, ComesCloseInHalfPrecision) {
  const MatrixUnit unit = ClaimedMatrixUnits(OpenTestDevice()->info()).front();
  for (const uint64_t seed : TestSeeds(10)) {
    CheckSeed(2 * kSeedsApart + seed, {.unit = unit, .fp16 = true}, 2e-2);
  }
}

// Without the driver's compiler, far more graphs fit in the time.
TEST(RandomGraphTest, EveryStepGetsAKernelWithinTheLimits) {
  Target target{.device = OpenTestDevice()->info()};
  Shrink(target.device);
  const std::vector<MatrixUnit> units = ClaimedMatrixUnits(target.device);
  for (const uint64_t seed : TestSeeds(300)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const bool fp16 = seed % 2 == 0;
    target.unit = units[seed / 2 % units.size()];
    ASSERT_OK_AND_ASSIGN(const Graph lowered, RandomGraph(3 * kSeedsApart + seed));
    ASSERT_OK_AND_ASSIGN(const Graph graph,
                         Optimize(lowered, {.split_fp32_products = seed % 4 == 1, .fp16 = fp16}));
    const Schedule schedule = Fuse(graph, {.max_buffers = target.device.max_buffers,
                                           .max_shared_bytes = target.device.max_shared_bytes,
                                           .fp16 = fp16});
    for (const Step& step : schedule.steps) {
      if (step.kind == Step::kRuntime) continue;
      for (const Tiling& tiling : ProposeTilings(step, target, graph.examples)) {
        const absl::StatusOr<Launch> launch = Generate(step, tiling, target);
        ASSERT_OK(launch) << step.anchor->ToString() << "\n" << graph.ToString();
        EXPECT_LE(launch->source.num_buffers, target.device.max_buffers);
      }
    }
  }
}

TEST(ShuffleTest, ALongRunCompiles) {
  Sizes sizes;
  GraphBuilder b(&sizes);
  Value x = b.Input(DType::kF32, {15, 16});
  for (int i = 0; i < 36; ++i) {
    x = b.Reshape(b.Transpose(x, std::vector{1, 0}), i % 2 == 0 ? Shape{40, 6} : Shape{15, 16});
    x = b.Map(Fn::kNeg, {x});
  }
  ASSERT_OK_AND_ASSIGN(const Graph graph, b.Finish({x}));
  const std::vector<Tensor> inputs = RandomInputs(graph, {}, 0);
  ASSERT_OK_AND_ASSIGN(const auto expected, Evaluate(graph, inputs));
  ASSERT_OK_AND_ASSIGN(const auto got, RunGraph(graph, inputs));
  EXPECT_EQ(Difference(got, expected, 0), "");
}

}  // namespace
}  // namespace inferd
