// Latency percentiles in constant memory.

#ifndef INFERD_CLIENT_INFERCTL_LATENCY_H_
#define INFERD_CLIENT_INFERCTL_LATENCY_H_

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <string_view>

struct hdr_histogram;  // NOLINT(readability-identifier-naming): the library's name.

namespace inferd::client {

struct Percentile {
  std::string_view name;
  double percent;
};

inline constexpr auto kPercentiles = std::to_array<Percentile>(
    {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p95", 95}, {"p99", 99}, {"p999", 99.9}, {"max", 100}});

// In milliseconds. All zero if nothing was recorded.
struct Latency {
  double mean = 0;
  std::array<double, kPercentiles.size()> percentiles{};

  double p50() const { return percentiles[1]; }
  double p90() const { return percentiles[2]; }
  double p99() const { return percentiles[4]; }
  double max() const { return percentiles.back(); }
  // "mean" and the percentiles.
  std::map<std::string, double> ByName() const;
};

// Exact to 0.1%, up to a day.
class LatencyHistogram {
 public:
  LatencyHistogram();

  void Record(std::chrono::nanoseconds latency);
  void Add(const LatencyHistogram& other);
  Latency Summarize() const;

 private:
  std::unique_ptr<hdr_histogram, void (*)(hdr_histogram*)> histogram_;
};

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_LATENCY_H_
