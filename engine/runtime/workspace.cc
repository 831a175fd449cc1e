#include "engine/runtime/workspace.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "engine/kernels/generate.h"

namespace inferd {

Workspace::Workspace(DeviceContext* context, std::unique_ptr<Stream> stream)
    : context_(context),
      inputs_(&context->allocator, Memory::kPinned),
      downloads_(&context->allocator, Memory::kPinned),
      host_results_(&context->allocator, Memory::kPinned),
      stream_(std::move(stream)) {}

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(DeviceContext* context) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, Stream::Create(context->device));
  auto workspace = absl::WrapUnique(new Workspace(context, std::move(stream)));
  ABSL_ASSIGN_OR_RETURN(workspace->counters_,
                        AllocateZeros(context->allocator, workspace->stream(), kCounterBytes));
  return workspace;
}

Arena& Workspace::arena(int number) {
  while (std::ssize(arenas_) <= number) arenas_.emplace_back(&context_->allocator, Memory::kDevice);
  return arenas_[number];
}

absl::Status Workspace::Reserve(Arena& arena, const Layout& layout) {
  if (arena.Holds(layout)) return absl::OkStatus();
  if (arena.bytes() > 0) {
    ABSL_RETURN_IF_ERROR(stream_->Flush().status());
    recorded_.clear();
  }
  return arena.Reserve(layout);
}

const Workspace::Recorded* Workspace::Find(const Key& key) {
  const auto it = recorded_.find(key);
  if (it == recorded_.end()) return nullptr;
  it->second.last_use = ++clock_;
  return &it->second;
}

void Workspace::Keep(Key key, Recorded recorded) {
  if (std::ssize(recorded_) >= context_->device->info().recordings_to_keep) {
    recorded_.erase(std::ranges::min_element(
        recorded_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  recorded.last_use = ++clock_;
  recorded_.insert_or_assign(std::move(key), std::move(recorded));
}

int64_t Workspace::bytes() const {
  int64_t bytes = static_cast<int64_t>(counters_->size()) + inputs_.bytes() + downloads_.bytes() +
                  host_results_.bytes();
  for (const Arena& arena : arenas_) bytes += arena.bytes();
  return bytes;
}

}  // namespace inferd
