#include "server/core/metrics.h"

#include <prometheus/client_metric.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <chrono>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "server/base/text.h"
#include "server/base/time.h"
#include "server/core/version.h"

namespace inferd::server {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricType;

Labels With(Labels labels, std::string name, std::string_view value) {
  labels.push_back({std::move(name), std::string(value)});
  return labels;
}

// Nothing is counted for the metrics' sake: each scrape builds them from the statistics.
class Scrape {
 public:
  void Counter(std::string_view name, std::string_view help, const Labels& labels, int64_t value) {
    Add(name, help, MetricType::Counter, labels).counter.value = static_cast<double>(value);
  }

  void Time(std::string_view name, std::string_view help, const Labels& labels,
            Clock::duration time) {
    Counter(name, help, labels,
            std::chrono::duration_cast<std::chrono::microseconds>(time).count());
  }

  template <typename Number>
  void Gauge(std::string_view name, std::string_view help, const Labels& labels, Number value) {
    Add(name, help, MetricType::Gauge, labels).gauge.value = static_cast<double>(value);
  }

  void Histogram(std::string_view name, std::string_view help, const Labels& labels,
                 std::span<const double> bounds, std::span<const int64_t> counts, double sum) {
    auto& histogram = Add(name, help, MetricType::Histogram, labels).histogram;
    histogram.sample_sum = sum;
    for (size_t i = 0; i < counts.size(); ++i) {
      histogram.sample_count += counts[i];
      histogram.bucket.push_back(
          {histogram.sample_count,
           i < bounds.size() ? bounds[i] : std::numeric_limits<double>::infinity()});
    }
  }

  std::string Text() && {
    std::vector<prometheus::MetricFamily> families;
    for (auto& [name, family] : families_) families.push_back(std::move(family));
    return prometheus::TextSerializer().Serialize(families);
  }

 private:
  prometheus::ClientMetric& Add(std::string_view name, std::string_view help, MetricType type,
                                const Labels& labels) {
    prometheus::MetricFamily& family = families_[name];
    if (family.name.empty()) family = {std::string(name), std::string(help), type, {}};
    family.metric.emplace_back().label = labels;
    return family.metric.back();
  }

  std::map<std::string_view, prometheus::MetricFamily> families_;
};

void AddModel(const ModelCache::Report& report, Scrape& scrape) {
  const Labels labels = {{"model", report.name}, {"version", absl::StrCat(report.version)}};
  const Statistics::Totals totals = report.statistics->totals();
  scrape.Counter("nv_inference_request_success", "Requests answered", labels, totals.successes);
  constexpr std::array kReasons = {"REJECTED", "CANCELED", "BACKEND", "OTHER"};
  for (size_t kind = 0; kind < kReasons.size(); ++kind) {
    scrape.Counter("nv_inference_request_failure", "Requests failed",
                   With(labels, "reason", kReasons[kind]), totals.failures[kind]);
  }
  scrape.Counter("nv_inference_count", "Batch items answered", labels, totals.rows);
  scrape.Counter("nv_inference_exec_count", "Runs of the model", labels, totals.executions);
  scrape.Gauge("nv_inference_pending_request_count", "Requests waiting", labels, report.waiting);
  scrape.Time("nv_inference_request_duration_us", "Time in the server", labels,
              totals.success_time);
  scrape.Time("nv_inference_queue_duration_us", "Time waiting", labels, totals.timing.queue);
  scrape.Time("nv_inference_compute_input_duration_us", "Time staging inputs", labels,
              totals.timing.input);
  scrape.Time("nv_inference_compute_infer_duration_us", "Time on the device", labels,
              totals.timing.infer);
  scrape.Time("nv_inference_compute_output_duration_us", "Time handing out outputs", labels,
              totals.timing.output);
  scrape.Histogram("inferd_request_duration_seconds", "Time in the server of answered requests",
                   labels, Statistics::kLatencyBounds, totals.latencies,
                   Seconds(totals.success_time));
  scrape.Histogram("inferd_batch_size", "Items in each run", labels, Statistics::kRowBounds,
                   totals.batch_rows, static_cast<double>(totals.executed_rows));
  scrape.Gauge("inferd_model_resident", "Whether the model is loaded", labels, report.resident);
  if (!report.resident) return;
  scrape.Gauge("nv_model_load_duration_secs", "Time of the last load", labels,
               Seconds(report.load_time));
  scrape.Gauge("inferd_model_batching", "Whether requests are merged, and why not",
               With(labels, "verdict", Printable(report.batching)), report.merges);
  for (size_t device = 0; device < report.device_bytes.size(); ++device) {
    scrape.Gauge("inferd_model_memory_bytes", "Weights, activations and staging",
                 With(labels, "device", absl::StrCat(device)), report.device_bytes[device]);
  }
}

void AddDevices(std::span<Host* const> hosts, Scrape& scrape) {
  std::set<std::string> uuids;
  for (size_t index = 0; index < hosts.size(); ++index) {
    const HostStatus status = hosts[index]->status();
    const Labels labels = {{"device", absl::StrCat(index)}};
    scrape.Gauge("inferd_device_info", "The backend and matrix unit in use",
                 {labels[0],
                  {"name", Printable(status.name)},
                  {"backend", status.backend},
                  {"matrix_unit", status.matrix_unit},
                  {"type", status.is_cpu ? "cpu" : "gpu"}},
                 1);
    scrape.Gauge("inferd_device_memory_budget_bytes", "What models may hold", labels,
                 status.budget_bytes);
    scrape.Gauge("inferd_device_memory_used_bytes", "What models hold", labels, status.used_bytes);
    scrape.Counter("inferd_compiled_kernels_total", "Calls to the driver's compiler", labels,
                   status.compiled_kernels);

    // A device may have no UUID, or be opened twice.
    const bool is_distinct = !status.uuid.empty() && uuids.insert(status.uuid).second;
    const Labels gpu = {
        {"gpu_uuid", is_distinct ? Printable(status.uuid) : absl::StrCat("device-", index)}};
    scrape.Gauge("nv_gpu_memory_total_bytes", "The device's memory", gpu, status.total_bytes);
    scrape.Gauge("nv_gpu_memory_used_bytes", "What inferd's models hold", gpu, status.used_bytes);
    scrape.Gauge("nv_gpu_utilization", "Share of time with a batch running, since the last scrape",
                 gpu, std::round(hosts[index]->load().Utilization() * 100) / 100);
  }
}

}  // namespace

std::string MetricsText(Core& core) {
  Scrape scrape;
  for (const ModelCache::Report& report : core.models().Reports()) AddModel(report, scrape);
  AddDevices(core.models().hosts(), scrape);
  const ModelCache::Counters counters = core.models().counters();
  scrape.Counter("inferd_model_cache_hits_total", "Requests for a resident model", {},
                 counters.hits);
  scrape.Counter("inferd_model_cache_misses_total", "Requests that waited for a load", {},
                 counters.misses);
  scrape.Counter("inferd_model_loads_total", "Loads and reloads", {}, counters.loads);
  scrape.Counter("inferd_model_load_failures_total", "Loads that failed", {},
                 counters.failed_loads);
  scrape.Counter("inferd_model_evictions_total", "Models evicted for room", {}, counters.evictions);
  scrape.Counter("inferd_device_resets_total", "Lost devices recreated", {},
                 counters.device_resets);
  scrape.Gauge("inferd_queued_bytes", "Tensor bytes of unanswered requests", {},
               core.queued_bytes());
  scrape.Gauge("inferd_build_info", "The version", With({}, "version", Version()), 1);
  return std::move(scrape).Text();
}

}  // namespace inferd::server
