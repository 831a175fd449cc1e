#ifndef INFERD_ENGINE_RUNTIME_DISK_CACHE_H_
#define INFERD_ENGINE_RUNTIME_DISK_CACHE_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace inferd {

// 128 bits of hash, in hexadecimal. The same in every process.
std::string Digest(std::string_view bytes);

// A folder of entries that any number of threads and processes may share. An entry appears whole
// or not at all, and one that is damaged is missing.
class DiskCache {
 public:
  // Caches with different scopes do not see each other's entries. With an empty `folder` nothing is
  // kept. Once a scope has about `max_bytes`, its oldest entries make way.
  DiskCache(const std::filesystem::path& folder, std::string_view scope,
            int64_t max_bytes = int64_t{2} << 30);

  // `kind` is a word that ends the entry's file name.
  std::optional<std::string> Get(std::string_view kind, std::string_view key) const;
  absl::Status Put(std::string_view kind, std::string_view key, std::string_view value) const;

  bool enabled() const { return !folder_.empty(); }

 private:
  void Trim() const;

  const std::filesystem::path folder_;
  const int64_t max_bytes_;
  mutable std::atomic<int64_t> bytes_until_trim_ = 0;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_DISK_CACHE_H_
