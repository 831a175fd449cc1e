// An HTTP request, from routing to the encoded reply. The input's first four lines are the method,
// the target, the Inference-Header-Content-Length and the Content-Encoding. The rest is the body.

#include <cstddef>
#include <cstdint>
#include <future>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "server/http/compression.h"
#include "server/http/routes.h"
#include "tests/fuzz/mutator.h"
#include "tests/fuzz/service.h"

namespace inferd::server {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static FuzzedService service;
  static ProtocolRoutes routes(&service.core());
  const std::vector<std::string> parts =
      absl::StrSplit(AsText(data, size), absl::MaxSplits('\n', 4));
  // Registering could open another program's shared memory, and unregistering would drop ours.
  if (parts.size() < 5 || absl::StrContains(parts[1], "register")) return -1;
  HttpRequest request{.method = parts[0], .target = parts[1], .body = parts[4]};
  if (!parts[2].empty()) request.json_length = parts[2];
  if (!parts[3].empty()) {
    std::ignore = ChooseEncoding(parts[3]);
    absl::StatusOr<std::string> body = Decompress(parts[3], request.body, 1 << 16);
    if (!body.ok()) return 0;
    request.body = *std::move(body);
  }
  std::promise<HttpResponse> promise;
  std::future<HttpResponse> future = promise.get_future();
  routes.Handle(std::move(request), [promise = std::move(promise)](HttpResponse response) mutable {
    promise.set_value(std::move(response));
  });
  const HttpResponse response = future.get();
  ABSL_CHECK_NE(response.status, 500) << response.body;
  // Only an inference's result may go past JSON, with NaN and binary data.
  ABSL_CHECK(response.is_inference || response.body.empty() ||
             nlohmann::json::accept(response.body))
      << response.body;
  return 0;
}

}  // namespace inferd::server
