// What the commands' reports share.

#ifndef INFERD_SERVER_COMMANDS_REPORT_H_
#define INFERD_SERVER_COMMANDS_REPORT_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "backends/device.h"

namespace inferd {

// Text from a model or a driver, made safe for one line of a terminal.
std::string Printable(std::string_view text);

std::string ByteText(int64_t bytes);  // Like "1.5 GiB".
std::string DimsText(std::span<const int64_t> dims);
std::string DeviceText(const DeviceInfo& info);

}  // namespace inferd

#endif  // INFERD_SERVER_COMMANDS_REPORT_H_
