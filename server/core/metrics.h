#ifndef INFERD_SERVER_CORE_METRICS_H_
#define INFERD_SERVER_CORE_METRICS_H_

#include <string>

#include "server/core/core.h"

namespace inferd::server {

// All metrics as they stand now, in Prometheus's text format.
std::string MetricsText(Core& core);

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_METRICS_H_
