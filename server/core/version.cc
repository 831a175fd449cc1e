#include "server/core/version.h"

namespace inferd::server {

std::string_view Version() { return INFERD_VERSION; }

}  // namespace inferd::server
