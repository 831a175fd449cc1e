#include "client/inferctl/latency.h"

#include <hdr/hdr_histogram.h>

#include <algorithm>
#include <cstddef>

namespace inferd::client {
namespace {

constexpr std::chrono::nanoseconds kLongest = std::chrono::hours(24);

hdr_histogram* NewHistogram() {
  hdr_histogram* histogram = nullptr;
  hdr_init(1, kLongest.count(), 3, &histogram);
  return histogram;
}

}  // namespace

std::map<std::string, double> Latency::ByName() const {
  std::map<std::string, double> named = {{"mean", mean}};
  for (size_t i = 0; i < kPercentiles.size(); ++i)
    named.emplace(kPercentiles[i].name, percentiles[i]);
  return named;
}

LatencyHistogram::LatencyHistogram() : histogram_(NewHistogram(), hdr_close) {}

void LatencyHistogram::Record(std::chrono::nanoseconds latency) {
  hdr_record_value(histogram_.get(), std::min(latency, kLongest).count());
}

void LatencyHistogram::Add(const LatencyHistogram& other) {
  hdr_add(histogram_.get(), other.histogram_.get());
}

Latency LatencyHistogram::Summarize() const {
  if (histogram_->total_count == 0) return {};
  Latency latency{hdr_mean(histogram_.get()) / 1e6};
  for (size_t i = 0; i < kPercentiles.size(); ++i) {
    latency.percentiles[i] =
        static_cast<double>(hdr_value_at_percentile(histogram_.get(), kPercentiles[i].percent)) /
        1e6;
  }
  return latency;
}

}  // namespace inferd::client
