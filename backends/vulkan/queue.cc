#include "backends/vulkan/queue.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <limits>
#include <memory>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "backends/common.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/memory.h"
#include "backends/vulkan/pipeline.h"
#include "base/mutex.h"

namespace inferd::vulkan {
namespace {

// One side of a barrier.
struct Scope {
  VkPipelineStageFlags stages;
  VkAccessFlags access;
};
constexpr Scope kKernels{VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                         VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
constexpr Scope kKernelsAndCopies{
    kKernels.stages | VK_PIPELINE_STAGE_TRANSFER_BIT,
    kKernels.access | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT};
constexpr Scope kHost{VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT};

// A recording may die on any thread, so the pool has a lock.
struct CommandPool {
  Owned<VkCommandPool, vkDestroyCommandPool> handle;
  Mutex mutex;
};

// In the order that glsl.h gives.
std::vector<uint32_t> PackArguments(const Dispatch& dispatch) {
  std::vector<uint32_t> words;
  words.reserve(2 * dispatch.buffers.size() + dispatch.scalars.size() + 1);
  for (const BufferOffset& place : dispatch.buffers) {
    const uint64_t address = static_cast<VulkanBuffer*>(place.buffer)->address() + place.offset;
    words.push_back(static_cast<uint32_t>(address));
    words.push_back(static_cast<uint32_t>(address >> 32));
  }
  words.insert(words.end(), dispatch.scalars.begin(), dispatch.scalars.end());
  words.push_back(dispatch.groups);
  return words;
}

uint32_t DivideUp(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

class VulkanRecording final : public Recording {
 public:
  VulkanRecording(const Context& context, CommandPool& pool) : context_(context), pool_(pool) {}

  ~VulkanRecording() override {
    const MutexLock lock(pool_.mutex);
    vkFreeCommandBuffers(context_.device, pool_.handle.get(), 1, &handle_);
  }

  // Unless it is null, `timestamps` gets the time before the first command and after each.
  absl::Status Record(std::span<const Command> commands, VkQueryPool timestamps) {
    ABSL_RETURN_IF_ERROR(CheckCommands(commands));
    const MutexLock lock(pool_.mutex);
    ABSL_RETURN_IF_ERROR(Begin());
    uint32_t stamps = 0;
    const auto stamp = [&] {
      if (timestamps == VK_NULL_HANDLE) return;
      vkCmdWriteTimestamp(handle_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, stamps++);
    };
    if (timestamps != VK_NULL_HANDLE) {
      vkCmdResetQueryPool(handle_, timestamps, 0, static_cast<uint32_t>(commands.size() + 1));
    }
    stamp();
    bool after_dispatch = false;  // The first barrier also waits for earlier recordings.
    for (const Command& command : commands) {
      if (!IsEmpty(command)) {
        const bool is_dispatch = std::holds_alternative<Dispatch>(command);
        const Scope scope = after_dispatch && is_dispatch ? kKernels : kKernelsAndCopies;
        Barrier(scope, scope);
        ABSL_RETURN_IF_ERROR(std::visit([&](const auto& which) { return Add(which); }, command));
        after_dispatch = is_dispatch;
      }
      stamp();
    }
    Barrier(kKernelsAndCopies, kHost);
    return Check(vkEndCommandBuffer(handle_), "record commands");
  }

  const VkCommandBuffer& handle() const { return handle_; }

 private:
  absl::Status Begin() {
    const VkCommandBufferAllocateInfo allocate{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool_.handle.get(),
        .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
        .commandBufferCount = 1};
    ABSL_RETURN_IF_ERROR(
        Check(vkAllocateCommandBuffers(context_.device, &allocate, &handle_), "record commands"));
    const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    return Check(vkBeginCommandBuffer(handle_, &begin), "record commands");
  }

  void Barrier(Scope before, Scope after) {
    const VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                  .srcAccessMask = before.access,
                                  .dstAccessMask = after.access};
    vkCmdPipelineBarrier(handle_, before.stages, after.stages, 0, 1, &barrier, 0, nullptr, 0,
                         nullptr);
  }

  absl::Status Add(const Copy& copy) {
    const VkBufferCopy region{copy.from.offset, copy.to.offset, copy.bytes};
    vkCmdCopyBuffer(handle_, static_cast<VulkanBuffer*>(copy.from.buffer)->handle(),
                    static_cast<VulkanBuffer*>(copy.to.buffer)->handle(), 1, &region);
    return absl::OkStatus();
  }

  absl::Status Add(const Dispatch& dispatch) {
    const auto& pipeline = static_cast<const Pipeline&>(*dispatch.kernel);
    vkCmdBindPipeline(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle());
    const std::vector<uint32_t> words = PackArguments(dispatch);
    const size_t bytes = words.size() * sizeof(uint32_t);
    if (pipeline.spills_arguments()) {
      ABSL_ASSIGN_OR_RETURN(std::unique_ptr<VulkanBuffer> buffer,
                            VulkanBuffer::Create(context_, bytes, Placement::kArguments));
      std::memcpy(buffer->data(), words.data(), bytes);
      const VkDeviceAddress address = buffer->address();
      Push(&address, sizeof(address));
      spilled_.push_back(std::move(buffer));
    } else {
      Push(words.data(), bytes);
    }
    const uint32_t rows = DivideUp(dispatch.groups, context_.physical.info.max_groups_per_axis);
    vkCmdDispatch(handle_, DivideUp(dispatch.groups, rows), rows, 1);
    return absl::OkStatus();
  }

  void Push(const void* data, size_t bytes) {
    vkCmdPushConstants(handle_, context_.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       static_cast<uint32_t>(bytes), data);
  }

  const Context& context_;
  CommandPool& pool_;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
  std::vector<std::unique_ptr<VulkanBuffer>> spilled_;
};

class VulkanQueue final : public Queue {
 public:
  VulkanQueue(const Context& context, std::shared_ptr<HardwareQueue> hardware)
      : context_(context), hardware_(std::move(hardware)) {}

  ~VulkanQueue() override { Await(absl::InfiniteFuture()).IgnoreError(); }

  absl::Status Open() {
    VkDevice device = context_.device;
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = context_.physical.queue_family};
    ABSL_RETURN_IF_ERROR(
        Check(vkCreateCommandPool(device, &pool, nullptr, pool_.handle.Receive(device)),
              "create a queue"));
    const VkSemaphoreTypeCreateInfo timeline{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                             .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo semaphore{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                          .pNext = &timeline};
    return Check(vkCreateSemaphore(device, &semaphore, nullptr, finished_.Receive(device)),
                 "create a queue");
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Command> commands) override {
    if (context_.physical.pools_grow_slowly) {
      ABSL_RETURN_IF_ERROR(GrowPoolOnce(commands));
    }
    auto recording = std::make_unique<VulkanRecording>(context_, pool_);
    ABSL_RETURN_IF_ERROR(recording->Record(commands, VK_NULL_HANDLE));
    return recording;
  }

  absl::Status Submit(const Recording& recording) override {
    const uint64_t number = submitted_ + 1;
    const VkTimelineSemaphoreSubmitInfo timeline{
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &number};
    const VkSubmitInfo info{
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .pNext = &timeline,
        .commandBufferCount = 1,
        .pCommandBuffers = &static_cast<const VulkanRecording&>(recording).handle(),
        .signalSemaphoreCount = 1,
        .pSignalSemaphores = &finished_.get()};
    const MutexLock lock(hardware_->mutex);
    ABSL_RETURN_IF_ERROR(
        Check(vkQueueSubmit(hardware_->handle, 1, &info, VK_NULL_HANDLE), "submit commands"));
    submitted_ = number;
    return absl::OkStatus();
  }

  absl::Status Wait(absl::Time deadline) override { return Await(deadline); }

  absl::StatusOr<std::vector<absl::Duration>> Time(std::span<const Command> commands) override {
    const PhysicalDevice& physical = context_.physical;
    if (physical.timestamp_bits == 0) return absl::UnimplementedError("the device has no timer");
    VkDevice device = context_.device;
    std::vector<uint64_t> ticks(commands.size() + 1);
    const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = static_cast<uint32_t>(ticks.size())};
    Owned<VkQueryPool, vkDestroyQueryPool> timestamps;
    ABSL_RETURN_IF_ERROR(Check(
        vkCreateQueryPool(device, &info, nullptr, timestamps.Receive(device)), "create a timer"));
    VulkanRecording recording(context_, pool_);
    ABSL_RETURN_IF_ERROR(recording.Record(commands, timestamps.get()));
    ABSL_RETURN_IF_ERROR(Submit(recording));
    ABSL_RETURN_IF_ERROR(Await(absl::InfiniteFuture()));
    ABSL_RETURN_IF_ERROR(
        Check(vkGetQueryPoolResults(device, timestamps.get(), 0, info.queryCount,
                                    ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
              "read a timer"));

    const uint64_t mask = std::numeric_limits<uint64_t>::max() >> (64 - physical.timestamp_bits);
    std::vector<absl::Duration> times(commands.size());
    for (size_t i = 0; i < commands.size(); ++i) {
      if (IsEmpty(commands[i])) continue;
      const auto elapsed = static_cast<double>((ticks[i + 1] - ticks[i]) & mask);
      times[i] = absl::Nanoseconds(elapsed * physical.nanoseconds_per_tick);
    }
    return times;
  }

 private:
  // Has the pool outgrow its first block on a queue's first run, which allocates memory anyway, and
  // not during some later request. A pool keeps what its freed recordings took.
  absl::Status GrowPoolOnce(std::span<const Command> commands) {
    constexpr size_t kFewCommands = 16;  // All the recordings that are kept of such fit as it is.
    constexpr size_t kCommandsToGrow = 2048;
    if (commands.size() < kFewCommands || std::exchange(pool_grown_, true)) return absl::OkStatus();
    std::deque<VulkanRecording> copies;
    while (copies.size() * commands.size() < kCommandsToGrow) {
      ABSL_RETURN_IF_ERROR(copies.emplace_back(context_, pool_).Record(commands, VK_NULL_HANDLE));
    }
    return absl::OkStatus();
  }

  absl::Status Await(absl::Time deadline) {
    if (submitted_ == 0) return absl::OkStatus();
    VkResult result = VK_SUCCESS;
    const bool ended = Spin(context_.physical.info, deadline, [&] {
      uint64_t finished = 0;
      result = vkGetSemaphoreCounterValue(context_.device, finished_.get(), &finished);
      return result != VK_SUCCESS || finished == submitted_;
    });
    if (!ended) result = VK_TIMEOUT;
    const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                   .semaphoreCount = 1,
                                   .pSemaphores = &finished_.get(),
                                   .pValues = &submitted_};
    while (result == VK_TIMEOUT) {
      const absl::Duration left = std::min(deadline - absl::Now(), absl::Seconds(10));
      if (left <= absl::ZeroDuration()) return StillRunningError();
      result = vkWaitSemaphores(context_.device, &info, absl::ToInt64Nanoseconds(left));
    }
    return Check(result, "wait for the device");
  }

  const Context& context_;
  const std::shared_ptr<HardwareQueue> hardware_;
  CommandPool pool_;
  bool pool_grown_ = false;
  Owned<VkSemaphore, vkDestroySemaphore> finished_;  // Counts finished submissions.
  uint64_t submitted_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Queue>> OpenQueue(const Context& context,
                                                 std::shared_ptr<HardwareQueue> hardware) {
  auto queue = std::make_unique<VulkanQueue>(context, std::move(hardware));
  ABSL_RETURN_IF_ERROR(queue->Open());
  return queue;
}

}  // namespace inferd::vulkan
