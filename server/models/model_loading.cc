// ModelCache's operations: loading, swapping and unloading.

#include <malloc.h>

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "server/base/log.h"
#include "server/base/text.h"
#include "server/base/time.h"
#include "server/models/config.h"
#include "server/models/model_cache.h"

namespace inferd::server {
namespace {

constexpr int kMaxReadsOfChangingFiles = 3;

// Whether the same files might load another time.
bool IsTransient(const absl::Status& status) {
  return IsDeviceFault(status) || absl::IsAborted(status);
}

}  // namespace

void ModelCache::Enqueue(Entry& entry, Operation operation) {
  entry.removed = false;
  entry.operations.push_back(std::move(operation));
  if (entry.operations.size() == 1) loaders_.Schedule([this, &entry] { RunOperation(entry); });
}

void ModelCache::RunOperation(Entry& entry) {
  Operation operation;
  absl::Status status;
  {
    MutexLock lock(mutex_);
    while (!lost_devices_.empty() && fatal_.ok() && !stopping_) changed_.Wait(mutex_);
    if (stopping_ || !fatal_.ok()) status = absl::UnavailableError("Server exiting");
    operation = std::move(entry.operations.front());
    ++performing_;
  }
  if (status.ok()) status = Perform(entry, operation.kind, std::move(operation.config));
  {
    MutexLock lock(mutex_);
    --performing_;
    entry.operations.pop_front();
    if (!entry.operations.empty()) {
      loaders_.Schedule([this, &entry] { RunOperation(entry); });
    } else if (entry.removed && entry.waiters.empty() && retiring_ == 0) {
      entries_.erase(entries_.find(entry.name));
    }
    changed_.NotifyAll();
  }
  options_.on_change();
  if (operation.done != nullptr) operation.done(std::move(status));
}

absl::Status ModelCache::Perform(Entry& entry, Operation::Kind kind,
                                 std::optional<std::string> config) {
  if (kind == Operation::kUnload) {
    Remove(entry);
    return absl::OkStatus();
  }
  std::optional<uint64_t> last_files;
  absl::Status last_error;
  bool may_fall_back = false;
  {
    MutexLock lock(mutex_);
    const bool resident = !entry.residents.empty();
    if (kind == Operation::kDemand && entry.waiters.empty()) return absl::OkStatus();
    if (kind == Operation::kRefresh && options_.mode == ControlMode::kOnDemand && !resident) {
      return absl::OkStatus();
    }
    if (kind != Operation::kLoad) config = entry.config;
    last_files = entry.fingerprint;
    last_error = entry.error;
    may_fall_back = kind != Operation::kLoad && !resident && !entry.served_versions.empty();
  }

  absl::StatusOr<ModelFolder> folder = repository_.Find(entry.name);
  if (absl::IsNotFound(folder.status()) && kind == Operation::kRefresh) {
    Remove(entry);
    MutexLock lock(mutex_);
    entry.removed = true;
    return absl::OkStatus();
  }
  const bool unchanged = folder.ok() && folder->fingerprint == last_files;
  if (kind == Operation::kRefresh && unchanged) return absl::OkStatus();

  absl::StatusOr<Residents> loaded = last_error.ok() ? absl::UnknownError("") : last_error;
  const bool known_to_fail = kind == Operation::kDemand && unchanged && !last_error.ok();
  for (int read = 0; folder.ok() && !known_to_fail && read < kMaxReadsOfChangingFiles; ++read) {
    loaded = LoadVersions(entry, *folder, config, /*last_served=*/false);
    const uint64_t files = folder->fingerprint;
    folder = repository_.Find(entry.name);
    if (folder.ok() && folder->fingerprint == files) break;
    loaded = absl::AbortedError("its files kept changing while they were read");
  }
  if (!folder.ok()) loaded = folder.status();

  const absl::Status complaint = loaded.status();
  if (!loaded.ok() && !known_to_fail) {
    Log(Severity::kError, "failed to load ", Quoted(entry.name), ": ", complaint.message());
  }
  if (!loaded.ok() && may_fall_back && folder.ok() && !IsDeviceFault(complaint)) {
    if (auto older = LoadVersions(entry, *folder, config, /*last_served=*/true); older.ok()) {
      loaded = std::move(older);
    }
  }
  {
    MutexLock lock(mutex_);
    // A config that came with the request says nothing about the files.
    const bool settled = folder.ok() && !IsTransient(complaint) &&
                         (complaint.ok() || kind != Operation::kLoad || !config);
    entry.fingerprint = settled ? std::optional(folder->fingerprint) : std::nullopt;
    if (loaded.ok()) entry.config = std::move(config);
    if (!known_to_fail || loaded.ok()) ++(loaded.ok() ? counters_.loads : counters_.failed_loads);
  }
  const absl::Status status = Conclude(entry, std::move(loaded), complaint);
  if (!known_to_fail) malloc_trim(0);  // Loading leaves hundreds of megabytes free in the heap.
  return status;
}

absl::StatusOr<ModelCache::Residents> ModelCache::LoadVersions(
    Entry& entry, const ModelFolder& folder, const std::optional<std::string>& json,
    bool last_served) {
  ABSL_ASSIGN_OR_RETURN(const Config config,
                        json ? ParseConfigJson(*json, folder.name) : ReadConfig(folder));
  ABSL_ASSIGN_OR_RETURN(std::set<int64_t> versions, config.SelectVersions(folder));
  if (last_served) {
    MutexLock lock(mutex_);
    if (versions == entry.served_versions) return absl::NotFoundError("no older version");
    versions = entry.served_versions;
  }
  Residents residents;
  for (const int64_t version : versions) {
    auto resident = std::make_unique<Resident>();
    LoadRequest request{folder, config, version, options_.defaults, hosts_};
    request.context = {
        .helpers = &helpers_,
        .reclaim = [this, &entry, asker = resident.get()](
                       int device) { return RoomForRun(device, entry, *asker); },
        .on_fault = [this](int device,
                           const absl::Status& status) { ReportFault(device, status); }};
    {
      MutexLock lock(mutex_);
      const auto earlier = entry.statistics.find(version);
      request.statistics =
          earlier != entry.statistics.end() ? earlier->second : std::make_shared<Statistics>();
    }
    ABSL_ASSIGN_OR_RETURN(resident->model, LoadWithinBudget(entry, request),
                          _.SetPrepend() << "version " << version << ": ");
    Log(Severity::kInfo, "loaded ", Quoted(folder.name), " version ", version,
        absl::StrFormat(" in %.2f s", Seconds(resident->model->load_time)), "; batching ",
        resident->model->batching);
    residents[version] = std::move(resident);
  }
  if (!config.ignored.empty()) {
    Log(Severity::kInfo, Quoted(folder.name), ": ignoring ", absl::StrJoin(config.ignored, ", "));
  }
  return residents;
}

absl::Status ModelCache::Conclude(Entry& entry, absl::StatusOr<Residents> loaded,
                                  const absl::Status& complaint) {
  absl::Status status;
  if (!loaded.ok()) {
    // Whatever the engine's code, the model is at fault, unless memory or the device is.
    absl::StatusCode code = absl::StatusCode::kInvalidArgument;
    if (IsTransient(complaint)) code = absl::StatusCode::kUnavailable;
    if (absl::IsResourceExhausted(complaint) || absl::IsNotFound(complaint))
      code = complaint.code();
    status = {code, absl::StrCat("failed to load ", Quoted(entry.name), ", ", complaint.message())};
  }
  Residents replaced;
  std::vector<std::pair<Acquired, absl::StatusOr<Handle>>> answers;
  {
    MutexLock lock(mutex_);
    entry.error = complaint;
    entry.starting = false;
    if (loaded.ok()) {
      replaced = Withdraw(entry);
      entry.residents = *std::move(loaded);
      entry.served_versions.clear();
      entry.statistics.clear();
      for (auto& [version, resident] : entry.residents) {
        resident->last_use = ++use_clock_;
        entry.served_versions.insert(version);
        entry.statistics[version] = resident->model->statistics;
        for (int device = 0; device < std::ssize(hosts_); ++device) {
          const int64_t bytes = resident->model->batcher->device_bytes(device);
          if (bytes > 0) entry.footprint = bytes;
        }
      }
    }
    // The waiters get their handles before any eviction can see the model idle.
    for (Waiter& waiter : std::exchange(entry.waiters, {})) {
      answers.emplace_back(std::move(waiter.acquired),
                           status.ok() ? Lookup(entry, waiter.version) : status);
    }
  }
  for (auto& [acquired, handle] : answers) std::exchange(acquired, nullptr)(std::move(handle));
  Retire(std::move(replaced));
  return status;
}

void ModelCache::Remove(Entry& entry) {
  Residents residents;
  {
    MutexLock lock(mutex_);
    residents = Withdraw(entry);
    entry.statistics.clear();
    entry.config.reset();
    entry.fingerprint.reset();
    entry.error = absl::OkStatus();
    entry.absence = "unloaded";
    entry.required = false;
  }
  if (residents.empty()) return;
  Retire(std::move(residents));
  malloc_trim(0);
  Log(Severity::kInfo, "unloaded ", Quoted(entry.name));
}

ModelCache::Residents ModelCache::Withdraw(Entry& entry) {
  retiring_ += static_cast<int>(entry.residents.size());
  return std::exchange(entry.residents, {});
}

void ModelCache::Retire(Residents residents) {
  for (auto& [version, resident] : residents) resident->model->batcher->Hurry();
  for (auto& [version, resident] : residents) {
    {
      MutexLock lock(mutex_);
      while (resident->users > 0) changed_.Wait(mutex_);
    }
    resident.reset();
    MutexLock lock(mutex_);
    --retiring_;
    changed_.NotifyAll();
  }
}

}  // namespace inferd::server
