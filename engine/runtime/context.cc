#include "engine/runtime/context.h"

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace inferd {
namespace {

std::string CacheScope(const DeviceInfo& info) {
  return absl::StrCat(INFERD_VERSION, "\n", static_cast<int>(info.backend), "\n", info.name, "\n",
                      info.driver, "\n", info.compute_units);
}

}  // namespace

DeviceContext::DeviceContext(Device* target, const std::filesystem::path& cache_dir,
                             Warn on_warning)
    : device(target),
      warn(on_warning ? std::move(on_warning) : [](std::string_view) {}),
      disk(cache_dir, CacheScope(target->info())),
      allocator(target),
      kernels(this) {}

void DeviceContext::Remember(std::string_view kind, std::string_view key, std::string_view value) {
  const absl::Status status = disk.Put(kind, key, value);
  if (status.ok()) return;
  const MutexLock lock(mutex_);
  if (disk_status_.ok()) warn(status.message());
  disk_status_.Update(status);
}

absl::Status DeviceContext::disk_status() const {
  const MutexLock lock(mutex_);
  return disk_status_;
}

void DeviceContext::Abandon(std::shared_ptr<void> resources) {
  const MutexLock lock(mutex_);
  abandoned_.push_back(std::move(resources));
}

}  // namespace inferd
