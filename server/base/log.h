// The process's log: one line for each event, as text or JSON.

#ifndef INFERD_SERVER_BASE_LOG_H_
#define INFERD_SERVER_BASE_LOG_H_

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace inferd::server {

enum class Severity : uint8_t { kVerbose, kInfo, kWarning, kError };

struct LogOptions {
  bool json = false;
  bool verbose = false;
  bool info = true;
  bool warning = true;
  bool error = true;
  std::filesystem::path file;  // Empty: standard error.
};

// Call it before any thread logs.
absl::Status ConfigureLog(const LogOptions& options);

bool IsLogged(Severity severity);
void WriteLog(Severity severity, std::string_view message);

// Thread-safe. The pieces may hold any bytes.
template <typename... Pieces>
void Log(Severity severity, const Pieces&... pieces) {
  if (IsLogged(severity)) WriteLog(severity, absl::StrCat(pieces...));
}

}  // namespace inferd::server

#endif  // INFERD_SERVER_BASE_LOG_H_
