#include "server/http/message.h"

#include "absl/strings/str_cat.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

int HttpStatus(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kDataLoss:
      return 500;
    case absl::StatusCode::kUnimplemented:
      return 501;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kResourceExhausted:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 400;
  }
}

}  // namespace

HttpResponse ErrorResponse(const absl::Status& status) {
  return {.status = HttpStatus(status.code()),
          .body = absl::StrCat(R"({"error":)", JsonString(status.message()), "}")};
}

}  // namespace inferd::server
