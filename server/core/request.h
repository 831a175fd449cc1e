// An inference request and its response, free of any protocol. Nothing in a request is checked yet.

#ifndef INFERD_SERVER_CORE_REQUEST_H_
#define INFERD_SERVER_CORE_REQUEST_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/tensor.h"
#include "server/base/mutex.h"

namespace inferd::server {

// Front ends refuse more than these, before they copy anything.
inline constexpr size_t kMaxTensors = 4096;
inline constexpr size_t kMaxParameters = 256;
inline constexpr size_t kMaxRank = 32;
inline constexpr size_t kMaxControlBytes = size_t{4} << 20;  // Of a call other than inference.

template <typename... Pieces>
absl::Status BadRequest(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

class Parameters {
 public:
  using Value = std::variant<std::monostate, bool, int64_t, uint64_t, double, std::string>;

  // InvalidArgument past kMaxParameters.
  absl::Status Add(std::string_view key, Value value);

  // Unset if the key is absent, and InvalidArgument if its value has another type.
  absl::StatusOr<std::optional<uint64_t>> Count(std::string_view key) const;
  absl::StatusOr<std::optional<bool>> Flag(std::string_view key) const;
  absl::StatusOr<std::optional<std::string_view>> Text(std::string_view key) const;

  const std::vector<std::pair<std::string, Value>>& entries() const { return entries_; }

 private:
  const Value* Find(std::string_view key) const;

  std::vector<std::pair<std::string, Value>> entries_;
};

struct RequestInput {
  std::string name;
  std::string datatype;
  Dims shape;
  Parameters parameters;

  // Packed elements, in the received message or in `decoded`. Unset if the request has none.
  std::optional<std::span<const std::byte>> data;
  std::vector<std::byte> decoded;
};

struct RequestedOutput {
  std::string name;
  Parameters parameters;
};

struct InferRequest {
  std::string model;
  std::string version;  // Empty: the highest.
  Parameters parameters;
  std::vector<RequestInput> inputs;
  std::vector<RequestedOutput> outputs;  // Empty: all.

  // If set, `inputs` is empty: these are the bytes of the model's one input, for one item.
  std::optional<std::span<const std::byte>> raw_body;

  size_t message_bytes = 0;  // As received. Names, ids and unknown fields take memory too.

  Clock::time_point deadline = kNever;
  std::atomic<bool> cancelled = false;  // May be set at any time.
  std::thread::id spare_thread;         // As in Job.
};

struct ResponseOutput {
  std::string_view name;
  const RequestedOutput* requested = nullptr;  // Null if the request named no outputs.

  // For classes, the bytes are strings, each after its 32-bit length, and the type is void.
  Tensor tensor;
  bool is_classes = false;
  bool in_shared_memory = false;  // The tensor then has no bytes.

  std::string_view datatype() const { return is_classes ? "BYTES" : DTypeName(tensor.dtype); }
};

// Valid only during the call that delivers it.
struct InferResponse {
  std::string_view model;
  int64_t version = 0;
  std::vector<ResponseOutput> outputs;
};

// Unset for empty text.
absl::StatusOr<std::optional<int64_t>> ParseVersion(std::string_view text);

// Lets one of a group of front-end threads at a time run a model, so that the others stay free to
// serve their connections.
class SpareThread {
 public:
  // Offers this thread to `request` for as long as it lives, unless another thread is on offer.
  SpareThread(std::atomic<bool>& on_offer, InferRequest& request)
      : on_offer_(on_offer.exchange(true) ? nullptr : &on_offer) {
    if (on_offer_ != nullptr) request.spare_thread = std::this_thread::get_id();
  }
  SpareThread(const SpareThread&) = delete;
  SpareThread& operator=(const SpareThread&) = delete;
  ~SpareThread() {
    if (on_offer_ != nullptr) *on_offer_ = false;
  }

 private:
  std::atomic<bool>* on_offer_;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_REQUEST_H_
