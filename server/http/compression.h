#ifndef INFERD_SERVER_HTTP_COMPRESSION_H_
#define INFERD_SERVER_HTTP_COMPRESSION_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace inferd::server {

// `encoding` is a Content-Encoding. It stops as soon as the result would exceed `max_bytes`.
absl::StatusOr<std::string> Decompress(std::string_view encoding, std::string_view data,
                                       size_t max_bytes);

// "gzip", "deflate", or empty if the Accept-Encoding allows neither.
std::string_view ChooseEncoding(std::string_view accepted);

absl::StatusOr<std::string> Compress(std::string_view encoding, std::string_view data);

}  // namespace inferd::server

#endif  // INFERD_SERVER_HTTP_COMPRESSION_H_
