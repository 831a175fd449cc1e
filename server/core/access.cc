#include "server/core/access.h"

#include <openssl/crypto.h>

#include "absl/strings/match.h"

namespace inferd::server {
namespace {

bool Presents(std::string_view authorization, std::string_view token) {
  constexpr std::string_view kScheme = "Bearer ";
  return !token.empty() && absl::StartsWithIgnoreCase(authorization, kScheme) &&
         authorization.size() == kScheme.size() + token.size() &&
         CRYPTO_memcmp(authorization.data() + kScheme.size(), token.data(), token.size()) == 0;
}

}  // namespace

absl::Status Access::CheckUser(std::string_view authorization) const {
  if (token.empty() || Presents(authorization, token) || Presents(authorization, admin_token)) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError("the request needs a valid 'authorization: Bearer' token");
}

absl::Status Access::CheckAdmin(std::string_view authorization) const {
  if (absl::Status status = CheckUser(authorization); !status.ok()) return status;
  if (admin_token.empty() || Presents(authorization, admin_token)) return absl::OkStatus();
  return absl::PermissionDeniedError("loading and unloading need the admin token");
}

}  // namespace inferd::server
