// Holds one level of load on a server, and measures it from the client's side.

#ifndef INFERD_CLIENT_INFERCTL_LOAD_GENERATOR_H_
#define INFERD_CLIENT_INFERCTL_LOAD_GENERATOR_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/endpoint.h"
#include "client/inferctl/latency.h"
#include "client/wire/channel.h"

namespace inferd::client {

// Exactly one is above zero.
struct Load {
  int concurrency = 0;  // Closed loop: each reply sends the next request.
  double rate = 0;      // Open loop: requests a second, whatever the replies do.
};

struct LoadOptions {
  double warmup_seconds = 1;
  double seconds = 10;
  bool poisson = false;
  bool streaming = false;
  int threads = 0;      // 0 takes half the cores, up to 8.
  int connections = 0;  // gRPC only. 0 takes two a thread, and at least 4.
  // Open loop. Later requests wait in the client, with their clocks running.
  int max_in_flight = 512;
  uint64_t seed = 0;
};

struct Failure {
  int64_t count = 0;
  std::string first_message;
};

// Covers every request that ends after the warm-up, including those still in flight when time is
// up. Failures count during the warm-up too.
struct Measurement {
  Load load;
  double seconds = 0;
  int64_t requests = 0;  // With the failed ones.
  int64_t errors = 0;
  std::map<absl::StatusCode, Failure> failures;
  double throughput = 0;  // Successes within `seconds`, a second.
  // Of successes. In an open loop it counts from when a request was due, not from when it left.
  Latency latency;

  int64_t unsent = 0;        // Open loop: came due, but never got below max_in_flight.
  bool fell_behind = false;  // Open loop: replies did not keep up with the rate.
  double send_lag_ms = 0;    // Open loop: how late the client was, on average, by its own fault.
  double client_cores = 0;
  double busiest_thread = 0;  // Its share of one core.
};

struct Progress {
  double seconds = 0;  // Negative during the warm-up.
  int64_t successes = 0;
  int64_t errors = 0;
  double latency_seconds = 0;  // Summed over the successes.
};

// The functions are called on the caller's thread.
struct LoadHooks {
  std::function<void()> warmed_up;
  std::function<void(const Progress&)> progress;  // A few times a second, with totals so far.
  const std::atomic<bool>& stop;                  // Ends the run early.
};

// Sends `requests` in rotation. Requests that outlast the run by the endpoint's timeout fail.
absl::StatusOr<Measurement> GenerateLoad(const Endpoint& endpoint,
                                         std::span<const std::shared_ptr<const Request>> requests,
                                         Load load, const LoadOptions& options,
                                         const LoadHooks& hooks);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_LOAD_GENERATOR_H_
