#ifndef INFERD_SERVER_CORE_VERSION_H_
#define INFERD_SERVER_CORE_VERSION_H_

#include <string_view>

namespace inferd::server {

std::string_view Version();

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_VERSION_H_
