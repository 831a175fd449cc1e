#include "backends/opencl/compilers.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <thread>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "backends/driver_search.h"
#include "backends/opencl/adapters.h"
#include "backends/opencl/build.h"
#include "backends/opencl/device.h"

namespace inferd::opencl {
namespace {

constexpr std::string_view kArgument = "--compile-for-opencl-device=";

// A job is one of these and then the text.
constexpr std::string_view kPlain = "P";
constexpr std::string_view kForHopper = "H";

std::atomic<bool> allowed = false;

absl::StatusOr<std::string> CompileJob(const Context& context, const std::string& job) {
  ABSL_ASSIGN_OR_RETURN(const Built built,
                        BuildFromText(context, job.substr(1), job.starts_with(kForHopper)));
  ABSL_ASSIGN_OR_RETURN(std::string binary, BinaryOf(built));
  // The driver's cache must know the binary as the server will present it.
  if (built.binary.empty()) {
    ABSL_RETURN_IF_ERROR(BuildFromBinary(context, binary).status());
  }
  return binary;
}

[[noreturn]] void Work(int index) {
  constexpr int kYielding = 10;  // Requests come first.
  setpriority(PRIO_PROCESS, 0, kYielding);
  Context context;
  const PhysicalDevice* device = FindDevice(index);
  if (device == nullptr || !context.Open(*device).ok()) std::_Exit(EXIT_FAILURE);
  ServeJobs([&](const std::string& job) { return CompileJob(context, job).value_or(""); },
            absl::Seconds(3));
  std::_Exit(EXIT_SUCCESS);
}

// Each worker holds a context, of some hundred megabytes on the host and as many on the device.
int MostWorkers(const DeviceInfo& device) {
  if (const std::optional<std::string> text = GetEnv("INFERD_COMPILE_PROCESSES")) {
    if (int asked = 0; absl::SimpleAtoi(*text, &asked) && asked >= 0) return asked;
    std::cerr << "inferd: ignoring INFERD_COMPILE_PROCESSES, which is not a count\n";
  }
  int64_t most =
      std::min<int64_t>(std::thread::hardware_concurrency() / 2, device.memory_bytes >> 33);
  for (const char* file :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(file) >> limit) most = std::min(most, limit >> 31);
  }
  return static_cast<int>(std::clamp<int64_t>(most, 1, 8));
}

}  // namespace

void AllowCompilerProcesses(int argc, char** argv) {
  std::string_view argument = argc == 2 ? argv[1] : "";
  if (int index = 0;
      absl::ConsumePrefix(&argument, kArgument) && absl::SimpleAtoi(argument, &index)) {
    Work(index);
  }
  allowed = true;
}

Compilers::Compilers(int index, int most) : workers_(absl::StrCat(kArgument, index), most) {}

std::unique_ptr<Compilers> Compilers::Create(const DeviceInfo& device, int index) {
  const int most = allowed ? MostWorkers(device) : 0;
  return most > 0 ? absl::WrapUnique(new Compilers(index, most)) : nullptr;
}

std::optional<std::string> Compilers::Compile(std::string_view text, bool for_hopper) {
  return workers_.Run(absl::StrCat(for_hopper ? kForHopper : kPlain, text));
}

}  // namespace inferd::opencl
