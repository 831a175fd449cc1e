// inferctl's commands, a file each. They print to standard output, and return whether what they
// found was good: the server ready, no request failed, the answers alike.

#ifndef INFERD_CLIENT_INFERCTL_COMMANDS_H_
#define INFERD_CLIENT_INFERCTL_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/endpoint.h"
#include "client/inferctl/image.h"
#include "client/inferctl/input_generator.h"
#include "client/inferctl/load_generator.h"
#include "client/messages.h"

namespace inferd::client {

// With a `model`, shows that one alone, with its inputs and outputs.
absl::StatusOr<bool> ShowStatus(const Endpoint& endpoint, const ModelRef& model, bool json);

// Asks about the server if `model` has no name. In status.cc.
absl::StatusOr<bool> AwaitReady(const Endpoint& endpoint, const ModelRef& model, double seconds);

struct InferOptions {
  ModelRef model;
  std::vector<std::string> inputs;
  ImageOptions image;
  std::vector<std::string> outputs;  // None means all.
  int top = 0;
  std::string labels_file;
  bool softmax = false;
  std::string save_dir;
  bool json = false;
};
absl::StatusOr<bool> Infer(const Endpoint& endpoint, const InferOptions& options);

struct BenchOptions {
  ModelRef model;
  InputOptions inputs;
  LoadOptions load;
  std::string concurrency = "1";  // Both as for ParseLevels. A rate opens the loop.
  std::string rate;
  std::optional<double> max_p99_ms;  // With one level, searches from there.
  bool shared_memory = false;
  bool json_tensors = false;
  bool json = false;
  std::string csv_file;
  std::string html_file;
};
absl::StatusOr<bool> Bench(const Endpoint& endpoint, const BenchOptions& options);

struct CompareOptions {
  ModelRef model;
  std::string model_b;  // The name on the second server, if it differs.
  InputOptions inputs;
  int requests = 32;
  double tolerance = 1e-3;
  bool json = false;
};
absl::StatusOr<bool> Compare(const Endpoint& a, const Endpoint& b, const CompareOptions& options);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_COMMANDS_H_
