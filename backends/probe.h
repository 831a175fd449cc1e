// Lists a backend's devices in a child process, which keeps its drivers out of this one.

#ifndef INFERD_BACKENDS_PROBE_H_
#define INFERD_BACKENDS_PROBE_H_

#include <sys/types.h>

#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/discovery.h"

namespace inferd {

class Probe {
 public:
  // Forks, and runs `list` in the child. The process must have no other thread.
  explicit Probe(const std::function<std::vector<DeviceListing>()>& list);
  ~Probe();  // Ends the child.

  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;

  // What `list` returned, or why it did not: a driver may crash or hang. Call it once.
  absl::StatusOr<std::vector<DeviceListing>> Result(absl::Time deadline);

 private:
  absl::Status started_;
  pid_t child_ = -1;
  int pipe_ = -1;
};

}  // namespace inferd

#endif  // INFERD_BACKENDS_PROBE_H_
