#include "backends/discovery.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "backends/adapter.h"
#include "backends/driver_search.h"
#include "backends/opencl/adapters.h"
#include "backends/probe.h"
#include "backends/vulkan/adapters.h"

namespace inferd {
namespace {

constexpr std::array kBackends = {Backend::kVulkan, Backend::kOpenCl};

// A host with eight large GPUs and no persistence daemon takes many seconds to wake them.
constexpr absl::Duration kProbeTime = absl::Seconds(60);

absl::StatusOr<std::vector<Adapter>> FindAdapters(Backend backend) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Adapter> adapters, backend == Backend::kVulkan
                                                           ? vulkan::FindAdapters()
                                                           : opencl::FindAdapters());
  std::ranges::stable_sort(adapters, {}, [](const Adapter& adapter) {
    return std::pair(!adapter.usable.ok(), adapter.info.is_cpu);
  });
  return adapters;
}

DeviceListing Nothing(Backend backend, absl::Status reason) {
  return {.info = {.backend = backend, .name = "none"}, .usable = std::move(reason)};
}

std::vector<DeviceListing> ListInThisProcess(Backend backend) {
  const absl::StatusOr<std::vector<Adapter>> adapters = FindAdapters(backend);
  if (!adapters.ok()) return {Nothing(backend, adapters.status())};
  std::vector<DeviceListing> listings;
  for (const Adapter& adapter : *adapters) {
    listings.push_back({static_cast<int>(listings.size()), adapter.info, adapter.usable});
  }
  return listings;
}

std::vector<int> Indices(const DeviceRequest& request) {
  return request.indices.empty() ? std::vector{0} : request.indices;
}

// Higher is faster.
auto Rank(const DeviceInfo& info) {
  // Between equals Vulkan wins: it replays a recording, where OpenCL launches each kernel.
  return std::tuple(!info.is_cpu, info.Has(Extension::kPtx),
                    info.Has(Extension::kCooperativeMatrix), info.backend == Backend::kVulkan);
}

// The slowest of the requested devices under `backend`, if all of them can serve.
absl::StatusOr<const DeviceInfo*> Slowest(std::span<const DeviceListing> listings, Backend backend,
                                          const DeviceRequest& request) {
  const DeviceInfo* slowest = nullptr;
  for (const int index : Indices(request)) {
    const auto found = std::ranges::find_if(listings, [&](const DeviceListing& listing) {
      return listing.info.backend == backend && listing.index == index;
    });
    if (found == listings.end()) {
      return absl::NotFoundError(absl::StrCat("there is no device ", index));
    }
    if (!found->usable.ok()) return found->usable;
    if (request.require_gpu && found->info.is_cpu) {
      return absl::NotFoundError(
          absl::StrCat("a GPU is required, but ", found->info.name, " is a CPU driver"));
    }
    if (slowest == nullptr || Rank(found->info) < Rank(*slowest)) slowest = &found->info;
  }
  return slowest;
}

// Enough of the devices to choose among. NVIDIA's driver is slow to start in each process and for
// each API, so on its hosts no child asks first, and Vulkan is left alone if it cannot win.
std::vector<DeviceListing> ListCandidates(const DeviceRequest& request) {
  if (request.backend) return ListInThisProcess(*request.backend);
  if (access("/dev/nvidiactl", F_OK) != 0 || !opencl::HasGpu()) return ListDevices();
  std::vector<DeviceListing> listings = ListInThisProcess(Backend::kOpenCl);
  const absl::StatusOr<const DeviceInfo*> slowest = Slowest(listings, Backend::kOpenCl, request);
  if (!slowest.ok() || !(*slowest)->Has(Extension::kPtx)) {
    const std::vector<DeviceListing> others = ListInThisProcess(Backend::kVulkan);
    listings.insert(listings.end(), others.begin(), others.end());
  }
  return listings;
}

}  // namespace

std::string_view BackendName(Backend backend) {
  return backend == Backend::kVulkan ? "vulkan" : "opencl";
}

std::vector<DeviceListing> ListDevices() {
  std::array<std::optional<Probe>, kBackends.size()> probes;
  for (size_t i = 0; i < kBackends.size(); ++i) {
    probes[i].emplace([i] { return ListInThisProcess(kBackends[i]); });
  }
  const absl::Time deadline = absl::Now() + kProbeTime;
  std::vector<DeviceListing> listings;
  for (size_t i = 0; i < kBackends.size(); ++i) {
    const absl::StatusOr<std::vector<DeviceListing>> found = probes[i]->Result(deadline);
    if (found.ok()) {
      listings.insert(listings.end(), found->begin(), found->end());
    } else {
      listings.push_back(Nothing(kBackends[i], found.status()));
    }
  }
  return listings;
}

absl::StatusOr<Backend> ChooseBackend(std::span<const DeviceListing> listings,
                                      const DeviceRequest& request) {
  const DeviceInfo* best = nullptr;
  std::vector<std::string> reasons;
  for (const Backend backend : kBackends) {
    if (request.backend.value_or(backend) != backend) continue;
    const absl::StatusOr<const DeviceInfo*> info = Slowest(listings, backend, request);
    if (!info.ok()) {
      reasons.push_back(absl::StrCat(BackendName(backend), ": ", info.status().message()));
    } else if (best == nullptr || Rank(**info) > Rank(*best)) {
      best = *info;
    }
  }
  if (best != nullptr) return best->backend;
  return absl::NotFoundError(absl::StrCat("no usable device (", absl::StrJoin(reasons, "; "), ")"));
}

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(const DeviceRequest& request) {
  if (!request.cache_dir.empty()) SetEnvDefault("CUDA_CACHE_PATH", request.cache_dir + "/nvidia");
  DeviceRequest settled = request;
  ABSL_ASSIGN_OR_RETURN(settled.backend, ChooseBackend(ListCandidates(request), request));
  // What a child process saw may have changed since.
  ABSL_RETURN_IF_ERROR(ChooseBackend(ListInThisProcess(*settled.backend), settled).status());

  ABSL_ASSIGN_OR_RETURN(const std::vector<Adapter> adapters, FindAdapters(*settled.backend));
  std::vector<std::unique_ptr<Device>> devices;
  for (const int index : Indices(request)) {
    ABSL_ASSIGN_OR_RETURN(devices.emplace_back(), adapters[index].open());
  }
  return devices;
}

}  // namespace inferd
