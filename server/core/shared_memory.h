#ifndef INFERD_SERVER_CORE_SHARED_MEMORY_H_
#define INFERD_SERVER_CORE_SHARED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/base/mutex.h"
#include "server/core/request.h"

namespace inferd::server {

// The POSIX shared memory that clients have registered. Thread-safe.
class SharedMemory {
 public:
  struct Region {
    std::string name;
    std::string key;
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  // Its owner can shrink the object at any time, so touch the bytes only with GuardedCopy().
  struct Range {
    std::span<std::byte> bytes;
    std::shared_ptr<const void> mapping;  // Keeps them mapped after the region is unregistered.
  };

  explicit SharedMemory(bool allowed) : allowed_(allowed) {}

  bool allowed() const { return allowed_; }

  absl::Status Register(const Region& region);

  // An empty name means all.
  absl::Status Unregister(std::string_view name);
  absl::StatusOr<std::vector<Region>> List(std::string_view name) const;

  // The range that a tensor's parameters name, if they name one.
  absl::StatusOr<std::optional<Range>> Find(const Parameters& parameters) const;

 private:
  struct Mapped {
    Region region;
    Range range;
  };

  absl::Status CheckAllowed() const;

  const bool allowed_;
  mutable Mutex mutex_;
  std::map<std::string, Mapped, std::less<>> regions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_SHARED_MEMORY_H_
