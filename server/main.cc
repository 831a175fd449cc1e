#include <cstdlib>
#include <iostream>
#include <memory>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "backends/discovery.h"
#include "backends/opencl/compilers.h"
#include "server/base/log.h"
#include "server/base/text.h"
#include "server/commands/commands.h"
#include "server/core/version.h"
#include "server/daemon.h"
#include "server/flags.h"
#include "server/models/accelerator_host.h"
#include "server/models/survey.h"

namespace inferd::server {
namespace {

absl::StatusOr<std::vector<std::unique_ptr<Host>>> OpenHosts(const Flags& flags) {
  ABSL_ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, OpenDevices(flags.devices));
  std::vector<std::unique_ptr<Host>> hosts;
  for (std::unique_ptr<Device>& device : devices) {
    const size_t position = hosts.size();
    const DeviceRequest again = {
        .backend = device->info().backend,
        .indices = {flags.devices.indices.empty() ? 0 : flags.devices.indices[position]},
        .require_gpu = !device->info().is_cpu,
        .cache_dir = flags.devices.cache_dir};
    const auto reopen = [again]() -> absl::StatusOr<std::unique_ptr<Device>> {
      ABSL_ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> opened, OpenDevices(again));
      return std::move(opened[0]);
    };
    ABSL_ASSIGN_OR_RETURN(
        hosts.emplace_back(),
        NewAcceleratorHost(std::move(device), {flags.accelerator, flags.memory_budget, reopen}));
    const HostStatus status = hosts.back()->status();
    Log(Severity::kInfo, "device ", position, ": ", status.name, " on ", status.backend,
        ", matrix unit ", status.matrix_unit, ", budget ", BytesText(status.budget_bytes));
    if (status.is_cpu) Log(Severity::kWarning, "device ", position, " is a CPU driver, not a GPU");
  }
  return hosts;
}

int Serve(const Flags& flags) {
  PrepareProcess();
  Log(Severity::kInfo, "inferd ", Version());
  if (!flags.ignored.empty()) Log(Severity::kInfo, "ignoring ", absl::StrJoin(flags.ignored, ", "));
  Repository repository(flags.sources, flags.config_name);
  absl::StatusOr<std::vector<std::unique_ptr<Host>>> hosts;
  if (const auto names = repository.Names(); names.ok()) {
    if (names->empty()) Log(Severity::kWarning, "the repository has no models");
    hosts = OpenHosts(flags);
  } else {
    hosts = names.status();
  }
  if (!hosts.ok()) {
    Log(Severity::kError, hosts.status().message());
    return EXIT_FAILURE;
  }
  std::vector<Host*> pointers;
  for (const std::unique_ptr<Host>& host : *hosts) pointers.push_back(host.get());
  return RunDaemon(std::move(repository), std::move(pointers), flags.daemon);
}

// Whether the request will end up on a CPU driver, which decides the default time for tuning.
bool LandsOnCpu(const DeviceRequest& request) {
  for (const DeviceListing& listing : ListDevices()) {
    const Backend backend = listing.info.backend;
    if (listing.usable.ok() && !listing.info.is_cpu &&
        request.backend.value_or(backend) == backend) {
      return false;
    }
  }
  return true;
}

absl::Status RunCommand(const Flags& flags) {
  if (flags.command == Flags::kDevices) return DevicesCommand({flags.accelerator}, std::cout);
  const ModelDefaults& defaults = flags.daemon.models.defaults;
  const bool on_cpu =
      flags.command != Flags::kCheck && !defaults.tune_time && LandsOnCpu(flags.devices);
  if (flags.command == Flags::kProfile) {
    ProfileOptions options = flags.profile;
    options.model = flags.sources[0];
    options.model_options = defaults.EngineOptions({}, on_cpu);
    options.model_options.tuning = flags.profile.model_options.tuning;
    options.devices = flags.devices;
    options.accelerator = flags.accelerator;
    options.json = flags.json;
    return ProfileCommand(options, std::cout);
  }
  ABSL_ASSIGN_OR_RETURN(
      std::vector<ModelFile> models,
      SurveyModels(Repository(flags.sources, flags.config_name), defaults, on_cpu));
  if (flags.command == Flags::kCheck)
    return CheckCommand({std::move(models), flags.json}, std::cout);
  return WarmCommand({std::move(models), flags.devices, flags.accelerator}, std::cout);
}

int Main(Flags flags) {
  flags.accelerator.warn = [](std::string_view message) { Log(Severity::kWarning, message); };
  absl::Status status = ConfigureLog(flags.log);
  if (status.ok() && flags.command == Flags::kServe) return Serve(flags);
  if (status.ok()) status = RunCommand(flags);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "inferd: " << Printable(status.message()) << "\n";
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace inferd::server

int main(int argc, char** argv) {
  inferd::opencl::AllowCompilerProcesses(argc, argv);
  std::variant<inferd::server::Flags, int> flags = inferd::server::ParseFlags(argc, argv);
  if (const int* code = std::get_if<int>(&flags)) return *code;
  return inferd::server::Main(std::get<inferd::server::Flags>(std::move(flags)));
}
