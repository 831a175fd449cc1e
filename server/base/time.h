#ifndef INFERD_SERVER_BASE_TIME_H_
#define INFERD_SERVER_BASE_TIME_H_

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "server/base/mutex.h"

namespace inferd::server {

// A client's or a config's microseconds, capped at ten years so that sums cannot overflow.
inline Clock::duration Microseconds(uint64_t count) {
  constexpr uint64_t kTenYears = uint64_t{10} * 365 * 24 * 3600 * 1'000'000;
  return std::chrono::microseconds(std::min(count, kTenYears));
}

inline double Seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace inferd::server

#endif  // INFERD_SERVER_BASE_TIME_H_
