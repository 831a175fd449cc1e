#include "backends/opencl/device.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "backends/common.h"
#include "backends/opencl/program.h"
#include "backends/opencl/queue.h"

namespace inferd::opencl {
namespace {

// Passes a word through shared memory beyond OpenCL's 48 KiB, beside an instruction of sm_90a.
// NVIDIA does not promise that a retargeted binary loads, or that comments survive in it.
absl::Status TryHopper(Device& device) {
  constexpr int32_t kWord = 0x600d;
  const KernelSource source{.name = "try_hopper",
                            .body = R"(
uint address, word;
asm volatile("mov.u32 %0, 0; /*@ .shared .align 1024 .b8 tiles[204800]; mov.u32 %0, tiles; @*/"
             : "=r"(address));
address += 200000 + 4 * THREAD_ID;
asm volatile("/*@ wgmma.fence.sync.aligned; @*/" ::: "memory");
asm volatile("/*@ st.shared.b32 [%0], %1; @*/ bar.sync 0;" :: "r"(address), "r"(s0) : "memory");
asm volatile("mov.u32 %0, 0; /*@ ld.shared.b32 %0, [%1]; @*/"
             : "=r"(word) : "r"(address ^ 4) : "memory");
if (THREAD_ID == 0) STORE_U32(b0, 0, word);
)",
                            .num_buffers = 1,
                            .num_scalars = 1,
                            .threads = 128,
                            .extension = Extension::kPtxHopper};
  ABSL_ASSIGN_OR_RETURN(const auto kernel, device.Compile(source));
  ABSL_ASSIGN_OR_RETURN(const auto word, device.Allocate(sizeof(kWord), Memory::kDevice));
  ABSL_ASSIGN_OR_RETURN(const auto host, device.Allocate(sizeof(kWord), Memory::kPinned));
  ABSL_ASSIGN_OR_RETURN(const auto queue, device.CreateQueue());
  const std::vector<Command> commands = {Dispatch{kernel.get(), {{word.get()}}, {kWord}, 1},
                                         Copy{{word.get()}, {host.get()}, sizeof(kWord)}};
  ABSL_ASSIGN_OR_RETURN(const auto recording, queue->Record(commands));
  ABSL_RETURN_IF_ERROR(queue->Submit(*recording));
  ABSL_RETURN_IF_ERROR(queue->Wait(absl::InfiniteFuture()));
  if (std::memcmp(host->data(), &kWord, sizeof(kWord)) == 0) return absl::OkStatus();
  return absl::UnimplementedError("the driver drops the text for sm_90a");
}

class OpenClDevice final : public Device {
 public:
  Context& context() { return context_; }

  const DeviceInfo& info() const override { return context_.physical.info; }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes, Memory where) override {
    return OpenClBuffer::Create(context_, bytes, where);
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Compile(const KernelSource& source) override {
    return Program::Compile(context_, source);
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Restore(const KernelSource& source,
                                                  const std::string& serialized) override {
    return Program::Restore(context_, source, serialized);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override { return OpenQueue(context_); }

 private:
  Context context_;
};

}  // namespace

absl::Status Context::Open(const PhysicalDevice& device) {
  physical = device;
  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(physical.platform), 0};
  cl_int code = CL_SUCCESS;
  handle.reset(Api(physical.platform)
                   .clCreateContext(properties.data(), 1, &physical.id, nullptr, nullptr, &code));
  ABSL_RETURN_IF_ERROR(Check(code, absl::StrCat("open ", physical.info.name)));
  ABSL_ASSIGN_OR_RETURN(setup_queue, CreateQueue(0));
  return absl::OkStatus();
}

absl::StatusOr<Owned<cl_command_queue>> Context::CreateQueue(
    cl_command_queue_properties properties) const {
  cl_int code = CL_SUCCESS;
  Owned<cl_command_queue> queue(
      Api(handle.get()).clCreateCommandQueue(handle.get(), physical.id, properties, &code));
  ABSL_RETURN_IF_ERROR(Check(code, "create a queue"));
  return queue;
}

OpenClBuffer::OpenClBuffer(Context& context, size_t size, Memory where)
    : context_(context),
      size_(size),
      device_bytes_(where == Memory::kDevice ? static_cast<int64_t>(size) : 0) {
  context_.device_bytes += device_bytes_;
}

OpenClBuffer::~OpenClBuffer() {
  if (mapped_ != nullptr) {
    cl_command_queue queue = context_.setup_queue.get();
    Api(queue).clEnqueueUnmapMemObject(queue, handle(), mapped_, 0, nullptr, nullptr);
    Api(queue).clFinish(queue);
  }
  context_.device_bytes -= device_bytes_;
}

absl::StatusOr<std::unique_ptr<OpenClBuffer>> OpenClBuffer::Create(Context& context, size_t bytes,
                                                                   Memory where) {
  ABSL_RETURN_IF_ERROR(CheckAllocation(context.physical.info, bytes));
  std::unique_ptr<OpenClBuffer> buffer(new OpenClBuffer(context, bytes, where));
  const std::string action = absl::StrCat("allocate ", bytes, " bytes");
  // Drivers promise more than they have, and then fail a later launch or swap.
  if (context.device_bytes > context.physical.info.memory_bytes) {
    return Check(CL_MEM_OBJECT_ALLOCATION_FAILURE, action);
  }

  cl_command_queue queue = context.setup_queue.get();
  const cl_icd_dispatch& api = Api(queue);
  const size_t size = std::max<size_t>(bytes, 1);
  const cl_mem_flags flags =
      CL_MEM_READ_WRITE | (where == Memory::kPinned ? CL_MEM_ALLOC_HOST_PTR : 0);
  cl_int code = CL_SUCCESS;
  buffer->memory_.reset(api.clCreateBuffer(context.handle.get(), flags, size, nullptr, &code));
  ABSL_RETURN_IF_ERROR(Check(code, action));
  if (where == Memory::kPinned) {
    buffer->mapped_ = static_cast<std::byte*>(
        api.clEnqueueMapBuffer(queue, buffer->handle(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                               size, 0, nullptr, nullptr, &code));
  } else {
    // Memory is claimed on first use, which should be now and not within a request.
    const char zero = 0;
    code = api.clEnqueueWriteBuffer(queue, buffer->handle(), CL_TRUE, 0, 1, &zero, 0, nullptr,
                                    nullptr);
    if (code == CL_SUCCESS) code = api.clFinish(queue);
  }
  ABSL_RETURN_IF_ERROR(Check(code, action));
  return buffer;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const PhysicalDevice& physical) {
  auto device = std::make_unique<OpenClDevice>();
  ABSL_RETURN_IF_ERROR(device->context().Open(physical));
  const absl::Status hopper =
      physical.info.Has(Extension::kPtxHopper) ? TryHopper(*device) : absl::OkStatus();
  if (hopper.ok()) {
    // Only now, so that a start from a full cache needs no worker.
    if (physical.compiles_apart) {
      device->context().compilers = Compilers::Create(physical.info, physical.index);
    }
    return device;
  }

  std::cerr << "inferd: not using wgmma on " << physical.info.name << ": " << hopper.message()
            << '\n';
  device.reset();  // A fault spoils the whole context.
  PhysicalDevice reduced = physical;
  std::erase(reduced.info.extensions, Extension::kPtxHopper);
  return OpenDevice(reduced);
}

}  // namespace inferd::opencl
