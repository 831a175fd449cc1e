#include "server/batching/batcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <memory>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "tests/server/fake_host.h"
#include "tests/support/status.h"

namespace inferd::server {
namespace {

using std::chrono::hours;
using std::chrono::milliseconds;
using testing::ElementsAre;
using Answer = absl::StatusOr<std::vector<float>>;

class BatcherTest : public testing::Test {
 protected:
  BatcherTest() { policy_ = {.merging = BatchPolicy::kIfProven, .max_rows = 8, .lanes = 1}; }
  ~BatcherTest() override {
    host_.run_gate.Open();
    host_.compile_gate.Open();
  }

  void Start(const std::string& kind = "independent", FakeHost* second = nullptr) {
    std::vector<Replica> replicas;
    replicas.push_back({0, &host_.load(), host_.NewModel(kind, 2)});
    if (second != nullptr) replicas.push_back({1, &second->load(), second->NewModel(kind, 2)});
    batcher_ = std::make_unique<Batcher>(
        std::move(replicas), policy_,
        Batcher::Context{&statistics_, &helpers_, [](int) { return Room::kNone; },
                         [this](int, const absl::Status&) { ++faults_; }});
  }

  // `job` holds all but the input and the callback.
  std::future<Answer> Submit(Tensor x, Job job = {}) {
    std::promise<Answer> promise;
    std::future<Answer> future = promise.get_future();
    job.has_rows = true;
    job.rows = x.dims[0];
    job.inputs = {std::move(x)};
    job.arrival = Clock::now();
    job.done = [promise = std::move(promise)](absl::StatusOr<std::vector<Tensor>> outputs,
                                              const Timing&) mutable {
      promise.set_value(outputs.ok() ? Answer(ValuesOf((*outputs)[0])) : outputs.status());
    };
    batcher_->Submit(std::move(job));
    return future;
  }

  std::future<Answer> Submit(float value, Job job = {}) {
    return Submit(Floats({1, 1}, {value}), std::move(job));
  }

  // Keeps a lane busy, so that what is submitted next waits until the gate opens.
  void Occupy() {
    host_.run_gate.Close();
    Submit(0);
    host_.run_gate.AwaitArrivals(1);
    host_.ForgetRuns();
  }

  FakeHost host_{4096};
  Statistics statistics_;
  ThreadPool helpers_{2};
  BatchPolicy policy_;
  std::atomic<int> faults_ = 0;
  std::unique_ptr<Batcher> batcher_;
};

Answer Values(std::vector<float> values) { return values; }

TEST_F(BatcherTest, MergesWaitingJobsUpToTheLimit) {
  Start();
  Occupy();
  std::vector<std::future<Answer>> answers;
  for (int i = 0; i < 11; ++i) answers.push_back(Submit(static_cast<float>(i)));
  host_.run_gate.Open();
  for (int i = 0; i < 11; ++i) EXPECT_EQ(answers[i].get(), Values({2.0F * static_cast<float>(i)}));
  EXPECT_THAT(host_.runs(), ElementsAre(Dims{8, 1}, Dims{3, 1}));
  EXPECT_EQ(statistics_.totals().batches.at(8).count, 1);
}

TEST_F(BatcherTest, MergesOnlyEqualShapes) {
  Start();
  Occupy();
  auto first = Submit(Floats({1, 2}, {1, 2}));
  auto other = Submit(3);
  auto second = Submit(Floats({2, 2}, {4, 5, 6, 7}));
  host_.run_gate.Open();
  EXPECT_EQ(first.get(), Values({2, 4}));
  EXPECT_EQ(other.get(), Values({6}));
  EXPECT_EQ(second.get(), Values({8, 10, 12, 14}));
  EXPECT_THAT(host_.runs(), ElementsAre(Dims{3, 2}, Dims{1, 1}));
}

TEST_F(BatcherTest, TheProofMustHoldAtTheMergedSize) {
  host_.mixing_from_rows = 3;
  Start();
  Occupy();
  std::vector<std::future<Answer>> answers;
  for (int i = 0; i < 4; ++i) answers.push_back(Submit(1));
  host_.run_gate.Open();
  for (auto& answer : answers) EXPECT_EQ(answer.get(), Values({2}));
  EXPECT_THAT(host_.runs(), ElementsAre(Dims{2, 1}, Dims{2, 1}));
}

TEST_F(BatcherTest, OneBadRowFailsAlone) {
  Start();
  Occupy();
  std::vector<std::future<Answer>> answers;
  for (int i = 0; i < 8; ++i) answers.push_back(Submit(i == 5 ? kPoison : static_cast<float>(i)));
  host_.run_gate.Open();
  for (int i = 0; i < 8; ++i) {
    if (i == 5) {
      EXPECT_ERROR(answers[i].get(), kInvalidArgument, "out of range");
    } else {
      EXPECT_EQ(answers[i].get(), Values({2.0F * static_cast<float>(i)}));
    }
  }
}

TEST_F(BatcherTest, PadsWithZerosAndTrims) {
  policy_.padding = Padding{{0}, {{1}, {}}};
  Start();
  Occupy();
  auto two_rows = Submit(Floats({2, 2}, {1, 2, 3, 4}));
  auto longest = Submit(Floats({1, 3}, {5, 6, 7}));
  std::promise<float> total;
  batcher_->Submit({.inputs = {Floats({1, 1}, {8})},
                    .has_rows = true,
                    .arrival = Clock::now(),
                    .done = [&](absl::StatusOr<std::vector<Tensor>> outputs, const Timing&) {
                      total.set_value(ValuesOf(outputs.value()[1])[0]);
                    }});
  host_.run_gate.Open();
  EXPECT_EQ(two_rows.get(), Values({2, 4, 6, 8}));
  EXPECT_EQ(longest.get(), Values({10, 12, 14}));
  EXPECT_EQ(total.get_future().get(), 16);
  EXPECT_THAT(host_.runs(), ElementsAre(Dims{4, 3}));
  batcher_.reset();
}

TEST(JobQueueTest, GroupsSimilarLengths) {
  const BatchPolicy policy = {
      .merging = BatchPolicy::kIfProven, .max_rows = 8, .padding = Padding{{0}, {}}};
  JobQueue queue(&policy);
  Refusals refusals;
  for (const int64_t length : {10, 4000, 12, 3900, 9}) {
    queue.Push({.inputs = {{.dims = {1, length}}}, .has_rows = true}, /*held=*/false, refusals);
  }
  const auto take_lengths = [&] {
    Clock::time_point unused;
    Dims lengths;
    for (const Job& job : queue.TakeBatch(Clock::now(), unused, refusals))
      lengths.push_back(job.inputs[0].dims[1]);
    return lengths;
  };
  EXPECT_THAT(take_lengths(), ElementsAre(10, 9, 12));
  EXPECT_THAT(take_lengths(), ElementsAre(4000, 3900));
}

TEST_F(BatcherTest, CompilingHoldsUpNobodyElse) {
  Start();
  host_.uncompiled_length = 2;
  host_.compile_gate.Close();
  auto slow = Submit(Floats({1, 2}, {1, 2}));
  host_.compile_gate.AwaitArrivals(1);
  EXPECT_EQ(Submit(3).get(), Values({6}));
  EXPECT_ERROR(Submit(Floats({1, 2}, {1, 2}), {.timeout = Clock::now() + milliseconds(5)}).get(),
               kUnavailable, "timeout expired");
  host_.compile_gate.Open();
  EXPECT_EQ(slow.get(), Values({2, 4}));
}

TEST_F(BatcherTest, RefusesPastTheQueueLimit) {
  policy_.max_queue_size = 2;
  Start();
  Occupy();
  auto first = Submit(1);
  auto second = Submit(2);
  EXPECT_ERROR(Submit(3).get(), kUnavailable, "Exceeds maximum queue size");
  host_.run_gate.Open();
  EXPECT_OK(first.get());
  EXPECT_OK(second.get());
}

TEST_F(BatcherTest, LapsedJobsNeverReachTheDevice) {
  Start();
  Occupy();
  std::atomic<bool> cancelled = false;
  auto dropped = Submit(1, {.cancelled = &cancelled});
  // These two are answered while the device is still busy.
  EXPECT_ERROR(Submit(2, {.deadline = Clock::now() + milliseconds(5)}).get(), kDeadlineExceeded,
               "");
  EXPECT_ERROR(Submit(3, {.timeout = Clock::now() + milliseconds(5)}).get(), kUnavailable,
               "timeout");
  cancelled = true;
  host_.run_gate.Open();
  EXPECT_ERROR(dropped.get(), kCancelled, "");
  EXPECT_THAT(host_.runs(), ElementsAre());
}

TEST_F(BatcherTest, HigherPrioritiesGoFirst) {
  policy_.priority_levels = 3;
  policy_.default_priority = 2;
  Start();
  Occupy();
  auto last = Submit(Floats({1, 3}, {0, 0, 0}), {.priority = 3});
  Submit(Floats({1, 2}, {0, 0}), {.priority = 99});
  Submit(0, {.priority = 1});
  host_.run_gate.Open();
  last.wait();
  EXPECT_THAT(host_.runs(), ElementsAre(Dims{1, 1}, Dims{1, 2}, Dims{1, 3}));
}

TEST(JobQueueTest, ATimeoutCanDemote) {
  const BatchPolicy policy = {.default_queue = {.timeout = milliseconds(10), .demote = true}};
  JobQueue queue(&policy);
  Refusals refusals;
  const Clock::time_point now = Clock::now();
  queue.Push({.rows = 1, .arrival = now - hours(1)}, /*held=*/false, refusals);
  queue.Push({.rows = 2, .arrival = now}, /*held=*/false, refusals);
  queue.Sweep(now, refusals);
  Clock::time_point unused;
  EXPECT_EQ(queue.TakeBatch(now, unused, refusals).at(0).rows, 2);
  EXPECT_EQ(queue.TakeBatch(now, unused, refusals).at(0).rows, 1);
  EXPECT_TRUE(refusals.empty());
}

TEST_F(BatcherTest, WaitsForAPreferredSize) {
  policy_.max_delay = hours(1);
  policy_.preferred_rows = {3};
  Start();
  auto first = Submit(1);
  Submit(2);
  Submit(3);
  auto fourth = Submit(4);
  EXPECT_OK(first.get());
  EXPECT_THAT(host_.runs(), ElementsAre(Dims{3, 1}));
  batcher_->Hurry();
  EXPECT_OK(fourth.get());
}

TEST_F(BatcherTest, RunsAfterTheDelayAnyway) {
  policy_.max_delay = milliseconds(5);
  Start();
  EXPECT_EQ(Submit(1).get(), Values({2}));
}

TEST_F(BatcherTest, SplitsARequestThatMemoryCannotHold) {
  Start();
  std::vector<float> values(2000);
  std::vector<float> doubled(2000);
  for (int i = 0; i < 2000; ++i) doubled[i] = 2 * (values[i] = static_cast<float>(i));
  EXPECT_EQ(Submit(Floats({200, 10}, values)).get(), Values(doubled));
  EXPECT_ERROR(Submit(Floats({1, 2000}, values)).get(), kResourceExhausted, "memory");
}

TEST_F(BatcherTest, NeverSplitsWhatMixesRows) {
  policy_.merging = BatchPolicy::kNever;
  policy_.max_request_bytes = 4096;
  Start("mixes");
  EXPECT_ERROR(Submit(Floats({200, 10}, std::vector<float>(2000))).get(), kInvalidArgument,
               "memory budget");
}

TEST_F(BatcherTest, ALostDeviceFailsTheWorkInFlight) {
  Start();
  Occupy();
  auto waiting = Submit(1);
  host_.fault = absl::StatusCode::kDeadlineExceeded;
  host_.run_gate.Open();
  EXPECT_ERROR(waiting.get(), kUnavailable, "device failed");
  EXPECT_EQ(faults_, 1);
}

TEST_F(BatcherTest, TheLeastLoadedDeviceTakesTheBatch) {
  FakeHost second;
  Start("independent", &second);
  Occupy();
  EXPECT_EQ(Submit(1).get(), Values({2}));
  EXPECT_THAT(second.runs(), ElementsAre(Dims{1, 1}));
  host_.run_gate.Open();
  batcher_.reset();
}

TEST_F(BatcherTest, EveryCallerGetsItsOwnAnswer) {
  policy_.lanes = 3;
  policy_.padding = Padding{{0}, {{1}, {}}};
  Start();
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 16; ++caller) {
    callers.emplace_back([this, caller] {
      std::mt19937 random(caller);
      for (int i = 0; i < 200; ++i) {
        const Dims dims = {1 + static_cast<int>(random() % 3), 1 + static_cast<int>(random() % 4)};
        const float value = i % 50 == 7 ? kPoison : static_cast<float>(caller * 1000 + i);
        const Answer answer = Submit(Floats(dims, std::vector(ElementCount(dims), value)),
                                     {.spare_thread = std::this_thread::get_id()})
                                  .get();
        if (value == kPoison) {
          EXPECT_ERROR(answer, kInvalidArgument, "");
        } else {
          EXPECT_EQ(answer, Values(std::vector(ElementCount(dims), 2 * value)));
        }
      }
    });
  }
}

}  // namespace
}  // namespace inferd::server
