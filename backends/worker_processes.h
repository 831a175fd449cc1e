// Copies of this program that do jobs for it, apart from its locks.

#ifndef INFERD_BACKENDS_WORKER_PROCESSES_H_
#define INFERD_BACKENDS_WORKER_PROCESSES_H_

#include <atomic>
#include <memory>
#include <optional>
#include <semaphore>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "base/mutex.h"

namespace inferd {

// Thread-safe. Workers start as they are needed, and leave when idle or when this process ends.
class WorkerProcesses {
 public:
  // Each is started with this one argument, and must then call ServeJobs().
  WorkerProcesses(std::string argument, int most);
  ~WorkerProcesses();

  // Waits for a free worker, and returns its answer. Nullopt if it has none, dies or cannot start.
  std::optional<std::string> Run(std::string_view job);

 private:
  class Worker;

  std::unique_ptr<Worker> TakeIdle();

  const std::string argument_;
  std::counting_semaphore<> places_;
  std::atomic<int> failures_ = 0;  // In a row, of workers on their first job.
  Mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_ ABSL_GUARDED_BY(mutex_);
};

// A worker's main loop. An empty answer stands for none. Returns after `patience` without a job.
void ServeJobs(absl::FunctionRef<std::string(const std::string& job)> work,
               absl::Duration patience);

}  // namespace inferd

#endif  // INFERD_BACKENDS_WORKER_PROCESSES_H_
