// Whole files. Every failure is InvalidArgument and names the path.

#ifndef INFERD_CLIENT_INFERCTL_FILES_H_
#define INFERD_CLIENT_INFERCTL_FILES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace inferd::client {

// Also reads pipes. Refuses more than one message could carry.
absl::StatusOr<std::string> ReadFile(const std::string& path);

// The lines of a UTF-8 file that are not blank, without a byte order mark or surrounding space.
absl::StatusOr<std::vector<std::string>> ReadLines(const std::string& path);

absl::Status WriteFile(const std::string& path, std::string_view contents);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_FILES_H_
