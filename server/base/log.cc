#include "server/base/log.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

constexpr std::array<std::string_view, 4> kSeverityNames = {"verbose", "info", "warning", "error"};

struct Sink {
  std::array<bool, 4> enabled = {false, true, true, true};
  bool json = false;
  std::FILE* file = nullptr;
};
constinit Sink sink;

}  // namespace

absl::Status ConfigureLog(const LogOptions& options) {
  sink.enabled = {options.verbose, options.info, options.warning, options.error};
  sink.json = options.json;
  if (options.file.empty()) return absl::OkStatus();
  sink.file = std::fopen(options.file.c_str(), "ae");
  if (sink.file != nullptr) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot open the log file " + Quoted(options.file.string()));
}

bool IsLogged(Severity severity) { return sink.enabled[static_cast<size_t>(severity)]; }

void WriteLog(Severity severity, std::string_view message) {
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  const std::string_view level = kSeverityNames[static_cast<size_t>(severity)];
  const std::string line =
      sink.json ? absl::StrCat(R"({"time":")", time, R"(","level":")", level, R"(","message":)",
                               JsonString(message), "}\n")
                : absl::StrCat(time, " ", level, " ",
                               Printable(absl::StrReplaceAll(message, {{"\n", " "}})), "\n");
  std::FILE* file = sink.file != nullptr ? sink.file : stderr;
  std::fwrite(line.data(), 1, line.size(), file);
  std::fflush(file);
}

}  // namespace inferd::server
