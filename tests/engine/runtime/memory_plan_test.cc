#include "engine/runtime/memory_plan.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "tests/support/status.h"

namespace inferd {
namespace {

constexpr int64_t kNoLimit = int64_t{1} << 40;

std::vector<Block> RandomBlocks(int seed) {
  std::mt19937 random(seed);
  std::vector<Block> blocks(60);
  for (Block& block : blocks) {
    block.bytes = random() % 8 == 0 ? 0 : static_cast<int64_t>(random() % 5000);
    block.first = static_cast<int>(random() % 40);
    block.last = random() % 10 == 0 ? kForever : block.first + static_cast<int>(random() % 6);
  }
  return blocks;
}

TEST(MemoryPlanTest, KeepsLiveBlocksApartAndWithinChunks) {
  for (int seed = 0; seed < 100; ++seed) {
    const std::vector<Block> blocks = RandomBlocks(seed);
    ASSERT_OK_AND_ASSIGN(const Layout layout, PlanMemory(blocks, seed % 2 == 0 ? 8000 : kNoLimit));
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (blocks[i].bytes == 0) continue;
      const int64_t begin = layout.offsets[i];
      const int64_t end = begin + Aligned(blocks[i].bytes);
      ASSERT_EQ(begin, Aligned(begin));
      ASSERT_LE(end, layout.bytes);
      ASSERT_EQ(begin / layout.chunk_bytes, (end - 1) / layout.chunk_bytes);
      for (size_t j = 0; j < i; ++j) {
        const bool together =
            blocks[i].first <= blocks[j].last && blocks[j].first <= blocks[i].last;
        const bool overlap = begin < layout.offsets[j] + blocks[j].bytes && layout.offsets[j] < end;
        ASSERT_FALSE(together && overlap) << "seed " << seed << ": " << i << " and " << j;
      }
    }
  }
}

TEST(MemoryPlanTest, ResidualBlocksTakeTheirLivePeak) {
  constexpr int64_t kWide = 4096;
  constexpr int64_t kNarrow = 1024;
  std::vector<Block> blocks;
  for (int t = 0; t < 30; t += 3) {
    blocks.push_back({kWide, t, t + 3});
    blocks.push_back({kNarrow, t + 1, t + 2});
    blocks.push_back({kNarrow, t + 2, t + 3});
  }
  ASSERT_OK_AND_ASSIGN(const Layout layout, PlanMemory(blocks, kNoLimit));
  EXPECT_EQ(layout.bytes, 2 * kWide + kNarrow);
}

TEST(MemoryPlanTest, LastingBlocksComeFirstAndInOrder) {
  const std::vector<Block> blocks = {{9000, 0, 1}, {4}, {300}, {0}, {1}};
  ASSERT_OK_AND_ASSIGN(const Layout layout, PlanMemory(blocks, kNoLimit));
  EXPECT_THAT(layout.offsets, testing::ElementsAre(1024, 0, 256, 0, 768));
}

TEST(MemoryPlanTest, AnOutputsRoomServesUntilItIsWritten) {
  const std::vector<Block> blocks = {{256}, {4096, 2}, {4096, 0, 1}, {512, 1, 2}};
  ASSERT_OK_AND_ASSIGN(const Layout layout, PlanMemory(blocks, kNoLimit));
  EXPECT_THAT(layout.offsets, testing::ElementsAre(0, 256, 256, 4352));
}

TEST(MemoryPlanTest, RefusesABlockLargerThanABuffer) {
  const std::vector<Block> blocks = {{4097}};
  EXPECT_ERROR(PlanMemory(blocks, 4096), kResourceExhausted, "limit of 4096");
}

}  // namespace
}  // namespace inferd
