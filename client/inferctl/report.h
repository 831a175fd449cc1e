// A benchmark's results, and the forms that they are printed in.

#ifndef INFERD_CLIENT_INFERCTL_REPORT_H_
#define INFERD_CLIENT_INFERCTL_REPORT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/inferctl/load_generator.h"
#include "client/inferctl/text.h"

namespace inferd::client {

// From the server's statistics, so other clients' requests count too. Times are means per request.
struct ServerFigures {
  double queue_ms = 0;
  double input_ms = 0;
  double compute_ms = 0;
  double output_ms = 0;
  double batch_size = 0;
};

struct Level {
  Measurement client;
  std::optional<ServerFigures> server;
};

struct Report {
  std::string model;
  std::string url;
  std::string server;     // Its name and version.
  std::string transport;  // Such as "gRPC streaming, shared memory".
  std::string inputs;
  int64_t batch = 1;
  bool poisson = false;
  std::optional<double> max_p99_ms;
  std::vector<Level> levels;  // Not empty, and from the lightest to the heaviest.

  // No errors, and within `max_p99_ms` at a rate that the server kept up with.
  bool Passes(const Level& level) const;
  // The highest throughput, among the levels that pass if there are any.
  const Level& Best() const;
};

// "concurrency 8" or "500 req/s".
std::string LoadName(Load load);
bool IsClientBound(const Measurement& measurement);
// Errors, and reasons to distrust a figure.
std::vector<std::string> Warnings(const Report& report);
// One sentence on the best level.
std::string Verdict(const Report& report);
Table LevelTable(const Report& report);

std::string TextReport(const Report& report);
// The best level's keys, and all of them under "levels".
std::string JsonReport(const Report& report);
std::string CsvReport(const Report& report);
// One page with no scripts and no links. In html_report.cc.
std::string HtmlReport(const Report& report);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_REPORT_H_
