// How ModelCache finds device memory for loads and runs.

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/base/log.h"
#include "server/base/text.h"
#include "server/models/model_cache.h"

namespace inferd::server {
namespace {

constexpr auto kRoomPollInterval = std::chrono::milliseconds(20);

// Several times as long as a starving lane takes to ask again.
constexpr auto kStarvationMemory = std::chrono::milliseconds(30);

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

absl::StatusOr<std::unique_ptr<ServedModel>> ModelCache::LoadWithinBudget(
    Entry& entry, const LoadRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> devices,
                        ChooseDevices(request.config, hosts_.size()));
  int64_t estimate = 0;
  {
    MutexLock lock(mutex_);
    LetStarvingRunsGoFirst(Clock::now() + options_.memory_patience);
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
    LetStarvingRunsGoFirst(give_up);
  }
}

void ModelCache::LetStarvingRunsGoFirst(Clock::time_point give_up) {
  while (!stopping_ && Clock::now() < std::min(runs_starve_until_, give_up)) {
    changed_.Wait(mutex_, std::min(runs_starve_until_, give_up));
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

Room ModelCache::RoomForRun(int device, Entry& entry, Resident& resident) {
  {
    MutexLock lock(mutex_);
    if (resident.gave_way) return Room::kNone;
  }
  Room room = EvictOne(device, &entry);
  if (room != Room::kFreed) room = std::min(room, ShrinkAll(device));
  if (room == Room::kFreed) return room;

  std::vector<Handle> leaving;
  {
    MutexLock lock(mutex_);
    if (resident.gave_way) return Room::kNone;
    if (first_tries_ + retiring_ > 0) room = Room::kInUse;
    if (room == Room::kNone) return room;
    resident.starves_until = runs_starve_until_ = Clock::now() + kStarvationMemory;
    if (retiring_ > 0 || !AllOthersStarve(device, entry)) return room;

    // Each waits for another to fall idle, so one must leave and come back later.
    Residents residents = Withdraw(entry);
    for (auto& [version, each] : residents) {
      each->gave_way = true;
      ++each->users;
      leaving.push_back(Handle(this, each.get()));
    }
    entry.absence = "evicted";
    ++counters_.evictions;
    retirers_.Schedule(
        [this, residents = std::move(residents)]() mutable { Retire(std::move(residents)); });
  }
  for (const Handle& handle : leaving) {
    handle->batcher->Close(
        absl::ResourceExhaustedError("the memory budget is taken by models that are in use"));
  }
  return Room::kNone;
}

bool ModelCache::AllOthersStarve(int device, const Entry& entry) const {
  if (options_.mode != ControlMode::kOnDemand) return false;
  const Clock::time_point now = Clock::now();
  bool any = false;
  for (const auto& [name, other] : entries_) {
    for (const auto& [version, resident] : other.residents) {
      if (&other == &entry || !resident->model->batcher->Uses(device)) continue;
      if (resident->users > 0 && now >= resident->starves_until) return false;
      any |= resident->users > 0;
    }
  }
  return any;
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
