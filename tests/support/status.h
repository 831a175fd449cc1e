// Assertions on absl::Status, which prebuilt Abseil leaves out.

#ifndef INFERD_TESTS_SUPPORT_STATUS_H_
#define INFERD_TESTS_SUPPORT_STATUS_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"

namespace inferd {

inline absl::Status StatusOf(absl::Status status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& value) {
  return value.status();
}

// Passes if `status` has this code and its message contains `text`.
inline testing::AssertionResult HasError(const absl::Status& status, absl::StatusCode code,
                                         std::string_view text) {
  if (status.code() == code && status.message().find(text) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << status;
}

}  // namespace inferd

#define ASSERT_OK(value) ASSERT_EQ(::inferd::StatusOf(value), absl::OkStatus())
#define EXPECT_OK(value) EXPECT_EQ(::inferd::StatusOf(value), absl::OkStatus())
#define EXPECT_ERROR(value, code, text) \
  EXPECT_TRUE(::inferd::HasError(::inferd::StatusOf(value), absl::StatusCode::code, text))

#define INFERD_JOIN_NOW(a, b) a##b
#define INFERD_JOIN(a, b) INFERD_JOIN_NOW(a, b)
#define ASSERT_OK_AND_ASSIGN(target, value)         \
  auto INFERD_JOIN(status_or_, __LINE__) = (value); \
  ASSERT_OK(INFERD_JOIN(status_or_, __LINE__));     \
  target = *std::move(INFERD_JOIN(status_or_, __LINE__))

#endif  // INFERD_TESTS_SUPPORT_STATUS_H_
