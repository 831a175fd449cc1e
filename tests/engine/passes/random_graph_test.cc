// Random graphs through the whole compiler and onto the device, against the evaluator.

#include "tests/support/random_graph.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "engine/graph/builder.h"
#include "engine/graph/evaluator.h"
#include "engine/kernels/generate.h"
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

// The three tests draw different graphs.
constexpr uint64_t kSeedsApart = 1'000'000;

TEST(RandomGraphTest, MatchesTheEvaluator) {
  for (const uint64_t seed : TestSeeds(20)) {
    CheckSeed(seed, {.split_fp32_products = seed % 4 == 0}, 1e-4);
  }
}

TEST(RandomGraphTest, MatchesUnderSmallLimits) {
  const auto shrink = [](DeviceInfo& device) {
    device.max_buffers = 8;
    device.max_groups_per_axis = 65535;
    device.max_shared_bytes = 16 << 10;
    device.max_buffer_bytes = std::min<int64_t>(device.max_buffer_bytes, 128 << 20);
  };
  for (const uint64_t seed : TestSeeds(10)) CheckSeed(kSeedsApart + seed, {.shrink = shrink}, 1e-4);
}

TEST(RandomGraphTest, ComesCloseInHalfPrecision) {
  const MatrixUnit unit = ClaimedMatrixUnits(OpenTestDevice()->info()).front();
  for (const uint64_t seed : TestSeeds(10)) {
    CheckSeed(2 * kSeedsApart + seed, {.unit = unit, .fp16 = true}, 2e-2);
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
