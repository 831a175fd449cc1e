// From a step of a schedule to kernel text.

#ifndef INFERD_ENGINE_KERNELS_GENERATE_H_
#define INFERD_ENGINE_KERNELS_GENERATE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/graph/expr.h"
#include "engine/passes/schedule.h"

namespace inferd {

// The hardware that multiplies matrices, slowest first.
enum class MatrixUnit : uint8_t { kFma, kCooperativeMatrix, kMmaSync, kWgmma };

std::string_view MatrixUnitName(MatrixUnit unit);  // "fma", "coopmat", "mma" or "wgmma".
std::optional<MatrixUnit> ParseMatrixUnit(std::string_view name);

// The units that a device claims, fastest first and ending in kFma.
std::vector<MatrixUnit> ClaimedMatrixUnits(const DeviceInfo& device);

struct Target {
  DeviceInfo device;
  // On an OpenCL device without PTX, a PTX unit runs through slow stand-ins, for tests.
  MatrixUnit unit = MatrixUnit::kFma;

  // Propose tilings that Link() can join: they have `device.max_threads` threads.
  bool chained = false;

  // Whether launches cost the host so much that small steps should be chained, and the target then.
  bool PrefersChains() const { return unit >= MatrixUnit::kMmaSync && !device.is_cpu; }
  Target Chained() const;

  bool MultipliesBf16AndTf32() const { return unit >= MatrixUnit::kMmaSync; }

  // Whether FuseOptions::row_sums pays. On cooperative matrices it costs too many registers.
  bool SumsRows() const { return unit >= MatrixUnit::kMmaSync; }
};

// How a kernel divides its work. Every tiling of a step is right for all sizes, and fast for some.
// What the fields mean is up to the step's generator.
struct Tiling {
  int rows = 0;
  int columns = 0;
  int depth = 0;
  int threads = 0;
  int stages = 0;
  int splits = 1;
  int early_stages = 0;
  bool chained = false;

  friend bool operator==(const Tiling&, const Tiling&) = default;
};

// Tilings for the step at these sizes, best first by the cost model. Empty only for a chained
// target, if the step cannot be part of a chain.
std::vector<Tiling> ProposeTilings(const Step& step, const Target& target,
                                   std::span<const int64_t> symbols);

// Bits that kernels set in the fault word.
inline constexpr uint32_t kIndexFault = 1;     // An index was out of range, and was clamped.
inline constexpr uint32_t kOverflowFault = 2;  // An fp32 value did not fit its fp16 storage.

// A kernel and how to launch it. Its buffers are the step's inputs, its outputs, then the fault
// word if `uses_faults`, then scratch and counters if it has any scratch. The expressions are over
// the symbols. Every tensor must have under 2^31 elements, and its memory must be readable up to
// the next multiple of kBufferAlignment.
struct Launch {
  KernelSource source;
  std::vector<Expr> scalars;
  Expr groups;
  bool uses_faults = false;
  Expr scratch_bytes;  // Contents unspecified before and after.
};

// The size of the counters' buffer, which must start as zeros. Each kernel leaves it so.
inline constexpr size_t kCounterBytes = 16384;

// Steps that do the same work get the same source, whatever their model or place in it.
absl::StatusOr<Launch> Generate(const Step& step, const Tiling& tiling, const Target& target);

// The arithmetic that a step does, for rooflines and size classes.
Expr CountFlops(const Step& step);

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_GENERATE_H_
