// This program is its own worker, and so has its own main().

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>
#include <latch>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "backends/opencl/adapters.h"
#include "backends/opencl/build.h"
#include "backends/opencl/compilers.h"
#include "backends/opencl/device.h"
#include "backends/opencl/traffic.h"
#include "backends/worker_processes.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

constexpr std::string_view kWorker = "--worker";

std::string DoJob(const std::string& job) {
  if (job == "die") std::_Exit(EXIT_FAILURE);
  if (job == "who") return absl::StrCat(getpid());
  return job;
}

TEST(WorkerProcessesTest, CarriesLargeJobsAndSurvivesADeath) {
  WorkerProcesses workers(std::string(kWorker), 1);
  const std::string large(5 << 20, '\0');
  EXPECT_EQ(workers.Run(large), large);
  EXPECT_EQ(workers.Run(""), std::nullopt);
  EXPECT_EQ(workers.Run("die"), std::nullopt);
  EXPECT_EQ(workers.Run("again"), "again");
}

TEST(WorkerProcessesTest, StartsNoMoreThanItMay) {
  WorkerProcesses workers(std::string(kWorker), 2);
  std::vector<std::future<std::optional<std::string>>> answers(16);
  for (auto& answer : answers)
    answer = std::async(std::launch::async, [&] { return workers.Run("who"); });
  std::set<std::string> names;
  for (auto& answer : answers) names.insert(answer.get().value());
  EXPECT_LE(names.size(), 2);
  EXPECT_FALSE(names.contains(DoJob("who")));
}

TEST(WorkerProcessesTest, ReplacesAWorkerThatLeftWhenIdle) {
  WorkerProcesses workers(std::string(kWorker), 1);
  const std::string first = workers.Run("who").value();
  while (kill(std::stoi(first), 0) == 0) absl::SleepFor(absl::Milliseconds(20));
  EXPECT_NE(workers.Run("who").value(), first);
}

TEST(CompilersTest, GiveBinariesThatThisProcessLoads) {
  const opencl::PhysicalDevice* device = opencl::FindDevice(0);
  ASSERT_NE(device, nullptr);
  opencl::Context context;
  ASSERT_OK(context.Open(*device));
  const auto compilers = opencl::Compilers::Create(device->info, 0);
  EXPECT_EQ(compilers->Compile("not OpenCL", false), std::nullopt);
  const auto binary = compilers->Compile("kernel void f(global int* x) { *x = 1; }", false);
  EXPECT_OK(opencl::BuildFromBinary(context, binary.value()));
}

TEST(CompilersTest, CanBeTurnedOff) {
  setenv("INFERD_COMPILE_PROCESSES", "0", 1);
  EXPECT_EQ(opencl::Compilers::Create({}, 0), nullptr);
  unsetenv("INFERD_COMPILE_PROCESSES");
  EXPECT_NE(opencl::Compilers::Create({}, 0), nullptr);
}

void OnEightThreads(const auto& work) {
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) thread = std::jthread(work);
}

TEST(TrafficTest, LetsOneLoadInAtATime) {
  opencl::Traffic traffic;
  std::atomic<int> inside = 0;
  OnEightThreads([&] {
    traffic.AdmitLoad([&] {
      EXPECT_EQ(++inside, 1);
      absl::SleepFor(absl::Milliseconds(1));
      --inside;
    });
  });
}

TEST(TrafficTest, HoldsCompilesBackOnlyWhileTheDeviceIsBusy) {
  opencl::Traffic traffic;
  std::latch all_inside(8);
  const absl::Time start = absl::Now();
  traffic.NoteLaunch();
  OnEightThreads([&] { traffic.AdmitCompile([&] { all_inside.arrive_and_wait(); }); });
  EXPECT_GE(absl::Now() - start, absl::Milliseconds(100));
}

}  // namespace
}  // namespace inferd

int main(int argc, char** argv) {
  inferd::opencl::AllowCompilerProcesses(argc, argv);
  if (argc == 2 && argv[1] == inferd::kWorker) {
    inferd::ServeJobs(inferd::DoJob, absl::Seconds(1));
    return 0;
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
