// A Device on OpenCL 1.2.

#ifndef INFERD_BACKENDS_OPENCL_DEVICE_H_
#define INFERD_BACKENDS_OPENCL_DEVICE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/opencl/api.h"
#include "backends/opencl/compilers.h"
#include "backends/opencl/traffic.h"

namespace inferd::opencl {

struct PhysicalDevice {
  cl_platform_id platform = nullptr;
  cl_device_id id = nullptr;
  int index = 0;  // In FindAdapters().
  DeviceInfo info;
  absl::Status usable;
  int sm = 0;  // NVIDIA's compute capability, such as 90. 0 where PTX cannot be used.
  bool restores_from_source = false;
  bool compiles_apart = false;  // See compilers.h and traffic.h.
};

// What the objects of one open device share.
struct Context {
  absl::Status Open(const PhysicalDevice& device);
  absl::StatusOr<Owned<cl_command_queue>> CreateQueue(cl_command_queue_properties properties) const;

  PhysicalDevice physical;
  Owned<cl_context> handle;
  Owned<cl_command_queue> setup_queue;  // For making buffers ready.
  std::atomic<int64_t> device_bytes = 0;
  std::unique_ptr<Compilers> compilers;  // Null if this process compiles.
  mutable Traffic traffic;
};

class OpenClBuffer final : public Buffer {
 public:
  static absl::StatusOr<std::unique_ptr<OpenClBuffer>> Create(Context& context, size_t bytes,
                                                              Memory where);
  ~OpenClBuffer() override;

  size_t size() const override { return size_; }
  std::byte* data() override { return mapped_; }
  cl_mem handle() const { return memory_.get(); }

 private:
  OpenClBuffer(Context& context, size_t size, Memory where);

  Context& context_;
  const size_t size_;
  const int64_t device_bytes_;
  Owned<cl_mem> memory_;
  std::byte* mapped_ = nullptr;
};

// The device keeps Extension::kPtxHopper only if a trial kernel shows that it works.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const PhysicalDevice& physical);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_DEVICE_H_
