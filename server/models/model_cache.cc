#include "server/models/model_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

std::string Unknown(std::string_view name, std::optional<int64_t> version, std::string_view what) {
  return absl::StrCat("Request for unknown model: ", Quoted(name),
                      version ? absl::StrCat(" version ", *version) : "", " ", what);
}

size_t HelperThreads() { return std::min(std::thread::hardware_concurrency() / 2, 16U); }

}  // namespace

ModelCache::Handle::Handle(Handle&& other) noexcept
    : cache_(other.cache_), resident_(std::exchange(other.resident_, nullptr)) {}

ModelCache::Handle::~Handle() {
  if (resident_ == nullptr) return;
  MutexLock lock(cache_->mutex_);
  if (--resident_->users == 0) cache_->changed_.NotifyAll();
}

const ServedModel& ModelCache::Handle::operator*() const { return *resident_->model; }

bool ModelCache::Handle::gave_way() const {
  MutexLock lock(cache_->mutex_);
  return resident_->gave_way;
}

ModelCache::ModelCache(Repository repository, std::vector<Host*> hosts, Options options)
    : repository_(std::move(repository)),
      hosts_(std::move(hosts)),
      options_(std::move(options)),
      helpers_(HelperThreads()),
      loaders_(options_.load_threads) {}

ModelCache::~ModelCache() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
    upkeep_due_.NotifyAll();
  }
  RefuseWaiting(absl::UnavailableError("Server exiting"));
  if (upkeep_.joinable()) upkeep_.join();
  loaders_.Join();
  std::vector<Residents> all;
  {
    MutexLock lock(mutex_);
    for (auto& [name, entry] : entries_) all.push_back(Withdraw(entry));
  }
  for (Residents& residents : all) Retire(std::move(residents));
  retirers_.Join();
}

absl::Status ModelCache::Start() {
  ABSL_ASSIGN_OR_RETURN(std::set<std::string> names, repository_.Names());
  const bool loads_all = options_.mode == ControlMode::kNone || options_.mode == ControlMode::kPoll;
  if (!loads_all && !std::ranges::contains(options_.startup_models, "*")) {
    names = {options_.startup_models.begin(), options_.startup_models.end()};
  }
  MutexLock lock(mutex_);
  startup_loads_ = static_cast<int>(names.size());
  for (const std::string& name : names) {
    Entry& entry = EntryFor(name);
    entry.starting = true;
    entry.required = options_.mode != ControlMode::kOnDemand;
    Enqueue(entry, {.done = [this](const absl::Status& status) {
              MutexLock done_lock(mutex_);
              startup_error_.Update(status);
              --*startup_loads_;
              options_.on_change();
            }});
  }
  upkeep_ = std::thread([this] { Upkeep(); });
  options_.on_change();
  return absl::OkStatus();
}

ModelCache::Entry& ModelCache::EntryFor(std::string_view name) {
  auto found = entries_.find(name);
  if (found == entries_.end())
    found = entries_.emplace(name, Entry{.name = std::string(name)}).first;
  return found->second;
}

absl::StatusOr<ModelCache::Handle> ModelCache::Lookup(Entry& entry,
                                                      std::optional<int64_t> version) {
  const auto found = version                   ? entry.residents.find(*version)
                     : entry.residents.empty() ? entry.residents.end()
                                               : std::prev(entry.residents.end());
  if (found != entry.residents.end()) {
    Resident& resident = *found->second;
    ++resident.users;
    resident.last_use = ++use_clock_;
    return Handle(this, &resident);
  }
  if (!entry.residents.empty()) {
    return absl::NotFoundError(Unknown(entry.name, version, "is not found"));
  }
  if (!lost_devices_.empty() || restoring_) {
    return absl::UnavailableError("the device failed and is being reset");
  }
  if (!entry.operations.empty() && entry.operations.front().kind != Operation::kUnload &&
      entry.error.ok()) {
    return absl::UnavailableError(Unknown(entry.name, version, "is not at ready state: loading"));
  }
  return absl::NotFoundError(
      Unknown(entry.name, std::nullopt,
              absl::StrCat("has no available versions: ",
                           entry.error.ok() ? entry.absence : entry.error.message())));
}

void ModelCache::Acquire(std::string_view name, std::optional<int64_t> version,
                         Clock::time_point give_up, Acquired acquired) {
  const bool on_demand = options_.mode == ControlMode::kOnDemand;
  const auto not_found = [&] {
    return absl::NotFoundError(Unknown(name, std::nullopt, "is not found"));
  };
  // Empty if the model must be loaded, and then `waits` says whether that has been arranged.
  const auto look = [&](bool waits) -> std::optional<absl::StatusOr<Handle>> {
    MutexLock lock(mutex_);
    const auto found = entries_.find(name);
    const bool resident = found != entries_.end() && !found->second.residents.empty();
    // A proxy sends a restarted server requests as soon as it listens, and retries no refusal.
    const bool starting = found != entries_.end() && found->second.starting;
    if (resident) ++counters_.hits;
    if (resident || (!on_demand && !starting && found != entries_.end())) {
      return Lookup(found->second, version);
    }
    if (!on_demand && !starting) return not_found();
    if (!waits) return std::nullopt;
    if (stopping_ || !fatal_.ok()) return absl::UnavailableError("Server exiting");
    Entry& entry = EntryFor(name);
    if (std::ssize(entry.waiters) >= options_.defaults.max_queue_size) {
      return absl::UnavailableError("Exceeds maximum queue size");
    }
    ++counters_.misses;
    if (entry.waiters.empty() && !starting) Enqueue(entry, {.kind = Operation::kDemand});
    entry.waiters.push_back({version, give_up, std::move(acquired)});
    if (give_up < next_give_up_) {
      next_give_up_ = give_up;
      upkeep_due_.NotifyAll();
    }
    return std::nullopt;
  };
  if (auto result = look(/*waits=*/false)) return acquired(*std::move(result));
  if (!repository_.Has(name)) return acquired(not_found());
  if (auto result = look(/*waits=*/true)) acquired(*std::move(result));
}

absl::Status ModelCache::CheckControlRequest(std::string_view name) const {
  if (options_.mode == ControlMode::kNone || options_.mode == ControlMode::kPoll) {
    return absl::UnavailableError(
        "explicit model load / unload is not allowed if polling is enabled or the control mode is "
        "none; start inferd with --model-control-mode explicit or on-demand");
  }
  return CheckModelName(name);
}

void ModelCache::Load(std::string_view name, std::optional<std::string> config, Done done) {
  if (absl::Status status = CheckControlRequest(name); !status.ok()) return done(std::move(status));
  if (!repository_.Has(name)) {
    return done(absl::NotFoundError(
        absl::StrCat("failed to load ", Quoted(name), ", failed to poll from model repository")));
  }
  MutexLock lock(mutex_);
  Enqueue(EntryFor(name), {Operation::kLoad, std::move(config), std::move(done)});
}

void ModelCache::Unload(std::string_view name, Done done) {
  if (absl::Status status = CheckControlRequest(name); !status.ok()) return done(std::move(status));
  {
    MutexLock lock(mutex_);
    if (const auto found = entries_.find(name); found != entries_.end()) {
      return Enqueue(found->second, {.kind = Operation::kUnload, .done = std::move(done)});
    }
  }
  done(absl::OkStatus());
}

bool ModelCache::IsReady(std::string_view name, std::optional<int64_t> version) const {
  std::optional<uint64_t> broken_files;
  {
    MutexLock lock(mutex_);
    if (const auto found = entries_.find(name); found != entries_.end()) {
      const Entry& entry = found->second;
      if (!entry.residents.empty()) return !version || entry.residents.contains(*version);
      if (!entry.error.ok() && entry.served_versions.empty()) broken_files = entry.fingerprint;
    }
    if (options_.mode != ControlMode::kOnDemand || !lost_devices_.empty()) return false;
  }
  const absl::StatusOr<ModelFolder> folder = repository_.Find(name);
  if (!folder.ok() || folder->fingerprint == broken_files) return false;
  return version ? folder->versions.contains(*version) : !folder->versions.empty();
}

std::vector<int64_t> ModelCache::Versions(std::string_view name) const {
  std::vector<int64_t> versions;
  MutexLock lock(mutex_);
  if (const auto found = entries_.find(name); found != entries_.end()) {
    for (const auto& [version, resident] : found->second.residents) versions.push_back(version);
  }
  return versions;
}

ModelCache::Health ModelCache::health() const {
  MutexLock lock(mutex_);
  Health health{.started = startup_loads_ == 0, .startup_error = startup_error_, .fatal = fatal_};
  if (Clock::now() > reset_deadline_) {
    health.fatal.Update(absl::DeadlineExceededError("the device hangs, and cannot be reset"));
  }
  const auto is_missing = [](const auto& named) {
    return named.second.required && named.second.residents.empty();
  };
  health.ready = health.started && health.fatal.ok() && lost_devices_.empty() && !restoring_ &&
                 !(options_.strict_readiness && std::ranges::any_of(entries_, is_missing));
  return health;
}

absl::StatusOr<std::vector<ModelCache::IndexEntry>> ModelCache::Index() const {
  ABSL_ASSIGN_OR_RETURN(std::set<std::string> names, repository_.Names());
  std::vector<IndexEntry> index;
  MutexLock lock(mutex_);
  for (const auto& [name, entry] : entries_) names.insert(name);
  for (const std::string& name : names) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) {
      index.push_back({.name = name});
      continue;
    }
    const Entry& entry = found->second;
    const std::string complaint(entry.error.message());
    for (const auto& [version, resident] : entry.residents) {
      index.push_back({name, version, "READY", complaint});
    }
    if (!entry.residents.empty()) continue;
    IndexEntry absent = {name, std::nullopt, "UNAVAILABLE", complaint};
    if (entry.error.ok() && !entry.served_versions.empty()) {
      absent.version = *entry.served_versions.rbegin();
      absent.reason = entry.absence;
    }
    if (!entry.operations.empty() && entry.operations.front().kind != Operation::kRefresh) {
      absent.state = entry.operations.front().kind == Operation::kUnload ? "UNLOADING" : "LOADING";
      absent.reason.clear();
    }
    index.push_back(std::move(absent));
  }
  return index;
}

std::vector<ModelCache::Report> ModelCache::Reports() const {
  std::vector<Report> reports;
  MutexLock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    for (const auto& [version, statistics] : entry.statistics) {
      Report report{.name = name, .version = version, .statistics = statistics};
      if (version == entry.statistics.rbegin()->first) report.waiting = std::ssize(entry.waiters);
      if (const auto found = entry.residents.find(version); found != entry.residents.end()) {
        const ServedModel& model = *found->second->model;
        report.resident = true;
        report.merges = model.batcher->policy().merging != BatchPolicy::kNever;
        report.batching = model.batching;
        report.waiting += model.batcher->waiting_jobs();
        report.load_time = model.load_time;
        for (int device = 0; device < std::ssize(hosts_); ++device) {
          report.device_bytes.push_back(model.batcher->device_bytes(device));
        }
      }
      reports.push_back(std::move(report));
    }
  }
  return reports;
}

ModelCache::Counters ModelCache::counters() const {
  MutexLock lock(mutex_);
  return counters_;
}

void ModelCache::Hurry() {
  ForEachResident([](Batcher& batcher) { batcher.Hurry(); });
}

void ModelCache::RefuseWaiting(const absl::Status& status) {
  RefuseWaiters(kNever, status);
  ForEachResident([&](Batcher& batcher) { batcher.Close(status); });
}

void ModelCache::ForEachResident(absl::FunctionRef<void(Batcher&)> visit) {
  std::vector<Handle> handles;
  {
    MutexLock lock(mutex_);
    for (auto& [name, entry] : entries_) {
      for (auto& [version, resident] : entry.residents) {
        ++resident->users;
        handles.push_back(Handle(this, resident.get()));
      }
    }
  }
  for (const Handle& handle : handles) visit(*handle->batcher);
}

void ModelCache::RefuseWaiters(Clock::time_point due, const absl::Status& status) {
  std::vector<Acquired> refused;
  {
    MutexLock lock(mutex_);
    next_give_up_ = kNever;
    for (auto& [name, entry] : entries_) {
      std::vector<Waiter> staying;
      for (Waiter& waiter : entry.waiters) {
        if (waiter.give_up <= due) {
          refused.push_back(std::move(waiter.acquired));
        } else {
          next_give_up_ = std::min(next_give_up_, waiter.give_up);
          staying.push_back(std::move(waiter));
        }
      }
      entry.waiters = std::move(staying);
    }
  }
  for (Acquired& acquired : refused) acquired(status);
}

}  // namespace inferd::server
