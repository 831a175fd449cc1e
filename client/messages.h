// What a client asks and is told, whichever protocol carries it.

#ifndef INFERD_CLIENT_MESSAGES_H_
#define INFERD_CLIENT_MESSAGES_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/tensor.h"

namespace inferd::client {

struct ModelRef {
  std::string name;
  std::string version;  // Empty lets the server choose.
};

// Part of a region that Client::RegisterSharedMemory has named.
struct SharedRange {
  std::string region;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

struct RequestedOutput {
  std::string name;
  int top_k = 0;  // Above 0, the output comes back as "value:index[:label]" strings.
  std::optional<SharedRange> shared;  // If set, the output is written there and comes back empty.
};

struct InferRequest {
  ModelRef model;
  std::vector<Tensor> inputs;
  std::vector<RequestedOutput> outputs;  // None means all.
  // Inputs named here are read from shared memory, and their `data` is not sent.
  std::map<std::string, SharedRange> shared_inputs;
};

struct InferResponse {
  ModelRef model;
  std::vector<Tensor> outputs;
};

struct DeviceInfo {
  std::string name;
  std::string backend;
  uint64_t memory_total_bytes = 0;
  uint64_t memory_used_bytes = 0;
};

struct ServerInfo {
  std::string name;
  std::string version;
  std::vector<std::string> extensions;
  std::vector<DeviceInfo> devices;  // Only inferd reports them.

  bool Has(std::string_view extension) const {
    return std::ranges::find(extensions, extension) != extensions.end();
  }
};

struct TensorInfo {
  std::string name;
  DataType type = DataType::kFp32;
  Shape shape;  // -1 accepts any size.
};

struct ModelInfo {
  std::string name;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::string batching;  // The server's own account of it. Only inferd gives one.
};

struct BatchingConfig {
  int max_batch_size = 0;
  bool dynamic = false;
};

// One line of a repository's index.
struct ModelState {
  ModelRef model;
  std::string state;  // "READY", "LOADING", "UNAVAILABLE"... Empty if it was never loaded.
  std::string reason;
};

// Totals since the model was loaded. Times are summed over requests.
struct Statistics {
  uint64_t requests = 0;
  uint64_t failures = 0;
  uint64_t items = 0;
  uint64_t executions = 0;
  uint64_t queue_ns = 0;
  uint64_t input_ns = 0;
  uint64_t compute_ns = 0;
  uint64_t output_ns = 0;
  uint64_t memory_bytes = 0;
};

}  // namespace inferd::client

#endif  // INFERD_CLIENT_MESSAGES_H_
