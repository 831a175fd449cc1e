// std::mutex with thread annotations, which `make lint` checks. Abseil's Mutex has them too, but
// ThreadSanitizer cannot see into a prebuilt one.

#ifndef INFERD_BASE_MUTEX_H_
#define INFERD_BASE_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace inferd {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

  std::mutex& native() { return mutex_; }  // For a condition variable.

 private:
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_.lock();
  }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

}  // namespace inferd

#endif  // INFERD_BASE_MUTEX_H_
