#ifndef INFERD_SERVER_CORE_CORE_H_
#define INFERD_SERVER_CORE_CORE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/base/mutex.h"
#include "server/core/access.h"
#include "server/core/request.h"
#include "server/core/shared_memory.h"
#include "server/models/model_cache.h"

namespace inferd::server {

// The answer to the calls of Triton's that inferd lacks.
inline absl::Status UnsupportedCallError() {
  return absl::UnimplementedError("inferd has no CUDA shared memory, tracing, or log settings");
}

// What gRPC and HTTP share: a request's way from admission to reply. Thread-safe.
class Core {
 public:
  struct Options {
    std::string name = "inferd";
    bool allow_shared_memory = false;
    int64_t max_queued_bytes = int64_t{1} << 30;  // Of all unanswered requests together.
    Access access;
  };

  // Called exactly once, on any thread, perhaps before Infer() returns. It must not block.
  using Reply = absl::AnyInvocable<void(const absl::StatusOr<InferResponse>&)>;

  // `models` must outlive the core, and the core its requests.
  Core(ModelCache* models, Options options);

  // The request, and the bytes it refers to, are held until `reply` has returned.
  void Infer(std::shared_ptr<const InferRequest> request, Reply reply);

  // Turns readiness off for good, and keeps serving.
  void WithdrawReadiness() { leaving_ = true; }

  // Turns readiness off, and refuses new requests.
  void BeginShutdown();

  // Waits for every accepted request to be answered. False if some are not by `deadline`.
  bool AwaitAnswers(Clock::time_point deadline);

  bool IsReady() const;
  int64_t queued_bytes() const;

  const Options& options() const { return options_; }
  ModelCache& models() { return models_; }
  SharedMemory& shared_memory() { return shared_memory_; }

 private:
  class Exchange;

  absl::Status Admit(int64_t bytes);
  void Dismiss(int64_t bytes);

  ModelCache& models_;
  const Options options_;
  SharedMemory shared_memory_;
  std::atomic<bool> leaving_ = false;

  mutable Mutex mutex_;
  CondVar all_answered_;
  int64_t unanswered_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_CORE_H_
