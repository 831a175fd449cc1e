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
  sigaction(SIGBUS, &action, &previous_action);
}

bool GuardedCopy(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return true;
  sigjmp_buf here;
  if (sigsetjmp(here, /*savemask=*/0) != 0) {
    escape = nullptr;
    // The jump left it blocked. Having sigsetjmp() save the mask would cost each copy a system
    // call.
    sigset_t bus_error;
    sigemptyset(&bus_error);
    sigaddset(&bus_error, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus_error, nullptr);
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
