#include "engine/onnx/model_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/onnx/model_def.h"

namespace inferd::importer {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxProtobufBytes = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxExternalBytes = int64_t{1} << 38;

// A smaller file is simply read. A process has few mappings to spend, and some exporters write a
// file for each tensor.
constexpr int64_t kMinMappedBytes = 256 << 10;

class HeapSnapshot final : public Snapshot {
 public:
  explicit HeapSnapshot(std::string bytes) : bytes_(std::move(bytes)) {}
  std::string_view bytes() const override { return bytes_; }

 private:
  std::string bytes_;
};

class MappedSnapshot final : public Snapshot {
 public:
  MappedSnapshot(void* start, size_t size) : start_(start), size_(size) {}
  MappedSnapshot(const MappedSnapshot&) = delete;
  MappedSnapshot& operator=(const MappedSnapshot&) = delete;
  ~MappedSnapshot() override { munmap(start_, size_); }

  std::string_view bytes() const override { return {static_cast<const char*>(start_), size_}; }
  void Release() const override { madvise(start_, size_, MADV_DONTNEED); }

 private:
  void* start_;
  size_t size_;
};

// Calls `step(offset)`, which moves some bytes as read() does, until `size` have been moved.
template <typename Step>
bool Transfer(int64_t size, Step step) {
  for (int64_t done = 0; done < size;) {
    const ssize_t moved = step(done);
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

// Takes `copy`, which may be a failed open. Null if it cannot hold the bytes.
std::shared_ptr<const Snapshot> MapCopy(int source, int64_t size, int copy) {
  if (copy < 0) return nullptr;
  const absl::Cleanup close_copy = [copy] { close(copy); };
  // The first call shares the blocks where the file system can, but cannot cross file systems.
  const auto step = [&](off_t at) {
    const ssize_t moved = copy_file_range(source, &at, copy, nullptr, size - at, 0);
    return moved > 0 ? moved : sendfile(copy, source, &at, size - at);
  };
  if (!Transfer(size, step)) return nullptr;
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, copy, 0);
  return start == MAP_FAILED ? nullptr : std::make_shared<MappedSnapshot>(start, size);
}

std::shared_ptr<const Snapshot> Copy(int source, int64_t size) {
  if (size < kMinMappedBytes) {
    std::string bytes(size, '\0');
    if (!Transfer(size, [&](off_t at) { return pread(source, &bytes[at], size - at, at); })) {
      return nullptr;
    }
    return std::make_shared<HeapSnapshot>(std::move(bytes));
  }
  // /tmp is often memory itself, and a container may have nowhere to write.
  const char* const folders[] = {std::getenv("TMPDIR"), "/var/tmp", "/tmp"};
  for (const char* folder : folders) {
    if (folder == nullptr) continue;
    const int copy = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (auto snapshot = MapCopy(source, size, copy)) return snapshot;
  }
  return MapCopy(source, size, memfd_create("inferd-weights", MFD_CLOEXEC));
}

bool IsUnder(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Snapshot>> Snapshot::OfFile(const fs::path& file,
                                                                 int64_t max_bytes) {
  const std::string name = Quote(file.filename().string());
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int source = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (source < 0) return absl::ErrnoToStatus(errno, absl::StrCat("cannot open ", name));
  const absl::Cleanup close_source = [source] { close(source); };

  struct stat before = {};
  if (fstat(source, &before) != 0 || !S_ISREG(before.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(name, " is not a regular file"));
  }
  if (before.st_size > max_bytes) {
    return absl::InvalidArgumentError(absl::StrCat(name, " is too large: it has ", before.st_size,
                                                   " bytes, and the limit is ", max_bytes));
  }
  std::shared_ptr<const Snapshot> snapshot = Copy(source, before.st_size);
  const int error = errno;

  struct stat after = {};
  if (fstat(source, &after) != 0 || after.st_size != before.st_size ||
      after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
      after.st_mtim.tv_nsec != before.st_mtim.tv_nsec) {
    return absl::AbortedError(absl::StrCat(name, " changed while it was read"));
  }
  if (snapshot == nullptr) return absl::ErrnoToStatus(error, absl::StrCat("cannot read ", name));
  return snapshot;
}

std::shared_ptr<const Snapshot> Snapshot::OfBytes(std::string_view bytes) {
  return std::make_shared<HeapSnapshot>(std::string(bytes));
}

absl::StatusOr<ModelFiles> ModelFiles::Open(const fs::path& file) {
  ModelFiles files;
  std::error_code error;
  files.file_ = fs::absolute(file, error);
  ABSL_ASSIGN_OR_RETURN(files.model_, Snapshot::OfFile(file, kMaxProtobufBytes));
  return files;
}

absl::StatusOr<std::shared_ptr<const Snapshot>> ModelFiles::External(std::string_view location) {
  const std::string name = absl::StrCat("external data ", Quote(location));
  if (file_.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(name, " needs a model that is in a folder"));
  }
  const absl::Status outside =
      absl::PermissionDeniedError(absl::StrCat(name, " leaves the model's folder"));
  const fs::path relative(location);
  if (relative.is_absolute() || location.find('\0') != std::string_view::npos ||
      std::ranges::contains(relative, "..")) {
    return outside;
  }

  std::error_code error;
  const fs::path path = fs::canonical(file_.parent_path() / relative, error);
  if (error) return absl::NotFoundError(absl::StrCat(name, ": ", error.message()));
  if (!IsUnder(path, fs::canonical(file_.parent_path(), error)) &&
      !IsUnder(path, fs::canonical(file_, error).parent_path())) {
    return outside;
  }
  if (const auto found = external_.find(path); found != external_.end()) return found->second;
  ABSL_ASSIGN_OR_RETURN(auto snapshot, Snapshot::OfFile(path, kMaxExternalBytes));
  return external_[path] = std::move(snapshot);
}

void ModelFiles::Release() const {
  model_->Release();
  for (const auto& [path, snapshot] : external_) snapshot->Release();
}

}  // namespace inferd::importer
