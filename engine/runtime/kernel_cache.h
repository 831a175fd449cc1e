#ifndef INFERD_ENGINE_RUNTIME_KERNEL_CACHE_H_
#define INFERD_ENGINE_RUNTIME_KERNEL_CACHE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/kernel_source.h"
#include "base/mutex.h"

namespace inferd {

struct DeviceContext;

std::string DigestOf(const KernelSource& source);

// Compiles each distinct source once. A kernel stays in memory while someone holds it, and on disk
// after that. Thread-safe.
class KernelCache {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const Kernel>>;

  explicit KernelCache(DeviceContext* context) : context_(context) {}

  // A result for each source. Works on all cores.
  std::vector<Result> Get(std::span<const KernelSource* const> sources);

  int64_t compiled() const { return compiled_; }  // Calls to the driver's compiler so far.

 private:
  struct Entry;

  absl::Status Fill(Entry& entry, const KernelSource& source, const std::string& digest);

  DeviceContext* const context_;
  std::atomic<int64_t> compiled_ = 0;

  Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_KERNEL_CACHE_H_
