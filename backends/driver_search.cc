#include "backends/driver_search.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace inferd {

namespace fs = std::filesystem;

fs::path OwnPrefix(std::string_view name) {
  std::error_code error;
  const fs::path program = fs::read_symlink("/proc/self/exe", error);
  if (error)
    return "/usr";  // Never a relative path, which would load code from the working folder.
  const fs::path root = program.parent_path().parent_path();
  return fs::exists(root / "CMakeCache.txt", error) ? root.parent_path() / name : root;
}

std::vector<fs::path> FilesIn(const fs::path& folder, std::string_view start,
                              std::string_view end) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), last; it != last; it.increment(error)) {
    const std::string name = it->path().filename();
    if (name.starts_with(start) && name.ends_with(end)) files.push_back(it->path());
  }
  std::ranges::sort(files);
  return files;
}

std::optional<std::string> GetEnv(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

void SetEnvDefault(const char* name, const std::string& value) {
  if (!GetEnv(name)) setenv(name, value.c_str(), /*overwrite=*/1);
}

}  // namespace inferd
