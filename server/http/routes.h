#ifndef INFERD_SERVER_HTTP_ROUTES_H_
#define INFERD_SERVER_HTTP_ROUTES_H_

#include <atomic>

#include "server/base/thread_pool.h"
#include "server/core/core.h"
#include "server/http/message.h"

namespace inferd::server {

// The Open Inference Protocol's paths under /v2. Thread-safe.
class ProtocolRoutes {
 public:
  explicit ProtocolRoutes(Core* core) : core_(*core) {}

  void Handle(HttpRequest request, Respond respond);

 private:
  Core& core_;
  std::atomic<bool> thread_on_offer_ = false;
  ThreadPool control_threads_{64};  // For calls that may wait for a model to load.
};

// GET /metrics.
HttpResponse MetricsRoute(Core& core, const HttpRequest& request);

}  // namespace inferd::server

#endif  // INFERD_SERVER_HTTP_ROUTES_H_
