// Where drivers lie when the system does not register them.

#ifndef INFERD_BACKENDS_DRIVER_SEARCH_H_
#define INFERD_BACKENDS_DRIVER_SEARCH_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace inferd {

// Where container runtimes such as GKE's mount NVIDIA's driver.
inline constexpr std::string_view kNvidiaMount = "/usr/local/nvidia";

// The prefix that came with this program: build/`name` in a build tree, else the archive's root.
std::filesystem::path OwnPrefix(std::string_view name);

// The files in `folder` whose names have this start and end, sorted. None if it cannot be read.
std::vector<std::filesystem::path> FilesIn(const std::filesystem::path& folder,
                                           std::string_view start, std::string_view end);

// Unset if the variable is missing or empty.
std::optional<std::string> GetEnv(const char* name);

// Sets a variable that a driver reads, unless the user has.
void SetEnvDefault(const char* name, const std::string& value);

}  // namespace inferd

#endif  // INFERD_BACKENDS_DRIVER_SEARCH_H_
