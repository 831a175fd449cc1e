#include "engine/runtime/kernel_cache.h"

#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/runtime/context.h"
#include "engine/runtime/disk_cache.h"
#include "engine/runtime/parallel.h"

namespace inferd {
namespace {

constexpr std::string_view kKind = "kernel";

}  // namespace

struct KernelCache::Entry {
  Mutex mutex;  // Held while compiling, so that others wait for the result.
  std::unique_ptr<Kernel> kernel;
};

std::string DigestOf(const KernelSource& source) {
  std::string text = absl::StrCat(source.name, " ", Digest(source.functions), Digest(source.body),
                                  " ", source.num_buffers, " ", source.num_scalars, " ",
                                  source.threads, " ", static_cast<int>(source.extension), " ",
                                  source.ptx_shared_bytes, source.chained ? " chained" : "");
  for (const SharedArray& array : source.shared) {
    absl::StrAppend(&text, " ", array.type, " ", array.name, " ", array.length);
  }
  return Digest(text);
}

std::vector<KernelCache::Result> KernelCache::Get(std::span<const KernelSource* const> sources) {
  struct Job {
    const KernelSource* source;
    std::string digest;
    std::shared_ptr<Entry> entry;
    absl::Status status;
  };
  std::vector<Job> jobs;
  std::vector<size_t> job_of_source;
  absl::flat_hash_map<std::string, size_t> job_of_digest;
  for (const KernelSource* source : sources) {
    const auto [it, is_new] = job_of_digest.try_emplace(DigestOf(*source), jobs.size());
    if (is_new) jobs.push_back({source, it->first});
    job_of_source.push_back(it->second);
  }
  {
    const MutexLock lock(mutex_);
    absl::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    for (Job& job : jobs) {
      std::weak_ptr<Entry>& known = entries_[job.digest];
      job.entry = known.lock();
      if (job.entry == nullptr) known = job.entry = std::make_shared<Entry>();
    }
  }
  ParallelFor(jobs.size(), [&](size_t i) {
    jobs[i].status = Fill(*jobs[i].entry, *jobs[i].source, jobs[i].digest);
  });

  std::vector<Result> results;
  results.reserve(sources.size());
  for (const size_t i : job_of_source) {
    const Job& job = jobs[i];
    if (job.status.ok()) {
      results.emplace_back(std::shared_ptr<const Kernel>(job.entry, job.entry->kernel.get()));
    } else {
      results.emplace_back(job.status);
    }
  }
  return results;
}

absl::Status KernelCache::Fill(Entry& entry, const KernelSource& source,
                               const std::string& digest) {
  const MutexLock lock(entry.mutex);
  if (entry.kernel != nullptr) return absl::OkStatus();
  if (const std::optional<std::string> saved = context_->disk.Get(kKind, digest)) {
    if (auto kernel = context_->device->Restore(source, *saved); kernel.ok()) {
      entry.kernel = *std::move(kernel);
      return absl::OkStatus();
    }
  }
  ++compiled_;
  ABSL_ASSIGN_OR_RETURN(entry.kernel, context_->device->Compile(source));
  if (context_->disk.enabled()) {
    const absl::StatusOr<std::string> serialized = entry.kernel->Serialize();
    if (serialized.ok()) context_->Remember(kKind, digest, *serialized);
  }
  return absl::OkStatus();
}

}  // namespace inferd
