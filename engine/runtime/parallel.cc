#include "engine/runtime/parallel.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace inferd {

int ParallelThreads() {
  // A driver's compiler takes tens of megabytes a thread, and a container may see many more cores
  // than its memory could feed.
  constexpr int kMostThreads = 16;
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMostThreads);
}

void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> work) {
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::jthread> helpers;
  const size_t threads = std::min<size_t>(count, ParallelThreads());
  for (size_t i = 1; i < threads; ++i) {
    helpers.emplace_back([&] {
      // Requests come first. On Linux this affects only the calling thread.
      constexpr int kYielding = 10;
      setpriority(PRIO_PROCESS, 0, std::max(kYielding, getpriority(PRIO_PROCESS, 0)));
      drain();
    });
  }
  drain();
}

}  // namespace inferd
