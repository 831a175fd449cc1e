#include <memory>
#include <ostream>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "server/base/text.h"
#include "server/commands/commands.h"

namespace inferd {
namespace {

absl::Status PrintMatrixUnit(const DeviceListing& listing, const Accelerator::Options& options,
                             std::ostream& out) {
  // There is nothing to check on a CPU driver, and two of them cannot share a process.
  if (listing.info.is_cpu) {
    out << "  matrix unit  " << MatrixUnitName(MatrixUnit::kFma) << "\n";
    return absl::OkStatus();
  }
  DeviceRequest request{.backend = listing.info.backend, .indices = {listing.index}};
  request.cache_dir = options.cache_dir.string();
  ABSL_ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, OpenDevices(request));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Accelerator> accelerator,
                        Accelerator::Create(std::move(devices.front()), options));
  out << "  matrix unit  " << MatrixUnitName(accelerator->unit()) << "\n";
  for (const RejectedUnit& rejected : accelerator->rejected_units()) {
    out << absl::StrFormat("               not %s: %s\n", MatrixUnitName(rejected.unit),
                           server::Printable(rejected.reason));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status DevicesCommand(const DevicesOptions& options, std::ostream& out) {
  bool any_usable = false;
  for (const DeviceListing& listing : ListDevices()) {
    const DeviceInfo& info = listing.info;
    out << absl::StrFormat("%s %d: %s%s\n", BackendName(info.backend), listing.index,
                           server::Printable(info.name), info.is_cpu ? " (a CPU driver)" : "");
    absl::Status usable = listing.usable;
    if (usable.ok()) {
      out << "  driver       " << server::Printable(info.driver) << "\n";
      out << "  memory       " << server::BytesText(info.memory_bytes) << ", at most "
          << server::BytesText(info.max_buffer_bytes) << " in one tensor\n";
      usable = PrintMatrixUnit(listing, options.accelerator, out);
    }
    if (!usable.ok()) out << "  unusable     " << server::Printable(usable.message()) << "\n";
    any_usable = any_usable || usable.ok();
  }
  return any_usable ? absl::OkStatus() : absl::NotFoundError("no device is usable");
}

}  // namespace inferd
