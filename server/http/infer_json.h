// The bodies of inference over HTTP: JSON, perhaps followed by binary tensors.

#ifndef INFERD_SERVER_HTTP_INFER_JSON_H_
#define INFERD_SERVER_HTTP_INFER_JSON_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/core/request.h"
#include "server/http/message.h"

namespace inferd::server {

// Sets all of `request` but the model and version. It then refers to the bytes of `http`.
absl::Status DecodeInferBody(const HttpRequest& http, InferRequest& request, std::string& id);

absl::StatusOr<HttpResponse> EncodeInferBody(const InferRequest& request, const std::string& id,
                                             const InferResponse& response);

}  // namespace inferd::server

#endif  // INFERD_SERVER_HTTP_INFER_JSON_H_
