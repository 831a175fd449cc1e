#ifndef INFERD_SERVER_MODELS_MODEL_CACHE_H_
#define INFERD_SERVER_MODELS_MODEL_CACHE_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/base/mutex.h"
#include "server/base/thread_pool.h"
#include "server/models/host.h"
#include "server/models/repository.h"
#include "server/models/served_model.h"

namespace inferd::server {

enum class ControlMode : uint8_t { kNone, kPoll, kExplicit, kOnDemand };

// Decides which models are on the devices: loads, reloads and evicts them, and brings them back
// after a device is lost. Thread-safe. No callback is called with a lock held.
class ModelCache {
  struct Resident;

 public:
  struct Options {
    ControlMode mode = ControlMode::kNone;
    std::vector<std::string> startup_models;  // In explicit and on-demand mode. "*" is all.
    Clock::duration poll_interval = std::chrono::seconds(15);
    int load_threads = 4;
    bool strict_readiness = true;
    ModelDefaults defaults;

    Clock::duration memory_patience = std::chrono::seconds(60);  // For busy models to fall idle.
    Clock::duration reset_timeout = std::chrono::seconds(30);    // For a lost device to let go.

    // Called when health() may have changed, possibly with a lock held. It must return at once.
    std::function<void()> on_change = [] {};
  };

  // Keeps a model version in service, through any reload or eviction.
  class Handle {
   public:
    Handle(Handle&& other) noexcept;
    Handle& operator=(Handle&&) = delete;
    ~Handle();

    const ServedModel& operator*() const;
    const ServedModel* operator->() const { return &**this; }

    // Whether the model has given way to others, with which it was waiting for memory. Its jobs
    // then fail with ResourceExhausted, and should acquire it anew.
    bool gave_way() const;

   private:
    friend class ModelCache;
    Handle(ModelCache* cache, Resident* resident) : cache_(cache), resident_(resident) {}
    ModelCache* cache_;
    Resident* resident_;
  };

  using Acquired = absl::AnyInvocable<void(absl::StatusOr<Handle>)>;
  using Done = absl::AnyInvocable<void(absl::Status)>;

  struct Health {
    bool ready = false;
    bool started = false;        // Whether each of the first loads has ended.
    absl::Status startup_error;  // Of the first of them that failed.
    absl::Status fatal;          // A device could not be brought back.
  };

  struct IndexEntry {
    std::string name;
    std::optional<int64_t> version;
    std::string_view state;  // Empty if the model was never loaded.
    std::string reason;
  };

  // A version that is or was resident.
  struct Report {
    std::string name;
    int64_t version = 0;
    std::shared_ptr<const Statistics> statistics;
    bool resident = false;
    bool merges = false;
    std::string batching;
    int64_t waiting = 0;
    Clock::duration load_time{};
    std::vector<int64_t> device_bytes;
  };

  struct Counters {
    int64_t hits = 0;
    int64_t misses = 0;
    int64_t loads = 0;
    int64_t failed_loads = 0;
    int64_t evictions = 0;
    int64_t device_resets = 0;
  };

  // The hosts must outlive the cache, and the cache its handles.
  ModelCache(Repository repository, std::vector<Host*> hosts, Options options);
  ~ModelCache();

  // Begins the first loads, and returns at once.
  absl::Status Start();

  // With no version, the highest. `acquired` runs during the call, unless the model is loaded on
  // demand or Start() is still loading it. Then it runs on another thread, with Unavailable if
  // `give_up` comes first.
  void Acquire(std::string_view name, std::optional<int64_t> version, Clock::time_point give_up,
               Acquired acquired);

  // `config` is a ModelConfig as JSON, which replaces the model's own.
  void Load(std::string_view name, std::optional<std::string> config, Done done);
  void Unload(std::string_view name, Done done);

  // In on-demand mode, also true of a model that a request would load.
  bool IsReady(std::string_view name, std::optional<int64_t> version) const;

  std::vector<int64_t> Versions(std::string_view name) const;  // The resident ones.
  Health health() const;
  absl::StatusOr<std::vector<IndexEntry>> Index() const;
  std::vector<Report> Reports() const;
  Counters counters() const;
  const std::vector<Host*>& hosts() const { return hosts_; }

  // For shutting down. First batches stop waiting for company; then all that waits is refused.
  void Hurry();
  void RefuseWaiting(const absl::Status& status);

 private:
  struct Resident {
    std::unique_ptr<ServedModel> model;
    int users = 0;
    int64_t last_use = 0;
    Clock::time_point starves_until;  // It keeps asking for memory that others hold.
    bool gave_way = false;
  };
  using Residents = std::map<int64_t, std::unique_ptr<Resident>>;

  struct Waiter {
    std::optional<int64_t> version;
    Clock::time_point give_up;
    Acquired acquired;
  };

  struct Operation {
    enum Kind : uint8_t {
      kLoad,     // As asked for, with `config`.
      kDemand,   // For the waiters, if there still are any.
      kRefresh,  // If the files have changed.
      kRestore,  // After a device reset.
      kUnload,
    };
    Kind kind = kLoad;
    std::optional<std::string> config;
    Done done;  // May be null.
  };

  // All that is known under one name. Its operations run one at a time, in order.
  struct Entry {
    std::string name;
    Residents residents;
    std::deque<Operation> operations;  // The first is under way.
    std::vector<Waiter> waiters;
    std::map<int64_t, std::shared_ptr<Statistics>> statistics;

    // Of the files at the last load that would end alike again.
    std::optional<uint64_t> fingerprint;
    std::optional<std::string> config;  // From the last load request that succeeded.
    absl::Status error;                 // Of the last load.
    std::set<int64_t> served_versions;  // Of the last load that succeeded.
    int64_t footprint = 0;              // On one device, after that load.
    std::string_view absence = "unloaded";
    bool required = false;  // Whether strict readiness needs it.
    bool starting = false;  // Its load at the server's start has not ended.
    bool removed = false;
  };

  // model_cache.cc: serving.
  Entry& EntryFor(std::string_view name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Handle> Lookup(Entry& entry, std::optional<int64_t> version)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckControlRequest(std::string_view name) const;
  void ForEachResident(absl::FunctionRef<void(Batcher&)> visit) ABSL_LOCKS_EXCLUDED(mutex_);
  void RefuseWaiters(Clock::time_point due, const absl::Status& status) ABSL_LOCKS_EXCLUDED(mutex_);

  // model_loading.cc: operations.
  void Enqueue(Entry& entry, Operation operation) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunOperation(Entry& entry);
  absl::Status Perform(Entry& entry, Operation::Kind kind, std::optional<std::string> config);
  absl::StatusOr<Residents> LoadVersions(Entry& entry, const ModelFolder& folder,
                                         const std::optional<std::string>& json, bool last_served);
  absl::Status Conclude(Entry& entry, absl::StatusOr<Residents> loaded,
                        const absl::Status& complaint);
  void Remove(Entry& entry);
  Residents Withdraw(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Retire(Residents residents) ABSL_LOCKS_EXCLUDED(mutex_);

  // model_memory.cc: making room.
  absl::StatusOr<std::unique_ptr<ServedModel>> LoadWithinBudget(Entry& entry,
                                                                const LoadRequest& request);
  void LetStarvingRunsGoFirst(Clock::time_point give_up) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Room EvictOne(int device, const Entry* spared);
  Room ShrinkAll(int device);
  Room RoomForRun(int device, Entry& entry, Resident& resident);
  bool AllOthersStarve(int device, const Entry& entry) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Room RoomForLoad(int device, const Entry& entry);

  // model_upkeep.cc: polling and lost devices.
  void Upkeep();
  void Poll();
  void ReportFault(int device, const absl::Status& status);
  absl::Status ResetDevices();

  const Repository repository_;
  const std::vector<Host*> hosts_;
  const Options options_;

  mutable Mutex mutex_;
  CondVar changed_;
  CondVar upkeep_due_;
  std::map<std::string, Entry, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
  Counters counters_ ABSL_GUARDED_BY(mutex_);
  int64_t use_clock_ ABSL_GUARDED_BY(mutex_) = 0;
  int performing_ ABSL_GUARDED_BY(mutex_) = 0;   // Operations under way.
  int first_tries_ ABSL_GUARDED_BY(mutex_) = 0;  // Loads that have not yet been short of memory.
  int retiring_ ABSL_GUARDED_BY(mutex_) = 0;     // Withdrawn models that still hold memory.
  Clock::time_point runs_starve_until_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_give_up_ ABSL_GUARDED_BY(mutex_) = kNever;

  std::optional<int> startup_loads_ ABSL_GUARDED_BY(mutex_);  // Those left, once started.
  absl::Status startup_error_ ABSL_GUARDED_BY(mutex_);
  std::set<int> lost_devices_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point reset_deadline_ ABSL_GUARDED_BY(mutex_) = kNever;
  bool restoring_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status fatal_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  Mutex short_of_memory_;  // Loads that are take turns, or each would starve the others.
  ThreadPool helpers_;
  ThreadPool loaders_;
  ThreadPool retirers_{4};  // Every loader may be waiting for the memory that they free.
  std::thread upkeep_;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_MODEL_CACHE_H_
