// ModelCache's operations, and how they find memory.

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <limits>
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
constexpr auto kRoomPollInterval = std::chrono::milliseconds(20);

// Whether the same files might load another time.
bool IsTransient(const absl::Status& status) {
  return IsDeviceFault(status) || absl::IsAborted(status);
}

int64_t FreeBytes(const Host& host) {
  const HostStatus status = host.status();
  return status.budget_bytes - status.used_bytes;
}

absl::Status DoesNotFit(const HostStatus& host, const absl::Status& cause) {
  const std::string message =
      absl::StrCat("it does not fit in the memory budget of ", BytesText(host.budget_bytes));
  if (host.used_bytes == 0) {
    return absl::ResourceExhaustedError(absl::StrCat(message, ": ", cause.message()));
  }
  return absl::AbortedError(
      absl::StrCat(message, ", of which loaded models hold ", BytesText(host.used_bytes)));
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
    } else if (entry.removed && entry.waiters.empty()) {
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
    LoadRequest request{folder, config, version, options_.defaults, hosts_};
    request.context = {
        .helpers = &helpers_,
        .reclaim = [this, &entry](int device) { return RoomForRun(device, &entry); },
        .on_fault = [this](int device,
                           const absl::Status& status) { ReportFault(device, status); }};
    {
      MutexLock lock(mutex_);
      const auto earlier = entry.statistics.find(version);
      request.statistics =
          earlier != entry.statistics.end() ? earlier->second : std::make_shared<Statistics>();
    }
    auto resident = std::make_unique<Resident>();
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

absl::StatusOr<std::unique_ptr<ServedModel>> ModelCache::LoadWithinBudget(
    Entry& entry, const LoadRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> devices,
                        ChooseDevices(request.config, hosts_.size()));
  int64_t estimate = 0;
  {
    MutexLock lock(mutex_);
    estimate = entry.footprint;
    ++first_tries_;
  }
  // Evicting ahead of the load only saves time. The hosts enforce the budget.
  if (estimate == 0) estimate = request.folder.VersionBytes(request.version);
  for (const int device : devices) {
    if (estimate > hosts_[device]->status().budget_bytes) continue;
    while (FreeBytes(*hosts_[device]) < estimate && EvictOne(device, &entry) == Room::kFreed) {
    }
  }
  const auto tightest = [&] {
    return std::ranges::min(devices, {}, [&](int device) { return FreeBytes(*hosts_[device]); });
  };
  int64_t free_at_last_try = FreeBytes(*hosts_[tightest()]);
  absl::StatusOr<std::unique_ptr<ServedModel>> model = LoadModel(request);
  {
    MutexLock lock(mutex_);
    --first_tries_;
    changed_.NotifyAll();
  }
  if (!absl::IsResourceExhausted(model.status())) return model;

  MutexLock turn(short_of_memory_);
  const Clock::time_point give_up = Clock::now() + options_.memory_patience;
  bool tried_undisturbed = false;
  while (true) {
    const int device = tightest();
    const bool has_grown = FreeBytes(*hosts_[device]) > free_at_last_try;
    const Room room = has_grown ? Room::kFreed : RoomForLoad(device, entry);
    if (room == Room::kNone && tried_undisturbed) {
      return DoesNotFit(hosts_[device]->status(), model.status());
    }
    tried_undisturbed = room == Room::kNone;
    if (room != Room::kInUse) {
      free_at_last_try = FreeBytes(*hosts_[device]);
      model = LoadModel(request);
      if (!absl::IsResourceExhausted(model.status())) return model;
    }
    MutexLock lock(mutex_);
    if (Clock::now() >= give_up || stopping_ || !lost_devices_.empty()) {
      return absl::AbortedError("the memory budget is taken by models that are in use");
    }
    if (room == Room::kInUse) changed_.Wait(mutex_, Clock::now() + kRoomPollInterval);
  }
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

Room ModelCache::EvictOne(int device, const Entry* spared) {
  if (options_.mode != ControlMode::kOnDemand) return Room::kNone;
  Residents evicted;
  std::string name;
  {
    MutexLock lock(mutex_);
    Entry* oldest = nullptr;
    int64_t oldest_use = std::numeric_limits<int64_t>::max();
    bool any_in_use = false;
    for (auto& [entry_name, entry] : entries_) {
      bool is_there = false;
      int users = 0;
      int64_t last_use = 0;
      for (const auto& [version, resident] : entry.residents) {
        is_there |= resident->model->batcher->Uses(device);
        users += resident->users;
        last_use = std::max(last_use, resident->last_use);
      }
      if (!is_there || &entry == spared) continue;
      any_in_use |= users > 0;
      if (users == 0 && last_use < oldest_use) {
        oldest = &entry;
        oldest_use = last_use;
      }
    }
    if (oldest == nullptr) return any_in_use ? Room::kInUse : Room::kNone;
    evicted = Withdraw(*oldest);
    oldest->absence = "evicted";
    name = oldest->name;
    ++counters_.evictions;
  }
  Retire(std::move(evicted));
  Log(Severity::kInfo, "evicted ", Quoted(name));
  return Room::kFreed;
}

Room ModelCache::ShrinkAll(int device) {
  Room best = Room::kNone;
  ForEachResident([&](Batcher& batcher) { best = std::min(best, batcher.Shrink(device)); });
  return best;
}

Room ModelCache::RoomForRun(int device, const Entry* entry) {
  const Room evicted = EvictOne(device, entry);
  if (evicted == Room::kFreed) return evicted;
  const Room room = std::min(evicted, ShrinkAll(device));
  MutexLock lock(mutex_);
  return performing_ + retiring_ > 0 ? std::min(room, Room::kInUse) : room;
}

Room ModelCache::RoomForLoad(int device, const Entry& entry) {
  const auto others_at_work = [&] {
    MutexLock lock(mutex_);
    return first_tries_ + retiring_ > 0;
  };
  // Asked twice, since a model that is neither loading nor resident yet may pass in between.
  const bool were_at_work = others_at_work();
  // Busy models keep their activations: with only weights left in the budget, none could run.
  if (const Room evicted = EvictOne(device, &entry); evicted != Room::kNone) return evicted;
  return were_at_work || others_at_work() ? Room::kInUse : ShrinkAll(device);
}

}  // namespace inferd::server
