#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/client.h"
#include "client/endpoint.h"
#include "client/inferctl/commands.h"
#include "client/inferctl/files.h"
#include "client/inferctl/input_generator.h"
#include "client/inferctl/inputs.h"
#include "client/inferctl/levels.h"
#include "client/inferctl/load_generator.h"
#include "client/inferctl/report.h"
#include "client/inferctl/shared_memory.h"
#include "client/inferctl/text.h"
#include "client/messages.h"
#include "client/wire/channel.h"
#include "client/wire/codec.h"

namespace inferd::client {
namespace {

constexpr size_t kErrorBodyBytes = 4096;

std::atomic<bool> interrupted = false;

// The first signal ends the run and keeps its results. The second ends the program.
void Interrupt(int signal) {
  interrupted = true;
  std::ignore = std::signal(signal, SIG_DFL);
}

// One line on a terminal, rewritten in place.
class ProgressLine {
 public:
  ProgressLine(Load load, double seconds) : load_(load), seconds_(seconds) {}
  ~ProgressLine() { Print(""); }

  void Show(const Progress& now) {
    if (last_ && now.seconds - last_->seconds < 0.2) return;
    if (last_ && now.successes > last_->successes) {
      const auto count = static_cast<double>(now.successes - last_->successes);
      figures_ =
          absl::StrCat(Figure(count / (now.seconds - last_->seconds)), " req/s  mean ",
                       Figure(1e3 * (now.latency_seconds - last_->latency_seconds) / count), " ms");
    }
    if (!last_ || now.successes > last_->successes) last_ = now;
    Print(absl::StrFormat(
        "%s  %s  %s  %d errors", LoadName(load_),
        now.seconds < 0 ? "warming up" : absl::StrFormat("%.1f/%g s", now.seconds, seconds_),
        figures_, now.errors));
  }

 private:
  static void Print(const std::string& line) {
    if (isatty(STDERR_FILENO) != 0) absl::FPrintF(stderr, "\r%s\x1b[K", line);
  }

  Load load_;
  double seconds_;
  std::optional<Progress> last_;
  std::string figures_ = "no replies yet";
};

std::optional<ServerFigures> Between(const absl::StatusOr<Statistics>& before,
                                     const absl::StatusOr<Statistics>& after) {
  if (!before.ok() || !after.ok()) return std::nullopt;
  const auto gain = [&](uint64_t Statistics::* total) {
    return static_cast<double>((*after).*total) - static_cast<double>((*before).*total);
  };
  const double requests = gain(&Statistics::requests);
  const double executions = gain(&Statistics::executions);
  if (requests <= 0 || executions <= 0) return std::nullopt;
  const auto mean_ms = [&](uint64_t Statistics::* ns) { return gain(ns) / requests / 1e6; };
  return ServerFigures{mean_ms(&Statistics::queue_ns), mean_ms(&Statistics::input_ns),
                       mean_ms(&Statistics::compute_ns), mean_ms(&Statistics::output_ns),
                       gain(&Statistics::items) / executions};
}

// Enough different requests to cover a range of lengths, in bounded memory.
absl::StatusOr<std::vector<InferRequest>> MakeRequests(const ModelRef& model,
                                                       InputGenerator& generator) {
  const size_t scale = generator.varies_in_length() ? 32 : 1;
  std::vector<InferRequest> requests;
  for (size_t bytes = 0; requests.size() < 16 * scale && bytes < (scale << 22);) {
    ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> inputs, generator.Next());
    for (const Tensor& input : inputs) bytes += input.data.size();
    requests.push_back({model, std::move(inputs)});
  }
  return requests;
}

std::string TransportName(Encoding encoding, const BenchOptions& options) {
  std::string name = options.load.streaming ? "gRPC streaming" : "gRPC";
  if (encoding == Encoding::kBinary) name = "HTTP, binary tensors";
  if (encoding == Encoding::kJson) name = "HTTP, JSON tensors";
  return options.shared_memory ? name + ", shared memory" : name;
}

absl::Status CheckOptions(const Endpoint& endpoint, const BenchOptions& options) {
  const bool grpc = endpoint.protocol == Protocol::kGrpc;
  if (options.load.streaming && !grpc) {
    return absl::InvalidArgumentError("--streaming needs a gRPC URL");
  }
  if (options.json_tensors && grpc) {
    return absl::InvalidArgumentError("--json-tensors needs an http:// URL");
  }
  // Better now than after a long run.
  for (const std::filesystem::path file : {options.csv_file, options.html_file}) {
    if (file.has_parent_path() && access(file.parent_path().c_str(), X_OK) != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot write '", file.string(), "': there is no such folder"));
    }
  }
  return absl::OkStatus();
}

class Benchmark {
 public:
  Benchmark(Client client, const Endpoint& endpoint, const BenchOptions& options)
      : client_(std::move(client)), endpoint_(endpoint), options_(options) {}

  // Encodes the requests, once one of them is known to work.
  absl::Status Prepare() {
    ABSL_ASSIGN_OR_RETURN(const ServerInfo server, client_.GetServerInfo());
    ABSL_ASSIGN_OR_RETURN(const ModelInfo model, client_.GetModelInfo(options_.model));
    ABSL_ASSIGN_OR_RETURN(InputGenerator generator, InputGenerator::Create(model, options_.inputs));
    ABSL_ASSIGN_OR_RETURN(std::vector<InferRequest> requests,
                          MakeRequests(options_.model, generator));
    const Encoding encoding =
        options_.json_tensors ? Encoding::kJson : BestEncoding(endpoint_.protocol, server);
    has_statistics_ = server.Has("statistics");
    report_ = {.model = options_.model.name,
               .url = endpoint_.Url(),
               .server = absl::StrCat(server.name, " ", server.version),
               .transport = TransportName(encoding, options_),
               .inputs = Describe(requests.front().inputs),
               .batch = generator.batch(),
               .poisson = options_.load.poisson,
               .max_p99_ms = options_.max_p99_ms};
    if (generator.varies_in_length()) {
      absl::StrAppend(&report_.inputs, ", and lengths down to ",
                      std::ranges::min(options_.inputs.length));
    }

    const absl::StatusOr<InferResponse> first = client_.Infer(requests.front());
    if (!first.ok()) {
      return {first.status().code(), absl::StrCat("the first request, with ", report_.inputs,
                                                  ", failed: ", first.status().message())};
    }
    if (options_.shared_memory) {
      ABSL_ASSIGN_OR_RETURN(region_, SharedRegion::Create(client_, *first, requests));
    }
    for (const InferRequest& request : requests) {
      ABSL_ASSIGN_OR_RETURN(Request encoded, EncodeInfer(request, encoding));
      encoded.keep_reply_bytes = kErrorBodyBytes;
      requests_.push_back(std::make_shared<const Request>(std::move(encoded)));
    }
    return absl::OkStatus();
  }

  // Adds a level to the report, unless it is interrupted while warming up.
  absl::StatusOr<Trial> Measure(Load load) {
    absl::StatusOr<Statistics> before;
    ProgressLine line(load, options_.load.seconds);
    bool warmed_up = false;
    const LoadHooks hooks = {[&] {
                               warmed_up = !interrupted;
                               if (has_statistics_) before = client_.GetStatistics(options_.model);
                             },
                             [&](const Progress& progress) { line.Show(progress); }, interrupted};
    Level level;
    ABSL_ASSIGN_OR_RETURN(level.client,
                          GenerateLoad(endpoint_, requests_, load, options_.load, hooks));
    if (before.ok()) level.server = Between(before, client_.GetStatistics(options_.model));
    if (warmed_up) {
      const auto weight = [](const Level& other) {
        return other.client.load.rate + other.client.load.concurrency;
      };
      report_.levels.insert(std::ranges::upper_bound(report_.levels, weight(level), {}, weight),
                            level);
    }
    return Trial{report_.Passes(level), level.client.throughput};
  }

  const Report& report() const { return report_; }

 private:
  Client client_;
  const Endpoint& endpoint_;
  const BenchOptions& options_;
  bool has_statistics_ = false;
  std::unique_ptr<SharedRegion> region_;
  std::vector<std::shared_ptr<const Request>> requests_;
  Report report_;
};

absl::Status Publish(const Report& report, const BenchOptions& options) {
  absl::PrintF("%s", options.json ? JsonReport(report) : TextReport(report));
  std::ignore = std::fflush(stdout);
  for (const std::string& warning : Warnings(report)) {
    absl::FPrintF(stderr, "warning: %s\n", Printable(warning));
  }
  absl::Status status;
  if (!options.csv_file.empty()) status.Update(WriteFile(options.csv_file, CsvReport(report)));
  if (!options.html_file.empty()) status.Update(WriteFile(options.html_file, HtmlReport(report)));
  return status;
}

}  // namespace

absl::StatusOr<bool> Bench(const Endpoint& endpoint, const BenchOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckOptions(endpoint, options));
  const bool closed = options.rate.empty();
  ABSL_ASSIGN_OR_RETURN(const std::vector<double> levels,
                        ParseLevels(closed ? options.concurrency : options.rate, closed));
  ABSL_ASSIGN_OR_RETURN(Client client, Client::Create(endpoint));
  Benchmark benchmark(std::move(client), endpoint, options);
  ABSL_RETURN_IF_ERROR(benchmark.Prepare());

  // HTTP takes a socket for each request in flight.
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  for (const int signal : {SIGINT, SIGTERM}) std::ignore = std::signal(signal, Interrupt);
  absl::Status status;
  const auto run = [&](double level) -> std::optional<Trial> {
    if (interrupted || !status.ok()) return std::nullopt;
    const absl::StatusOr<Trial> trial = benchmark.Measure(
        closed ? Load{.concurrency = static_cast<int>(level)} : Load{.rate = level});
    status = trial.status();
    return trial.value_or(Trial());
  };
  if (options.max_p99_ms && levels.size() == 1) {
    SearchLevels(levels.front(), closed, run);
  } else {
    std::ranges::for_each(levels, run);
  }

  const Report& report = benchmark.report();
  if (!report.levels.empty()) status.Update(Publish(report, options));
  ABSL_RETURN_IF_ERROR(status);
  // Looking for a limit means going past it.
  const auto passes = [&](const Level& level) { return report.Passes(level); };
  return std::ranges::any_of(report.levels, passes) &&
         (options.max_p99_ms || std::ranges::all_of(report.levels, passes));
}

}  // namespace inferd::client
