#include "engine/runtime/disk_cache.h"

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "tests/engine/runtime/model_fixture.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

class DiskCacheTest : public testing::Test {
 protected:
  ScratchFolder folder_;
  DiskCache cache_{folder_.path(), "scope"};
};

TEST_F(DiskCacheTest, ReturnsWhatWasPutUnderTheSameScopeKindAndKey) {
  const std::string value("a\0b\n", 4);
  ASSERT_OK(cache_.Put("kind", "key", value));
  EXPECT_EQ(DiskCache(folder_.path(), "scope").Get("kind", "key"), value);
  EXPECT_EQ(DiskCache(folder_.path(), "other").Get("kind", "key"), std::nullopt);
  EXPECT_EQ(cache_.Get("other", "key"), std::nullopt);
  EXPECT_EQ(cache_.Get("kind", "other"), std::nullopt);
}

TEST_F(DiskCacheTest, AnEntryCutShortAnywhereIsMissing) {
  ASSERT_OK(cache_.Put("kind", "key", "some value"));
  const std::filesystem::path file = FindFiles(folder_, ".kind").at(0);
  for (auto size = std::filesystem::file_size(file); size-- > 0;) {
    std::filesystem::resize_file(file, size);
    EXPECT_EQ(cache_.Get("kind", "key"), std::nullopt) << size;
  }
}

TEST_F(DiskCacheTest, AnEntryUnderAnothersNameIsMissing) {
  ASSERT_OK(cache_.Put("one", "key", "1"));
  ASSERT_OK(cache_.Put("two", "key", "2"));
  std::filesystem::rename(FindFiles(folder_, ".one").at(0), FindFiles(folder_, ".two").at(0));
  EXPECT_EQ(cache_.Get("two", "key"), std::nullopt);
}

TEST_F(DiskCacheTest, ReadersSeeWholeEntriesWhileWritersRace) {
  constexpr size_t kLength = 100'000;
  ASSERT_OK(cache_.Put("kind", "key", std::string(kLength, 'a')));
  std::vector<std::jthread> threads;
  for (const char letter : {'a', 'b', 'c'}) {
    threads.emplace_back([&, letter] {
      for (int i = 0; i < 30; ++i)
        EXPECT_OK(cache_.Put("kind", "key", std::string(kLength, letter)));
    });
  }
  for (int i = 0; i < 100; ++i) {
    const std::string value = cache_.Get("kind", "key").value_or("missing");
    ASSERT_TRUE(value == std::string(kLength, value[0]));
  }
  threads.clear();
  EXPECT_THAT(FindFiles(folder_, ".tmp"), testing::IsEmpty());
}

TEST_F(DiskCacheTest, StaysNearItsLimit) {
  const DiskCache small(folder_.path(), "small", /*max_bytes=*/10'000);
  for (int i = 0; i < 50; ++i)
    ASSERT_OK(small.Put("kind", std::to_string(i), std::string(968, 'a')));
  EXPECT_THAT(FindFiles(folder_, ".kind"), testing::SizeIs(11));
  EXPECT_NE(small.Get("kind", "49"), std::nullopt);
}

TEST_F(DiskCacheTest, SaysWhyItCannotWrite) {
  std::ofstream(folder_.path() / "file") << "not a folder";
  EXPECT_ERROR(DiskCache(folder_.path() / "file", "scope").Put("kind", "key", "value"),
               kUnavailable, "cannot write to the cache folder");
}

}  // namespace
}  // namespace inferd
