#ifndef INFERD_SERVER_CORE_UNSENT_REPLIES_H_
#define INFERD_SERVER_CORE_UNSENT_REPLIES_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/base/mutex.h"

namespace inferd::server {

// Bounds the memory in replies that clients have yet to read. Thread-safe.
//
// While they fill the limit, new replies are refused. Those that have waited longer than `patience`
// are dropped first, so a client that has stopped reading cannot shut the others out for long.
class UnsentReplies {
 public:
  // Counts one reply for as long as it lives. It must not outlive the UnsentReplies.
  class Receipt {
   public:
    Receipt(UnsentReplies* owner, uint64_t serial) : owner_(*owner), serial_(serial) {}
    Receipt(const Receipt&) = delete;
    Receipt& operator=(const Receipt&) = delete;
    ~Receipt() { owner_.Remove(serial_); }

   private:
    UnsentReplies& owner_;
    const uint64_t serial_;
  };

  explicit UnsentReplies(int64_t max_bytes, Clock::duration patience = std::chrono::seconds(10))
      : max_bytes_(max_bytes), patience_(patience) {}

  // Unavailable if there is no room. One reply may overshoot the limit, so any size can be sent.
  //
  // `drop` ends the reply's call or connection. It runs during another Add(), on that caller's
  // thread, and may find the reply just sent.
  absl::StatusOr<std::unique_ptr<Receipt>> Add(size_t bytes, absl::AnyInvocable<void()> drop);

 private:
  struct Reply {
    int64_t bytes;
    Clock::time_point since;
    absl::AnyInvocable<void()> drop;
  };

  void Remove(uint64_t serial);

  const int64_t max_bytes_;
  const Clock::duration patience_;

  Mutex mutex_;
  std::map<uint64_t, Reply> replies_ ABSL_GUARDED_BY(mutex_);  // By serial, so the oldest is first.
  uint64_t last_serial_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_UNSENT_REPLIES_H_
