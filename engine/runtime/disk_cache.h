#ifndef INFERD_ENGINE_RUNTIME_DISK_CACHE_H_
#define INFERD_ENGINE_RUNTIME_DISK_CACHE_H_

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
  // kept.
  DiskCache(const std::filesystem::path& folder, std::string_view scope);

  // `kind` is a word that ends the entry's file name.
  std::optional<std::string> Get(std::string_view kind, std::string_view key) const;
  absl::Status Put(std::string_view kind, std::string_view key, std::string_view value) const;

  bool enabled() const { return !folder_.empty(); }

 private:
  std::filesystem::path folder_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_DISK_CACHE_H_
