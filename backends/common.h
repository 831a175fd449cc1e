// The parts of device.h's contract that do not depend on the API.

#ifndef INFERD_BACKENDS_COMMON_H_
#define INFERD_BACKENDS_COMMON_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/device.h"
#include "backends/kernel_source.h"

namespace inferd {

inline constexpr int kMaxBuffersPerKernel = 24;
inline constexpr int kMaxThreadsPerGroup = 1024;

// The base of every backend's kernels: what a dispatch must match.
class CompiledKernel : public Kernel {
 public:
  explicit CompiledKernel(const KernelSource& source)
      : name(source.name),
        num_buffers(source.num_buffers),
        num_scalars(source.num_scalars),
        threads(source.threads) {}

  const std::string name;
  const int num_buffers;
  const int num_scalars;
  const int threads;
};

// Drivers need not check their input, so these refuse what would be undefined behaviour.
absl::Status CheckAllocation(const DeviceInfo& info, size_t bytes);
absl::Status CheckSource(const DeviceInfo& info, const KernelSource& source);
absl::Status CheckCommands(std::span<const Command> commands);

// True for a dispatch of no groups or a copy of no bytes, which the APIs do not accept.
bool IsEmpty(const Command& command);

// Whether the kernel's text uses this name of the dialect.
bool Mentions(const KernelSource& source, std::string_view name);

// Ties a compiled kernel to the text that the driver saw. Unseal() returns a view of the binary,
// or DataLoss if it is damaged or was made from other text.
std::string Seal(std::string_view text, std::string_view binary);
absl::StatusOr<std::string_view> Unseal(std::string_view text, std::string_view sealed);

// Calls `done` without sleeping, for as long as that pays on this device and `deadline` allows,
// but at least once. Returns its last answer.
bool Spin(const DeviceInfo& info, absl::Time deadline, absl::FunctionRef<bool()> done);

absl::Status StillRunningError();

std::string FormatUuid(std::span<const uint8_t> bytes);

}  // namespace inferd

#endif  // INFERD_BACKENDS_COMMON_H_
