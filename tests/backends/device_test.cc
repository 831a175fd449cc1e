// The contract of device.h.

#include "backends/device.h"

#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "absl/time/clock.h"
#include "backends/discovery.h"
#include "tests/backends/device_fixture.h"
#include "tests/support/faulty_device.h"
#include "tests/support/status.h"
#include "tests/support/test_device.h"

namespace inferd {
namespace {

using testing::Each;
using testing::ElementsAre;

class DeviceTest : public DeviceFixture {
 protected:
  // Takes tens of milliseconds, and then adds one to the first word of `buffer`, which has two.
  Dispatch Slow(Buffer* buffer) {
    const Kernel* kernel = Compile({.name = "slow",
                                    .body = R"(
        uint x = LOAD_U32(b0, 1);
        for (int i = 0; i < s0; i++) x = (x ^ x >> 7) * 1664525u + 1u;
        STORE_U32X2(b0, 0, MAKE_U32X2(LOAD_U32(b0, 0) + 1u, x));)",
                                    .num_buffers = 1,
                                    .num_scalars = 1});
    return {kernel, {{buffer}}, {5'000'000}, 1};
  }

  absl::Status RecordOne(const Command& command) { return queue().Record({&command, 1}).status(); }
};

TEST_F(DeviceTest, DescribesItself) {
  EXPECT_EQ(info().backend, TestBackend());
  EXPECT_NE(info().name, "");
  EXPECT_NE(info().driver, "");
  EXPECT_GE(info().max_threads, 128);
  EXPECT_GE(info().max_shared_bytes, 16384);
  EXPECT_GE(info().memory_bytes, info().max_buffer_bytes);
  EXPECT_EQ(Has(Extension::kCooperativeMatrix), info().fp16_fragment.m > 0);
  if (info().backend == Backend::kOpenCl && absl::StrContains(info().name, "NVIDIA H")) {
    EXPECT_TRUE(Has(Extension::kPtxHopper));
  }
}

TEST_F(DeviceTest, CopiesAtAnyOffset) {
  Buffer* host = Allocate(16, Memory::kPinned);
  Buffer* first = Allocate(16, Memory::kDevice);
  Buffer* second = Allocate(16, Memory::kDevice);
  EXPECT_EQ(first->data(), nullptr);
  std::memcpy(host->data(), "abcdefghijklmno", 16);
  Execute({Copy{{host, 1}, {first, 3}, 5}, Copy{{first, 4}, {second, 1}, 3},
           Copy{{second, 1}, {second, 4}, 3}, Copy{{second, 2}, {host, 9}, 5}});
  EXPECT_STREQ(reinterpret_cast<char*>(host->data()), "abcdefghidecdeo");
}

TEST_F(DeviceTest, AcceptsEmptyWork) {
  EXPECT_OK(queue().Wait(absl::InfinitePast()));
  Buffer* empty = Allocate(0, Memory::kDevice);
  EXPECT_EQ(empty->size(), 0);
  Buffer* word = Upload({5});
  const Kernel* add = Compile(AddSource());
  Execute({});
  Execute({Dispatch{add, {{word}}, {1}, 0}, Dispatch{add, {{empty}}, {1}, 0},
           Copy{{Allocate(0, Memory::kPinned)}, {empty}, 0},
           Dispatch{Compile({.name = "nothing"}), {}, {}, 1}});
  EXPECT_THAT(Download(word), ElementsAre(5));
}

TEST_F(DeviceTest, ReplaysInOrderWithFreshInput) {
  Buffer* host = Allocate(8, Memory::kPinned);
  Buffer* word = Allocate(4, Memory::kDevice);
  const Kernel* add = Compile(AddSource());
  std::vector<Command> commands = {Copy{{host}, {word}, 4}};
  for (int i = 1; i <= 100; ++i) commands.emplace_back(Dispatch{add, {{word}}, {i}, 1});
  commands.emplace_back(Copy{{word}, {host, 4}, 4});
  ASSERT_OK_AND_ASSIGN(const auto recording, queue().Record(commands));
  auto* words = reinterpret_cast<uint32_t*>(host->data());
  for (uint32_t input = 0; input < 20; ++input) {
    words[0] = input;
    ASSERT_OK(queue().Submit(*recording));
    ASSERT_OK(queue().Wait(input % 2 == 0 ? absl::InfiniteFuture() : absl::Now() + absl::Hours(1)));
    ASSERT_EQ(words[1], input + 5050);
  }
}

TEST_F(DeviceTest, SubmitsARecordingThatIsInFlight) {
  Buffer* word = Upload({0});
  const Command add = Dispatch{Compile(AddSource()), {{word}}, {3}, 1};
  ASSERT_OK_AND_ASSIGN(const auto recording, queue().Record({&add, 1}));
  for (int i = 0; i < 50; ++i) ASSERT_OK(queue().Submit(*recording));
  EXPECT_THAT(Download(word), ElementsAre(150));
}

TEST_F(DeviceTest, RunsEachGroupOfALargeDispatchOnce) {
  constexpr int kGroups = 3 * 65535 + 2;  // Folded, this leaves spare groups.
  Buffer* words = Upload(Words(kGroups + 8));
  Execute({Dispatch{Compile(AddSource()), {{words}}, {1}, kGroups}});
  Words expected(kGroups, 1);
  expected.resize(kGroups + 8);
  EXPECT_TRUE(Download(words) == expected);
}

TEST_F(DeviceTest, ReachesBeyondTheRangeOfADescriptor) {
  constexpr size_t kFar = 160 << 20;
  Buffer* large = Allocate(kFar + 4, Memory::kDevice);
  Buffer* word = Upload({41});
  const Kernel* kernel = Compile({.name = "far",
                                  .body = "STORE_U32(b0, s0, LOAD_U32(b0, s0) + 1u);",
                                  .num_buffers = 1,
                                  .num_scalars = 1});
  Execute({Copy{{word}, {large, kFar}, 4}, Dispatch{kernel, {{large}}, {kFar / 4}, 1},
           Dispatch{kernel, {{large, kFar}}, {0}, 1}, Copy{{large, kFar}, {word}, 4}});
  EXPECT_THAT(Download(word), ElementsAre(43));
}

TEST_F(DeviceTest, PassesManyBuffersAndScalars) {
  const int buffers = info().max_buffers;
  constexpr size_t kStride = kBufferAlignment / 4;
  for (const int scalars_each : {0, 3}) {  // The second is too much for push constants.
    Buffer* arena = Upload(Words(buffers * kStride));
    KernelSource source{.name = "many", .num_buffers = buffers};
    Dispatch dispatch{.groups = 1};
    Words expected(buffers * kStride);
    for (int i = 0; i < buffers; ++i) {
      std::string sum = "1";
      expected[i * kStride] = 1;
      for (int j = 0; j < scalars_each; ++j) {
        absl::StrAppend(&sum, " + s", source.num_scalars++);
        expected[i * kStride] += dispatch.scalars.emplace_back(j - 100 * i);
      }
      absl::SubstituteAndAppend(&source.body, "STORE_U32(b$0, 0, CAST(uint, $1));\n", i, sum);
      dispatch.buffers.push_back({arena, i * kBufferAlignment});
    }
    dispatch.kernel = Compile(source);
    Execute({dispatch});
    EXPECT_EQ(Download(arena), expected);
  }
}

TEST_F(DeviceTest, CompilesAndRunsOnManyThreads) {
  constexpr int kThreads = 6;  // More than the driver's queues.
  Buffer* arena = Upload(Words(kThreads * kBufferAlignment / 4));
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (size_t i = 0; i < kThreads; ++i) {
    threads.emplace_back([arena, i] {
      KernelSource source = AddSource();
      absl::StrAppend(&source.name, i % 2);
      ASSERT_OK_AND_ASSIGN(const auto kernel, device().Compile(source));
      ASSERT_OK_AND_ASSIGN(const auto own, device().CreateQueue());
      const Command add = Dispatch{kernel.get(), {{arena, i * kBufferAlignment}}, {1}, 64};
      ASSERT_OK_AND_ASSIGN(const auto recording, own->Record({&add, 1}));
      for (int run = 0; run < 20; ++run) {
        ASSERT_OK(own->Submit(*recording));
        ASSERT_OK(own->Wait(absl::Now() + absl::Minutes(5)));
      }
    });
  }
  threads.clear();
  EXPECT_THAT(Download(arena), Each(20));
}

TEST_F(DeviceTest, RestoresOnlyWhatItSerialized) {
  KernelSource source = AddSource();
  if (Has(Extension::kPtxHopper)) source.extension = Extension::kPtxHopper;
  ASSERT_OK_AND_ASSIGN(const std::string saved, Compile(source)->Serialize());
  ASSERT_OK_AND_ASSIGN(const auto once, device().Restore(source, saved));
  ASSERT_OK_AND_ASSIGN(const std::string saved_again, once->Serialize());
  ASSERT_OK_AND_ASSIGN(const auto twice, device().Restore(source, saved_again));
  ASSERT_OK_AND_ASSIGN(const std::string saved_plain, Compile(AddSource())->Serialize());
  ASSERT_OK_AND_ASSIGN(const auto plain, device().Restore(AddSource(), saved_plain));
  Buffer* word = Upload({1});
  Execute({Dispatch{once.get(), {{word}}, {2}, 1}, Dispatch{twice.get(), {{word}}, {4}, 1},
           Dispatch{plain.get(), {{word}}, {8}, 1}});
  EXPECT_THAT(Download(word), ElementsAre(15));

  EXPECT_ERROR(device().Restore(source, ""), kDataLoss, "damaged");
  EXPECT_ERROR(device().Restore(source, saved.substr(0, saved.size() - 1)), kDataLoss, "damaged");
  source.threads = 2;
  EXPECT_ERROR(device().Restore(source, saved), kDataLoss, "other source");
}

TEST_F(DeviceTest, WaitGivesUpAtTheDeadlineAndCanBeRepeated) {
  Buffer* words = Upload({0, 0});
  const Command slow = Slow(words);
  ASSERT_OK_AND_ASSIGN(const auto recording, queue().Record({&slow, 1}));
  for (int i = 0; i < 10; ++i) ASSERT_OK(queue().Submit(*recording));
  EXPECT_ERROR(queue().Wait(absl::Now()), kDeadlineExceeded, "did not finish");
  EXPECT_ERROR(queue().Wait(absl::Now() + absl::Milliseconds(1)), kDeadlineExceeded, "finish");
  ASSERT_OK(queue().Submit(*recording));
  EXPECT_EQ(Download(words)[0], 11);
}

TEST_F(DeviceTest, TimesEachCommand) {
  Buffer* words = Upload({0, 0});
  const Kernel* add = Compile(AddSource());
  const std::vector<Command> commands = {Dispatch{add, {{words}}, {10}, 0}, Slow(words),
                                         Dispatch{add, {{words}}, {10}, 1},
                                         Copy{{words}, {Allocate(8, Memory::kPinned)}, 8}};
  const absl::Time start = absl::Now();
  ASSERT_OK_AND_ASSIGN(const auto times, queue().Time(commands));
  ASSERT_EQ(times.size(), 4);
  EXPECT_EQ(times[0], absl::ZeroDuration());
  EXPECT_GT(times[1], absl::Milliseconds(1));
  EXPECT_LT(times[1] + times[2] + times[3], 2 * (absl::Now() - start));
  EXPECT_EQ(Download(words)[0], 11);
}

TEST_F(DeviceTest, StaysUsableAfterRefusingMemory) {
  for (const Memory where : {Memory::kDevice, Memory::kPinned}) {
    EXPECT_ERROR(device().Allocate(info().max_buffer_bytes + 1, where), kResourceExhausted,
                 "bytes");
    EXPECT_ERROR(device().Allocate(std::numeric_limits<size_t>::max(), where), kResourceExhausted,
                 "bytes");
  }
  EXPECT_THAT(Download(Upload({7})), ElementsAre(7));
}

TEST_F(DeviceTest, RefusesBadKernels) {
  EXPECT_ERROR(device().Compile({.name = "k", .body = "int x = missing;"}), kInternal, "missing");
  EXPECT_ERROR(device().Compile({.name = "k", .threads = info().max_threads + 1}), kInvalidArgument,
               "threads");
  EXPECT_ERROR(device().Compile({.name = "k", .num_buffers = info().max_buffers + 1}),
               kInvalidArgument, "buffers");
  const SharedArray large{"u32x4", "tile", info().max_shared_bytes / 16 + 1};
  EXPECT_ERROR(device().Compile({.name = "k", .shared = {large}}), kInvalidArgument, "shared");
  const Extension foreign = Has(Extension::kPtx) ? Extension::kCooperativeMatrix : Extension::kPtx;
  EXPECT_ERROR(device().Compile({.name = "k", .extension = foreign}), kInvalidArgument,
               "extension");
}

TEST_F(DeviceTest, RefusesBadCommands) {
  Buffer* buffer = Allocate(512, Memory::kDevice);
  Buffer* host = Allocate(512, Memory::kPinned);
  const Kernel* add = Compile(AddSource());
  EXPECT_ERROR(RecordOne(Copy{{host}, {buffer, 1}, 512}), kInvalidArgument, "outside");
  EXPECT_ERROR(RecordOne(Copy{{buffer}, {buffer, 7}, 8}), kInvalidArgument, "overlaps");
  EXPECT_ERROR(RecordOne(Copy{{host}, {host, 8}, 8}), kInvalidArgument, "pinned");
  EXPECT_ERROR(RecordOne(Dispatch{}), kInvalidArgument, "no kernel");
  EXPECT_ERROR(RecordOne(Dispatch{add, {{buffer}}, {}, 1}), kInvalidArgument, "1 scalars");
  EXPECT_ERROR(RecordOne(Dispatch{add, {{buffer}}, {1}, -1}), kInvalidArgument, "-1 groups");
  EXPECT_ERROR(RecordOne(Dispatch{add, {{buffer, 4}}, {1}, 1}), kInvalidArgument, "misaligned");
  EXPECT_ERROR(RecordOne(Dispatch{add, {{buffer, 768}}, {1}, 1}), kInvalidArgument, "outside");
  EXPECT_ERROR(RecordOne(Dispatch{add, {{host}}, {1}, 1}), kInvalidArgument, "pinned");
}

TEST_F(DeviceTest, OpensOneDeviceTwice) {
  ASSERT_OK_AND_ASSIGN(const auto both, OpenDevices({.backend = TestBackend(), .indices = {0, 0}}));
  ASSERT_EQ(both.size(), 2);
  for (const auto& one : both) EXPECT_OK(one->CreateQueue());
  EXPECT_ERROR(OpenDevices({.backend = TestBackend(), .indices = {99}}), kNotFound, "no device 99");
}

// Shows that the other tests would hear from the layer.
TEST_F(DeviceTest, ValidationLayerReportsMisuse) {
  if (!IsValidating()) GTEST_SKIP() << "not under Vulkan's validation layer";
  testing::TestPartResultArray reports;
  {
    const testing::ScopedFakeTestPartResultReporter intercept(
        testing::ScopedFakeTestPartResultReporter::INTERCEPT_ALL_THREADS, &reports);
    const std::unique_ptr<Device> other = OpenTestDevice();
    // The layer finds the leak when the device closes. The host object stays reachable.
    [[maybe_unused]] static Kernel* volatile leaked = other->Compile(AddSource())->release();
  }
  ASSERT_GT(reports.size(), 0);
  EXPECT_THAT(reports.GetTestPartResult(0).message(), testing::HasSubstr("not been destroyed"));
}

TEST(FaultyDeviceTest, FailsTheChosenCallsAndEnforcesSmallerLimits) {
  FaultyDevice device(OpenTestDevice());
  device.FailAllocation(2);
  EXPECT_OK(device.Allocate(4, Memory::kDevice));
  EXPECT_ERROR(device.Allocate(4, Memory::kDevice), kResourceExhausted, "injected");
  EXPECT_OK(device.Allocate(4, Memory::kDevice));
  device.FailCompile(1);
  EXPECT_ERROR(device.Compile({.name = "k"}), kInternal, "injected");
  device.mutable_info().max_threads = 4;
  EXPECT_ERROR(device.Compile({.name = "k", .threads = 8}), kInvalidArgument, "threads");
}

TEST(FaultyDeviceTest, HangsResumesAndIsLost) {
  FaultyDevice device(OpenTestDevice());
  ASSERT_OK_AND_ASSIGN(const auto queue, device.CreateQueue());
  ASSERT_OK_AND_ASSIGN(const auto recording, queue->Record({}));
  device.Hang();
  ASSERT_OK(queue->Submit(*recording));
  EXPECT_ERROR(queue->Wait(absl::Now() + absl::Milliseconds(5)), kDeadlineExceeded, "finish");
  const std::jthread resume([&] { device.Resume(); });
  EXPECT_OK(queue->Wait(absl::InfiniteFuture()));
  ASSERT_OK(queue->Submit(*recording));
  device.Lose();
  EXPECT_ERROR(queue->Wait(absl::InfiniteFuture()), kUnavailable, "lost");
  EXPECT_ERROR(device.Allocate(4, Memory::kDevice), kUnavailable, "lost");
}

}  // namespace
}  // namespace inferd
