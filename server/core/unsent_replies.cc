#include "server/core/unsent_replies.h"

#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "server/base/text.h"

namespace inferd::server {

absl::StatusOr<std::unique_ptr<UnsentReplies::Receipt>> UnsentReplies::Add(
    size_t bytes, absl::AnyInvocable<void()> drop) {
  std::vector<absl::AnyInvocable<void()>> drops;
  const absl::Cleanup drop_once_unlocked = [&] {
    for (auto& each : drops) each();
  };
  const Clock::time_point now = Clock::now();
  MutexLock lock(mutex_);
  while (bytes_ > max_bytes_) {
    Reply& oldest = replies_.begin()->second;
    if (now - oldest.since < patience_) {
      return absl::UnavailableError(absl::StrCat("Exceeds maximum queue size: clients have left ",
                                                 BytesText(bytes_), " of replies unread"));
    }
    bytes_ -= oldest.bytes;
    drops.push_back(std::move(oldest.drop));
    replies_.erase(replies_.begin());
  }
  const auto size = static_cast<int64_t>(bytes);
  bytes_ += size;
  replies_.emplace_hint(replies_.end(), ++last_serial_, Reply{size, now, std::move(drop)});
  return std::make_unique<Receipt>(this, last_serial_);
}

void UnsentReplies::Remove(uint64_t serial) {
  MutexLock lock(mutex_);
  if (const auto found = replies_.find(serial); found != replies_.end()) {
    bytes_ -= found->second.bytes;
    replies_.erase(found);
  }
}

}  // namespace inferd::server
