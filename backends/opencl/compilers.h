// While NVIDIA's driver compiles a kernel, it compiles no other and launches none in that process.
// So worker processes compile instead. They leave the machine code in the driver's cache on disk,
// from which this process loads their binaries at once.

#ifndef INFERD_BACKENDS_OPENCL_COMPILERS_H_
#define INFERD_BACKENDS_OPENCL_COMPILERS_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "backends/device.h"
#include "backends/worker_processes.h"

namespace inferd::opencl {

// Call it first in main(). In a worker it does not return. Without it there are no workers.
void AllowCompilerProcesses(int argc, char** argv);

class Compilers {
 public:
  // Null unless workers are allowed. `index` is the device's place in FindAdapters().
  static std::unique_ptr<Compilers> Create(const DeviceInfo& device, int index);

  // The binary for a kernel's text. If there is none, compiling it here shows why.
  std::optional<std::string> Compile(std::string_view text, bool for_hopper);

 private:
  Compilers(int index, int most);

  WorkerProcesses workers_;
};

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_COMPILERS_H_
