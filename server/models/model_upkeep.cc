// ModelCache's own thread: it polls the repository, times out waiters and resets lost devices.

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/base/log.h"
#include "server/models/model_cache.h"

namespace inferd::server {

void ModelCache::Upkeep() {
  const bool polls = options_.mode == ControlMode::kPoll || options_.mode == ControlMode::kOnDemand;
  Clock::time_point next_poll = polls ? Clock::now() + options_.poll_interval : kNever;
  while (true) {
    bool has_lost_device = false;
    {
      MutexLock lock(mutex_);
      while (!stopping_ && lost_devices_.empty() &&
             Clock::now() < std::min(next_poll, next_give_up_)) {
        upkeep_due_.Wait(mutex_, std::min(next_poll, next_give_up_));
      }
      if (stopping_) return;
      has_lost_device = !lost_devices_.empty();
    }
    RefuseWaiters(Clock::now(), absl::UnavailableError("Request timeout expired"));
    if (has_lost_device) {
      const absl::Status status = ResetDevices();
      options_.on_change();
      if (!status.ok()) return RefuseWaiting(absl::UnavailableError("Server exiting"));
    } else if (Clock::now() >= next_poll) {
      Poll();
      next_poll = Clock::now() + options_.poll_interval;
    }
  }
}

void ModelCache::Poll() {
  // A repository that cannot be read, such as a mount that is away, must not unload every model.
  const absl::StatusOr<std::set<std::string>> names = repository_.Names();
  if (!names.ok()) return Log(Severity::kWarning, names.status().message());
  const bool serves_all = options_.mode == ControlMode::kPoll;
  MutexLock lock(mutex_);
  if (serves_all) {
    for (const std::string& name : *names) EntryFor(name);
  }
  for (auto& [name, entry] : entries_) {
    if (entry.operations.empty() && (serves_all || !entry.residents.empty())) {
      Enqueue(entry, {.kind = Operation::kRefresh});
    }
  }
}

void ModelCache::ReportFault(int device, const absl::Status& status) {
  {
    MutexLock lock(mutex_);
    if (!lost_devices_.insert(device).second) return;
    upkeep_due_.NotifyAll();
    changed_.NotifyAll();
  }
  Log(Severity::kError, "device ", device, ": ", status.message());
  options_.on_change();
}

absl::Status ModelCache::ResetDevices() {
  std::set<int> devices;
  std::vector<std::string> names;
  std::vector<Residents> withdrawn;
  {
    MutexLock lock(mutex_);
    reset_deadline_ = Clock::now() + options_.reset_timeout;
    while (performing_ > 0) changed_.Wait(mutex_);  // No further operation starts.
    devices = lost_devices_;
    for (auto& [name, entry] : entries_) {
      const bool is_affected = std::ranges::any_of(entry.residents, [&](const auto& resident) {
        return std::ranges::any_of(
            devices, [&](int device) { return resident.second->model->batcher->Uses(device); });
      });
      if (!is_affected) continue;
      names.push_back(name);
      withdrawn.push_back(Withdraw(entry));
    }
  }
  for (Residents& residents : withdrawn) {
    for (auto& [version, resident] : residents) {
      resident->model->batcher->Close(
          absl::UnavailableError("the device failed and is being reset"));
    }
  }
  for (Residents& residents : withdrawn) Retire(std::move(residents));
  {
    MutexLock lock(mutex_);
    while (retiring_ > 0) changed_.Wait(mutex_);
  }
  absl::Status reopened;
  for (const int device : devices) reopened.Update(hosts_[device]->Reopen());

  MutexLock lock(mutex_);
  reset_deadline_ = kNever;
  changed_.NotifyAll();
  fatal_ = reopened;
  ABSL_RETURN_IF_ERROR(fatal_);
  for (const int device : devices) lost_devices_.erase(device);
  ++counters_.device_resets;
  restoring_ = true;
  auto left = std::make_shared<size_t>(names.size());
  for (const std::string& name : names) {
    Enqueue(EntryFor(name),
            {.kind = Operation::kRestore, .done = [this, left](absl::Status status) {
               MutexLock done_lock(mutex_);
               // On demand, a model that is short of memory can come back later.
               if (options_.mode != ControlMode::kOnDemand || !lost_devices_.empty()) {
                 fatal_.Update(std::move(status));
               }
               --*left;
               changed_.NotifyAll();
             }});
  }
  while (*left > 0 && lost_devices_.empty()) changed_.Wait(mutex_);
  if (*left > 0) fatal_.Update(absl::UnavailableError("the device failed again after its reset"));
  restoring_ = false;
  changed_.NotifyAll();
  if (fatal_.ok()) Log(Severity::kInfo, "the device is reset, and its models are back");
  return fatal_;
}

}  // namespace inferd::server
