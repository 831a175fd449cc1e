#include "server/models/model_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <future>
#include <thread>

#include "server/base/log.h"
#include "tests/server/served_fixture.h"

namespace inferd::server {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::IsEmpty;

absl::StatusOr<float> Is(float value) { return value; }

class ModelCacheTest : public ServedFixture {
 protected:
  static void SetUpTestSuite() { ASSERT_OK(ConfigureLog({.info = false, .error = false})); }

  std::vector<std::string> ResidentNames() {
    std::vector<std::string> names;
    const auto index = cache_->Index();
    for (const ModelCache::IndexEntry& entry : index.value()) {
      if (entry.state == "READY") names.push_back(entry.name);
    }
    return names;
  }
};

TEST_F(ModelCacheTest, ServesTheHighestVersion) {
  AddModel("m", "independent 2 0", "", 2);
  AddModel("m", "independent 10 0", "", 10);
  folder_.Write("m/011/model.onnx", "independent 11 0");
  folder_.Write("lone.onnx", "independent 5 0");
  ASSERT_OK(Start());
  EXPECT_EQ(Ask("m"), Is(10));
  EXPECT_EQ(Ask("lone"), Is(5));
  EXPECT_ERROR(Ask("m", "2"), kNotFound, "'m' version 2 is not found");
  EXPECT_ERROR(Ask("m", "two"), kInvalidArgument, "'two'");
  EXPECT_ERROR(Ask("other"), kNotFound, "'other' is not found");
  EXPECT_ERROR(Load("m"), kUnavailable, "not allowed");
}

TEST_F(ModelCacheTest, ABrokenModelLeavesTheOthersServing) {
  AddModel("good", "independent 2 0");
  AddModel("bad", "");
  EXPECT_ERROR(Start(), kInvalidArgument, "truncated");
  EXPECT_EQ(Ask("good"), Is(2));
  EXPECT_ERROR(Ask("bad"), kNotFound, "truncated");
  EXPECT_FALSE(cache_->health().ready);
  options_.strict_readiness = false;
  Start().IgnoreError();
  EXPECT_TRUE(cache_->health().ready);
}

TEST_F(ModelCacheTest, RequestsWaitForTheFirstLoads) {
  AddModel("good", "independent 2 0");
  AddModel("bad", "");
  host_->load_gate.Close();
  auto started = std::async(std::launch::async, [&] { return Start(); });
  host_->load_gate.AwaitArrivals(2);
  auto good = Send(Request("good"));
  auto bad = Send(Request("bad"));
  EXPECT_ERROR(Ask("other"), kNotFound, "'other' is not found");
  host_->load_gate.Open();
  EXPECT_THAT(good.get().value().values, ElementsAre(2));
  EXPECT_ERROR(bad.get(), kInvalidArgument, "truncated");
  EXPECT_ERROR(started.get(), kInvalidArgument, "truncated");
}

TEST_F(ModelCacheTest, NamesCannotLeaveTheRepository) {
  AddModel("m", "independent 2 0");
  ASSERT_OK(Start(ControlMode::kOnDemand));
  const std::string around = "../" + folder_.path().filename().string() + "/m";
  for (const std::string& name :
       {around, std::string(".."), std::string("m/"), std::string(" "), std::string("m\0", 2)}) {
    EXPECT_ERROR(Load(name), kInvalidArgument, "not a valid model name");
    EXPECT_ERROR(Ask(name), kNotFound, "");
  }
}

TEST_F(ModelCacheTest, PollingFollowsTheFiles) {
  AddModel("m", "independent 1 0");
  options_.poll_interval = milliseconds(2);
  ASSERT_OK(Start(ControlMode::kPoll));
  AddModel("m", "indep", "", 2);
  ASSERT_TRUE(Eventually([&] { return cache_->counters().failed_loads > 0; }));
  EXPECT_EQ(Ask("m"), Is(1));
  EXPECT_TRUE(cache_->health().ready);
  AddModel("m", "independent 2 0", "", 2);
  EXPECT_TRUE(Eventually([&] { return Ask("m").value() == 2; }));
  std::filesystem::remove_all(folder_.path() / "m");
  EXPECT_TRUE(Eventually([&] { return cache_->Index()->empty(); }));
  EXPECT_EQ(host_->status().used_bytes, 0);
}

TEST_F(ModelCacheTest, ReloadsFailNoRequest) {
  AddModel("m", "independent 0 100");
  ASSERT_OK(Start(ControlMode::kExplicit));
  ASSERT_OK(Load("m"));
  std::atomic<int> loaded = 0;
  {
    std::vector<std::jthread> callers;
    for (int i = 0; i < 3; ++i) {
      callers.emplace_back([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const int oldest = loaded;
          ASSERT_OK_AND_ASSIGN(const float scale, Ask("m"));
          ASSERT_GE(scale, oldest);
        }
      });
    }
    for (int i = 1; i <= 100; ++i) {
      AddModel("m", i % 10 == 5 ? "broken" : absl::StrCat("independent ", i, " 100"));
      ASSERT_EQ(Load("m").ok(), i % 10 != 5);
      if (i % 10 != 5) loaded = i;
    }
  }
  ASSERT_OK(Unload("m"));
  EXPECT_EQ(host_->status().used_bytes, 0);
  EXPECT_ERROR(Ask("m"), kNotFound, "unloaded");
}

TEST_F(ModelCacheTest, OneLoadServesAllWhoWait) {
  AddModel("m", "independent 3 0");
  ASSERT_OK(Start(ControlMode::kOnDemand));
  EXPECT_THAT(ResidentNames(), IsEmpty());
  host_->load_gate.Close();
  std::vector<std::future<absl::StatusOr<Result>>> answers;
  for (int i = 0; i < 20; ++i) answers.push_back(Send(Request("m")));
  auto hasty = Request("m");
  ASSERT_OK(hasty->parameters.Add("timeout", int64_t{1000}));
  EXPECT_ERROR(Send(hasty).get(), kUnavailable, "timeout expired");
  host_->load_gate.Open();
  for (auto& answer : answers) EXPECT_THAT(answer.get().value().values, ElementsAre(3));
  EXPECT_EQ(host_->loads, 1);
}

TEST_F(ModelCacheTest, EvictsTheLeastRecentlyUsed) {
  host_ = std::make_unique<FakeHost>(2500);
  for (const char* name : {"a", "b", "c"}) AddModel(name, "independent 1 1000");
  ASSERT_OK(Start(ControlMode::kOnDemand));
  for (const char* name : {"a", "b", "a"}) ASSERT_OK(Ask(name));
  core_->AwaitAnswers(kNever);
  ASSERT_OK(Ask("c"));
  EXPECT_THAT(ResidentNames(), ElementsAre("a", "c"));
}

TEST_F(ModelCacheTest, NeverEvictsAModelInUse) {
  host_ = std::make_unique<FakeHost>(1500);
  for (const char* name : {"a", "b"}) AddModel(name, "independent 1 1000");
  options_.memory_patience = milliseconds(50);
  ASSERT_OK(Start(ControlMode::kOnDemand));
  ASSERT_OK(Ask("a"));
  host_->run_gate.Close();
  auto running = Send(Request("a"));
  EXPECT_ERROR(Ask("b"), kUnavailable, "in use");
  host_->run_gate.Open();
  EXPECT_OK(running.get());
  core_->AwaitAnswers(kNever);
  EXPECT_OK(Ask("b"));
}

TEST_F(ModelCacheTest, ActivationsEvictIdleModels) {
  host_ = std::make_unique<FakeHost>(2500);
  for (const char* name : {"a", "b"}) AddModel(name, "independent 1 1000");
  ASSERT_OK(Start(ControlMode::kOnDemand));
  ASSERT_OK(Ask("a"));
  core_->AwaitAnswers(kNever);
  EXPECT_OK(Send(Request("b", {1, 150}, std::vector<float>(150))).get());
  EXPECT_THAT(ResidentNames(), ElementsAre("b"));
}

TEST_F(ModelCacheTest, SaysWhenAModelCanNeverFit) {
  host_ = std::make_unique<FakeHost>(500);
  AddModel("huge", "independent 1 1000");
  ASSERT_OK(Start(ControlMode::kOnDemand));
  EXPECT_ERROR(Ask("huge"), kResourceExhausted, "does not fit in the memory budget of 500 bytes");
  const int loads = host_->loads;
  EXPECT_ERROR(Ask("huge"), kResourceExhausted, "does not fit");
  EXPECT_EQ(host_->loads, loads);
  EXPECT_FALSE(cache_->IsReady("huge", std::nullopt));
}

TEST_F(ModelCacheTest, AnEvictedModelComesBackPastABrokenVersion) {
  host_ = std::make_unique<FakeHost>(1500);
  for (const char* name : {"a", "b"}) AddModel(name, "independent 1 1000");
  ASSERT_OK(Start(ControlMode::kOnDemand));
  ASSERT_OK(Ask("a"));
  ASSERT_OK(Ask("b"));
  AddModel("a", "indep", "", 2);
  EXPECT_EQ(Ask("a"), Is(1));
}

TEST_F(ModelCacheTest, FiftyModelsRotateThroughRoomForFive) {
  host_ = std::make_unique<FakeHost>(5500);
  for (int i = 0; i < 50; ++i)
    AddModel(absl::StrCat("m", i), absl::StrCat("independent ", i, " 1000"));
  ASSERT_OK(Start(ControlMode::kOnDemand));
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 12; ++caller) {
    callers.emplace_back([this, caller] {
      for (int i = 0; i < 50; ++i) {
        const int model = (i + 7 * caller) % 50;
        const int length = 1 + 10 * caller;
        ASSERT_OK_AND_ASSIGN(
            const Result result,
            Send(Request(absl::StrCat("m", model), {1, length}, std::vector<float>(length, 1)))
                .get());
        ASSERT_EQ(result.values[0], model);
      }
    });
  }
}

TEST_F(ModelCacheTest, PlacesModelsAsTheirConfigsSay) {
  second_host_ = std::make_unique<FakeHost>();
  AddModel("everywhere", "independent 1 1000");
  AddModel("placed", "independent 1 50000", "instance_group { gpus: [1] }");
  AddModel("nowhere", "independent 1 0", "instance_group { gpus: [2] }");
  EXPECT_ERROR(Start(), kInvalidArgument, "gpu 2");
  EXPECT_EQ(host_->status().used_bytes / 1000, 1);
  EXPECT_EQ(second_host_->status().used_bytes / 1000, 51);
}

TEST_F(ModelCacheTest, ALostDeviceComesBackWithItsModels) {
  AddModel("a", "independent 2 10");
  AddModel("b", "independent 3 10");
  ASSERT_OK(Start());
  host_->load_gate.Close();
  host_->fault = absl::StatusCode::kUnavailable;
  EXPECT_ERROR(Ask("a"), kUnavailable, "device failed");
  host_->load_gate.AwaitArrivals(1);
  EXPECT_FALSE(cache_->health().ready);
  EXPECT_ERROR(Ask("b"), kUnavailable, "being reset");
  host_->load_gate.Open();
  ASSERT_TRUE(Eventually([&] { return cache_->health().ready; }));
  EXPECT_EQ(Ask("a"), Is(2));
  EXPECT_EQ(Ask("b"), Is(3));
}

TEST_F(ModelCacheTest, ADeviceThatStaysLostIsFatal) {
  AddModel("m", "independent 2 10");
  ASSERT_OK(Start());
  host_->can_reopen = false;
  host_->fault = absl::StatusCode::kUnavailable;
  EXPECT_ERROR(Ask("m"), kUnavailable, "");
  ASSERT_TRUE(Eventually([&] { return !cache_->health().fatal.ok(); }));
  EXPECT_ERROR(cache_->health().fatal, kUnavailable, "the driver is gone");
}

TEST_F(ModelCacheTest, AResetThatHangsIsFatal) {
  AddModel("stuck", "independent 2 10");
  AddModel("m", "independent 2 10");
  options_.reset_timeout = milliseconds(10);
  ASSERT_OK(Start());
  host_->uncompiled_length = 2;
  host_->compile_gate.Close();
  auto stuck = Send(Request("stuck", {1, 2}, {1, 2}));
  host_->compile_gate.AwaitArrivals(1);
  host_->fault = absl::StatusCode::kDeadlineExceeded;
  EXPECT_ERROR(Ask("m"), kUnavailable, "");
  EXPECT_TRUE(Eventually([&] { return absl::IsDeadlineExceeded(cache_->health().fatal); }));
  host_->compile_gate.Open();
}

TEST_F(ModelCacheTest, ShutdownAnswersWhatWasAccepted) {
  AddModel("m", "independent 2 0", "dynamic_batching { max_queue_delay_microseconds: 3600000000 }");
  ASSERT_OK(Start());
  auto accepted = Send(Request("m"));
  core_->BeginShutdown();
  EXPECT_FALSE(core_->IsReady());
  EXPECT_ERROR(Ask("m"), kUnavailable, "Server exiting");
  EXPECT_OK(accepted.get());
}

}  // namespace
}  // namespace inferd::server
