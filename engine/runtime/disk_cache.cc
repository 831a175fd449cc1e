#include "engine/runtime/disk_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <functional>
#include <random>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace inferd {
namespace {

constexpr size_t kDigestLength = 32;
constexpr uintmax_t kMaxEntryBytes = 64 << 20;

std::string FileName(std::string_view kind, std::string_view key) {
  return absl::StrCat(Digest(key), ".", kind);
}

// Covers the name too, so that an entry under another's name counts as damaged.
std::string Checksum(std::string_view name, std::string_view value) {
  return Digest(absl::StrCat(name, Digest(value)));
}

}  // namespace

std::string Digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

DiskCache::DiskCache(const std::filesystem::path& folder, std::string_view scope, int64_t max_bytes)
    : folder_(folder.empty() ? folder : folder / Digest(scope)), max_bytes_(max_bytes) {}

std::optional<std::string> DiskCache::Get(std::string_view kind, std::string_view key) const {
  if (!enabled()) return std::nullopt;
  const std::string name = FileName(kind, key);
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(folder_ / name, error);
  if (error || size < kDigestLength || size > kMaxEntryBytes) return std::nullopt;

  std::string checksum(kDigestLength, '\0');
  std::string value(size - kDigestLength, '\0');
  std::ifstream file(folder_ / name, std::ios::binary);
  file.read(checksum.data(), std::ssize(checksum)).read(value.data(), std::ssize(value));
  if (!file || checksum != Checksum(name, value)) return std::nullopt;
  return value;
}

absl::Status DiskCache::Put(std::string_view kind, std::string_view key,
                            std::string_view value) const {
  if (!enabled()) return absl::OkStatus();
  const auto failure = [&](const std::error_code& error) {
    return absl::UnavailableError(
        absl::StrCat("cannot write to the cache folder ", folder_.string(), ": ", error.message()));
  };
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) return failure(error);
  if ((bytes_until_trim_ -= std::ssize(value)) < 0) {
    bytes_until_trim_ = max_bytes_ / 16;
    Trim();
  }

  // Process ids would not do: containers that share a volume have the same ones.
  std::random_device random;
  const std::string name = FileName(kind, key);
  const std::filesystem::path draft =
      folder_ / absl::StrFormat("%s.%08x%08x.tmp", name, random(), random());
  std::ofstream file(draft, std::ios::binary);
  file << Checksum(name, value) << value;
  file.close();
  if (file) {
    std::filesystem::rename(draft, folder_ / name, error);
    if (!error) return absl::OkStatus();
  } else {
    error.assign(errno, std::generic_category());
  }
  const absl::Status status = failure(error);
  std::filesystem::remove(draft, error);
  return status;
}

// Drafts that a killed process left behind leave in their turn, like any entry.
void DiskCache::Trim() const {
  namespace fs = std::filesystem;
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error); !error && it != fs::end(it);
       it.increment(error)) {
    std::error_code gone;
    const uintmax_t size = it->file_size(gone);
    if (!gone) files.emplace_back(it->last_write_time(gone), size, it->path());
  }
  std::ranges::sort(files, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, size, path] : files) {
    total += size;
    if (std::cmp_greater(total, max_bytes_)) fs::remove(path, error);
  }
}

}  // namespace inferd
