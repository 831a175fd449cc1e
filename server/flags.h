#ifndef INFERD_SERVER_FLAGS_H_
#define INFERD_SERVER_FLAGS_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backends/discovery.h"
#include "engine/runtime/accelerator.h"
#include "server/base/log.h"
#include "server/commands/commands.h"
#include "server/daemon.h"

namespace inferd::server {

// The command line, understood.
struct Flags {
  enum Command : uint8_t { kServe, kDevices, kCheck, kWarm, kProfile };
  Command command = kServe;

  std::vector<std::filesystem::path> sources;  // Repositories and lone files.
  std::string config_name;
  DeviceRequest devices;
  Accelerator::Options accelerator;
  std::optional<int64_t> memory_budget;
  LogOptions log;
  DaemonOptions daemon;  // With the contents of the token and TLS files.

  bool json = false;
  ProfileOptions profile;  // Only what the fields above do not hold.

  std::vector<std::string> ignored;  // Triton's flags that have no effect here.
};

// An exit code if there is nothing to run: help, the version or a mistake has been printed.
std::variant<Flags, int> ParseFlags(int argc, const char* const* argv);

}  // namespace inferd::server

#endif  // INFERD_SERVER_FLAGS_H_
