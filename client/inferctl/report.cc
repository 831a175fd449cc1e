#include "client/inferctl/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/inferctl/latency.h"
#include "client/wire/json_tensor.h"

namespace inferd::client {
namespace {

bool SendsLate(const Measurement& m) { return m.send_lag_ms > std::max(0.2 * m.latency.mean, 1.0); }

Json LevelJson(const Report& report, const Level& level) {
  const Measurement& m = level.client;
  Json json = {{"seconds", m.seconds},
               {"requests", m.requests},
               {"errors", m.errors},
               {"throughput", m.throughput},
               {"items_per_second", m.throughput * static_cast<double>(report.batch)},
               {"latency_ms", m.latency.ByName()},
               {"passed", report.Passes(level)},
               {"client", {{"cores", m.client_cores}, {"bottleneck", IsClientBound(m)}}}};
  if (m.load.rate > 0) {
    json["rate"] = m.load.rate;
    json["unsent"] = m.unsent;
    json["client"]["send_lag_ms"] = m.send_lag_ms;
  } else {
    json["concurrency"] = m.load.concurrency;
  }
  for (const auto& [code, failure] : m.failures) {
    json["failures"][absl::StatusCodeToString(code)] = {{"count", failure.count},
                                                        {"first", failure.first_message}};
  }
  if (const auto& server = level.server) {
    json["server"] = {{"queue_ms", server->queue_ms},
                      {"input_ms", server->input_ms},
                      {"compute_ms", server->compute_ms},
                      {"output_ms", server->output_ms},
                      {"batch_size", server->batch_size}};
  }
  return json;
}

}  // namespace

bool Report::Passes(const Level& level) const {
  const Measurement& m = level.client;
  if (m.errors > 0 || m.requests == 0) return false;
  return !max_p99_ms || (m.latency.p99() <= *max_p99_ms && !m.fell_behind);
}

const Level& Report::Best() const {
  return *std::ranges::max_element(levels, {}, [this](const Level& level) {
    return std::pair(Passes(level), level.client.throughput);
  });
}

std::string LoadName(Load load) {
  return load.rate > 0 ? absl::StrFormat("%.8g req/s", load.rate)
                       : absl::StrCat("concurrency ", load.concurrency);
}

bool IsClientBound(const Measurement& measurement) {
  return measurement.busiest_thread > 0.85 || SendsLate(measurement);
}

std::vector<std::string> Warnings(const Report& report) {
  std::vector<std::string> warnings;
  for (const Level& level : report.levels) {
    const Measurement& m = level.client;
    const auto warn = [&](const auto&... parts) {
      warnings.push_back(absl::StrCat("At ", LoadName(m.load), ", ", parts...));
    };
    for (const auto& [code, failure] : m.failures) {
      warn(failure.count, " requests failed with ", absl::StatusCodeToString(code), ": ",
           failure.first_message);
    }
    if (IsClientBound(m)) {
      warn("the client was the bottleneck: ",
           SendsLate(m) ? absl::StrCat("requests left ", Figure(m.send_lag_ms), " ms late")
                        : absl::StrFormat("a thread was %.0f%% busy", 100 * m.busiest_thread),
           ". Raise --threads, or give it cores of its own.");
    }
    if (m.unsent > 0) {
      warn("replies fell behind, and ", m.unsent,
           " requests were never sent (--max-in-flight). Latency grows with the run's length.");
    } else if (m.fell_behind && m.errors == 0) {
      warn("replies fell behind. Latency grows with the run's length.");
    } else if (m.requests == 0 || m.latency.p50() > 1e3 * m.seconds / 5) {
      warn("the run was too short for a steady figure. Raise --duration.");
    }
  }
  return warnings;
}

std::string Verdict(const Report& report) {
  const Level& best = report.Best();
  const std::string limit =
      report.max_p99_ms ? absl::StrCat(" with p99 under ", *report.max_p99_ms, " ms") : "";
  if (!report.Passes(best)) return absl::StrCat("No level ran without errors", limit, ".");
  const Measurement& m = best.client;
  const double items = m.throughput * static_cast<double>(report.batch);
  return absl::StrCat(report.levels.size() > 1 ? "Highest throughput" : "Throughput", limit, ": ",
                      Figure(m.throughput), " req/s",
                      report.batch > 1 ? absl::StrCat(" (", Figure(items), " items/s)") : "",
                      " at ", m.load.rate > 0 ? "an offered " : "", LoadName(m.load), ", with p99 ",
                      Figure(m.latency.p99()), " ms.");
}

Table LevelTable(const Report& report) {
  const bool open = report.levels.front().client.load.rate > 0;
  Table table = {{open ? "rate" : "concurrency", "req/s", "errors", "p50 ms", "p90 ms", "p99 ms",
                  "max ms", "queue ms", "compute ms", "batch", "client cores"}};
  for (const auto& [m, server] : report.levels) {
    table.push_back(
        {absl::StrFormat("%.8g", open ? m.load.rate : m.load.concurrency), Figure(m.throughput),
         absl::StrCat(m.errors), Figure(m.latency.p50()), Figure(m.latency.p90()),
         Figure(m.latency.p99()), Figure(m.latency.max()), server ? Figure(server->queue_ms) : "-",
         server ? Figure(server->compute_ms) : "-", server ? Figure(server->batch_size) : "-",
         absl::StrFormat("%.2f", m.client_cores)});
  }
  return table;
}

std::string TextReport(const Report& report) {
  return absl::StrCat(Printable(absl::StrCat(report.model, " on ", report.server, " at ",
                                             report.url, " (", report.transport, ")")),
                      "\n", Printable(report.inputs), "\n\n", TableText(LevelTable(report)), "\n",
                      Verdict(report), "\n");
}

std::string JsonReport(const Report& report) {
  Json json = LevelJson(report, report.Best());
  json["model"] = report.model;
  json["url"] = report.url;
  json["transport"] = report.transport;
  json["inputs"] = report.inputs;
  json["batch"] = report.batch;
  json["warnings"] = Warnings(report);
  for (const Level& level : report.levels) json["levels"].push_back(LevelJson(report, level));
  return JsonText(json, 2) + "\n";
}

std::string CsvReport(const Report& report) {
  std::string csv = "concurrency,rate,requests,errors,throughput,mean_ms";
  for (const Percentile& percentile : kPercentiles) {
    absl::StrAppend(&csv, ",", percentile.name, "_ms");
  }
  csv += ",queue_ms,input_ms,compute_ms,output_ms,batch_size,client_cores\n";
  for (const auto& [m, server] : report.levels) {
    const std::string server_columns =
        server ? absl::StrJoin({server->queue_ms, server->input_ms, server->compute_ms,
                                server->output_ms, server->batch_size},
                               ",")
               : ",,,,";
    absl::StrAppend(
        &csv,
        m.load.rate > 0 ? absl::StrCat(",", m.load.rate) : absl::StrCat(m.load.concurrency, ","),
        ",", m.requests, ",", m.errors, ",", m.throughput, ",", m.latency.mean, ",",
        absl::StrJoin(m.latency.percentiles, ","), ",", server_columns, ",", m.client_cores, "\n");
  }
  return csv;
}

}  // namespace inferd::client
