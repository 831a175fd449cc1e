// All that the engine knows of a GPU: memory, compiling, recording and submitting.

#ifndef INFERD_BACKENDS_DEVICE_H_
#define INFERD_BACKENDS_DEVICE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/kernel_source.h"

namespace inferd {

enum class Backend { kVulkan, kOpenCl };

// A cooperative matrix product of (m x k) by (k x n), with fp32 sums.
struct FragmentShape {
  int m = 0;
  int n = 0;
  int k = 0;
};

struct DeviceInfo {
  Backend backend = Backend::kVulkan;
  std::string name;
  std::string driver;  // Name and version. With `name`, it keys the kernel cache.
  std::string uuid;    // Equal for one GPU under both backends. Empty if unknown.
  bool is_cpu = false;
  bool has_fp64 = false;

  int compute_units = 1;
  int64_t memory_bytes = 0;
  int64_t max_buffer_bytes = 0;
  int max_buffers = 0;          // Per kernel. Scalars are not limited.
  int max_threads = 0;          // Per workgroup.
  int max_shared_bytes = 0;     // Per workgroup, in SharedArrays.
  int subgroup_size = 0;        // 0 if kernels may not use subgroups.
  int max_groups_per_axis = 0;  // The backend folds larger dispatches over two axes.

  // For each queue. By default, enough for every size of a batch that fills up to 64, twice over.
  int recordings_to_keep = 128;

  std::vector<Extension> extensions;
  FragmentShape fp16_fragment;  // With kCooperativeMatrix.

  bool Has(Extension extension) const { return std::ranges::contains(extensions, extension); }
};

enum class Memory {
  kDevice,  // What kernels read and write.
  kPinned,  // Host memory that copies reach at full speed.
};

class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual size_t size() const = 0;

  // The contents of a pinned buffer; null otherwise. Leave them alone while a copy is in flight.
  virtual std::byte* data() = 0;
};

// A place in a buffer. Kernels need offsets that are multiples of kBufferAlignment.
struct BufferOffset {
  Buffer* buffer = nullptr;
  size_t offset = 0;
};
inline constexpr size_t kBufferAlignment = 256;

class Kernel {
 public:
  virtual ~Kernel() = default;

  // What Device::Restore() needs to skip the compiler.
  virtual absl::StatusOr<std::string> Serialize() const = 0;
};

// Runs `groups` workgroups, which may be none.
struct Dispatch {
  const Kernel* kernel = nullptr;
  std::vector<BufferOffset> buffers;
  std::vector<int32_t> scalars;
  int32_t groups = 0;
};

// Copies between any two buffers, at least one of them on the device.
struct Copy {
  BufferOffset from;
  BufferOffset to;
  size_t bytes = 0;
};

using Command = std::variant<Dispatch, Copy>;

// Commands made ready to run many times. Their kernels and buffers must outlive it.
class Recording {
 public:
  virtual ~Recording() = default;
};

// Runs commands in order: each sees all that earlier ones wrote. One thread at a time may use it.
class Queue {
 public:
  virtual ~Queue() = default;

  // The recording belongs to this queue, and must not outlive it or die while it runs.
  virtual absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Command> commands) = 0;

  // Starts the recording after earlier ones, without waiting. It may already be in flight.
  virtual absl::Status Submit(const Recording& recording) = 0;

  // Returns once all submitted work is done and its copies are visible to the host.
  // DeadlineExceeded if it still runs at `deadline`; Unavailable if the device is lost.
  virtual absl::Status Wait(absl::Time deadline) = 0;

  // Runs the commands once, and returns how long each took on the device.
  virtual absl::StatusOr<std::vector<absl::Duration>> Time(std::span<const Command> commands) = 0;
};

// One GPU under one API. Thread-safe. Outlives everything that it creates.
class Device {
 public:
  virtual ~Device() = default;

  // Limits and extensions: all that the compiler may know about the device.
  virtual const DeviceInfo& info() const = 0;

  // ResourceExhausted if the memory is not there; the device stays usable.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes, Memory where) = 0;

  virtual absl::StatusOr<std::unique_ptr<Kernel>> Compile(const KernelSource& source) = 0;

  // Rebuilds a kernel that this driver compiled from `source` and serialized.
  virtual absl::StatusOr<std::unique_ptr<Kernel>> Restore(const KernelSource& source,
                                                          const std::string& serialized) = 0;

  // Work on different queues may overlap.
  virtual absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() = 0;
};

}  // namespace inferd

#endif  // INFERD_BACKENDS_DEVICE_H_
