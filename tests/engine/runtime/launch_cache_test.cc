#include "engine/runtime/launch_cache.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/builder.h"
#include "engine/runtime/kernel_cache.h"
#include "engine/runtime/program.h"
#include "tests/support/layers.h"
#include "tests/support/random_graph.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

// Its kernels depend on the most: they also prefetch constants.
Target Hopper() {
  return {.device = {.backend = Backend::kOpenCl,
                     .has_fp64 = true,
                     .compute_units = 132,
                     .max_buffers = 16,
                     .max_threads = 1024,
                     .max_shared_bytes = 48 << 10,
                     .subgroup_size = 32,
                     .extensions = {Extension::kPtx, Extension::kPtxHopper}},
          .unit = MatrixUnit::kWgmma};
}

size_t KindsOfWork(int depth, double growth) {
  Sizes sizes;
  GraphBuilder b(&sizes);
  Layers layers(&b, 1);
  Value x = b.Input(DType::kF32, {sizes.NewSymbol(2), sizes.NewSymbol(9), 32});
  for (int i = 0; i < depth; ++i) {
    x = b.Map(Fn::kAdd, {x, layers.Attention(layers.LayerNorm(x), 2)});
    x = b.Map(Fn::kMax, {x, b.Scalar(DType::kF32, 1 + i * growth)});
  }
  const auto program = PlanProgram(b.Finish({x}).value(), {.target = Hopper()}).value();
  absl::flat_hash_set<std::vector<Expr>> kinds;
  for (const Step& step : program->schedule.steps) kinds.insert(WorkOf(step));
  return kinds.size();
}

TEST(LaunchCacheTest, LayersThatDifferInTheirWeightsDoTheSameWork) {
  EXPECT_EQ(KindsOfWork(4, 0), KindsOfWork(9, 0));
}

TEST(LaunchCacheTest, LayersThatDifferInALiteralDoNot) {
  EXPECT_GE(KindsOfWork(9, 1), KindsOfWork(4, 1) + 5);
}

TEST(LaunchCacheTest, GivesWhatGenerateGives) {
  const Target target = Hopper();
  LaunchCache cache(&target);
  absl::flat_hash_set<std::vector<Expr>> kinds;
  int repeats = 0;
  for (const uint64_t seed : TestSeeds(200)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    ASSERT_OK_AND_ASSIGN(const Graph graph, RandomGraph(seed));
    for (const bool fp16 : {false, true}) {
      ASSERT_OK_AND_ASSIGN(const auto program, PlanProgram(graph, {target, fp16}));
      for (const Task& task : program->tasks) {
        if (!task.has_kernel()) continue;
        const Tiling tiling = ProposeTilings(*task.step, target, graph.examples).front();
        ASSERT_OK_AND_ASSIGN(const Launch cached, cache.Get(*task.step, tiling));
        if (kinds.insert(WorkOf(*task.step)).second) continue;
        ++repeats;
        ASSERT_OK_AND_ASSIGN(const Launch fresh, Generate(*task.step, tiling, target));
        EXPECT_EQ(DigestOf(cached.source), DigestOf(fresh.source));
        EXPECT_EQ(cached.scalars, fresh.scalars);
        EXPECT_EQ(cached.groups, fresh.groups);
        EXPECT_EQ(cached.scratch_bytes, fresh.scratch_bytes);
      }
    }
  }
  EXPECT_GT(repeats, 0);
}

}  // namespace
}  // namespace inferd
