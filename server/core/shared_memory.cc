#include "server/core/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "server/base/guarded_copy.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

constexpr size_t kMaxRegions = 16384;  // Well within the kernel's usual limit on mappings.
constexpr size_t kMaxNameLength = 255;

bool Fits(uint64_t offset, uint64_t size, uint64_t total) {
  return offset <= total && size <= total - offset;
}

absl::Status NoSuchRegion(std::string_view name) {
  return absl::NotFoundError("Unable to find system shared memory region: " + Quoted(name));
}

absl::StatusOr<SharedMemory::Range> Map(const SharedMemory::Region& region) {
  const auto failure = [&](std::string_view what) {
    return BadRequest("cannot ", what, " shared memory ", Quoted(region.key), ": ",
                      std::generic_category().message(errno));
  };
  const int file = shm_open(region.key.c_str(), O_RDWR | O_NONBLOCK, 0);
  if (file < 0) return failure("open");
  const absl::Cleanup close_file = [file] { close(file); };
  struct stat status = {};
  if (fstat(file, &status) != 0) return failure("inspect");
  if (region.size == 0 || !Fits(region.offset, region.size, status.st_size)) {
    return BadRequest(region.size, " bytes at offset ", region.offset,
                      " are no range within shared memory ", Quoted(region.key), ", which has ",
                      status.st_size);
  }
  const uint64_t lead = region.offset % sysconf(_SC_PAGESIZE);
  const size_t length = lead + region.size;
  void* base = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                    static_cast<off_t>(region.offset - lead));
  if (base == MAP_FAILED) return failure("map");
  ArmGuardedCopies();
  return SharedMemory::Range{
      .bytes = {static_cast<std::byte*>(base) + lead, region.size},
      .mapping = std::shared_ptr<void>(base, [length](void* start) { munmap(start, length); })};
}

}  // namespace

absl::Status SharedMemory::CheckAllowed() const {
  if (allowed_) return absl::OkStatus();
  return absl::UnimplementedError(
      "Client shared memory is disabled; start inferd with --allow-client-shm=true");
}

absl::Status SharedMemory::Register(const Region& region) {
  ABSL_RETURN_IF_ERROR(CheckAllowed());
  for (const std::string& text : {region.name, region.key}) {
    if (text.empty() || text.size() > kMaxNameLength || Printable(text) != text) {
      return BadRequest(Quoted(text), " is not a valid name or key for shared memory");
    }
  }
  ABSL_ASSIGN_OR_RETURN(Range range, Map(region));
  MutexLock lock(mutex_);
  if (regions_.size() >= kMaxRegions) return BadRequest("over ", kMaxRegions, " regions");
  if (regions_.try_emplace(region.name, Mapped{region, std::move(range)}).second) {
    return absl::OkStatus();
  }
  return absl::AlreadyExistsError(
      absl::StrCat("shared memory region ", Quoted(region.name), " already in manager"));
}

absl::Status SharedMemory::Unregister(std::string_view name) {
  MutexLock lock(mutex_);
  if (name.empty()) regions_.clear();
  if (const auto found = regions_.find(name); found != regions_.end()) regions_.erase(found);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SharedMemory::Region>> SharedMemory::List(std::string_view name) const {
  std::vector<Region> regions;
  MutexLock lock(mutex_);
  for (const auto& [own_name, mapped] : regions_) {
    if (name.empty() || name == own_name) regions.push_back(mapped.region);
  }
  if (regions.empty() && !name.empty()) return NoSuchRegion(name);
  return regions;
}

absl::StatusOr<std::optional<SharedMemory::Range>> SharedMemory::Find(
    const Parameters& parameters) const {
  if (parameters.entries().empty()) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(const auto name, parameters.Text("shared_memory_region"));
  ABSL_ASSIGN_OR_RETURN(const auto size, parameters.Count("shared_memory_byte_size"));
  ABSL_ASSIGN_OR_RETURN(const auto given_offset, parameters.Count("shared_memory_offset"));
  if (!name && !size && !given_offset) return std::nullopt;
  if (!name || !size) {
    return BadRequest("'shared_memory_region' and 'shared_memory_byte_size' must come together");
  }
  ABSL_RETURN_IF_ERROR(CheckAllowed());
  const uint64_t offset = given_offset.value_or(0);
  MutexLock lock(mutex_);
  const auto found = regions_.find(*name);
  if (found == regions_.end()) return NoSuchRegion(*name);
  const Range& whole = found->second.range;
  if (!Fits(offset, *size, whole.bytes.size())) {
    return BadRequest(*size, " bytes at offset ", offset, " lie outside shared memory region ",
                      Quoted(*name), ", which has ", whole.bytes.size());
  }
  return Range{whole.bytes.subspan(offset, *size), whole.mapping};
}

}  // namespace inferd::server
