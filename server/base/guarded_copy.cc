#include "server/base/guarded_copy.h"

#include <setjmp.h>
#include <signal.h>

#include <atomic>
#include <cstring>

#include "server/base/mutex.h"

namespace inferd::server {
namespace {

thread_local sigjmp_buf* volatile escape = nullptr;
struct sigaction previous_action;

void OnBusError(int signal) {
  if (escape != nullptr) siglongjmp(*escape, 1);
  sigaction(signal, &previous_action, nullptr);
  raise(signal);
}

}  // namespace

void ArmGuardedCopies() {
  static Mutex mutex;
  MutexLock lock(mutex);
  struct sigaction action = {};
  sigaction(SIGBUS, nullptr, &action);
  if (action.sa_handler == OnBusError) return;
  action = {};
  action.sa_handler = OnBusError;
  action.sa_flags = SA_NODEFER;  // So a copy need not save the signal mask, which is a system call.
  sigaction(SIGBUS, &action, &previous_action);
}

bool GuardedCopy(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return true;
  sigjmp_buf here;
  if (sigsetjmp(here, /*savemask=*/0) != 0) {
    escape = nullptr;
    return false;
  }
  escape = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(to, from, bytes);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  escape = nullptr;
  return true;
}

}  // namespace inferd::server
