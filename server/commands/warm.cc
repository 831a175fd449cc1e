#include <cstdint>
#include <memory>
#include <ostream>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "server/base/text.h"
#include "server/commands/commands.h"

namespace inferd {

absl::Status WarmCommand(const WarmOptions& options, std::ostream& out) {
  if (options.accelerator.cache_dir.empty()) {
    return absl::InvalidArgumentError("there is no cache folder to fill: give --cache-dir");
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, OpenDevices(options.devices));
  int failures = 0;
  for (std::unique_ptr<Device>& device : devices) {
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Accelerator> accelerator,
                          Accelerator::Create(std::move(device), options.accelerator));
    out << server::Printable(accelerator->info().name) << "\n";
    for (const ModelFile& file : options.models) {
      const absl::Time start = absl::Now();
      const int64_t compiled = accelerator->compiled_kernels();
      absl::Status status = file.config;
      if (status.ok()) status = Model::Load(file.path, accelerator.get(), file.options).status();
      out << "  " << server::Printable(file.name) << ": ";
      if (status.ok()) {
        out << absl::StrFormat("%d kernels compiled, %.1f s\n",
                               accelerator->compiled_kernels() - compiled,
                               absl::ToDoubleSeconds(absl::Now() - start));
      } else {
        out << "failed: " << server::Printable(status.message()) << "\n";
        ++failures;
      }
      out.flush();
    }
    // A server would shrug this off, but here it is the whole job.
    ABSL_RETURN_IF_ERROR(accelerator->cache_status());
  }
  if (failures == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(failures, " of the loads failed"));
}

}  // namespace inferd
