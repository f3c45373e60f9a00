// What every test program shares: the device under test, and assertions on statuses.
#ifndef REPRISE_TESTS_SUPPORT_TEST_SUPPORT_H_
#define REPRISE_TESTS_SUPPORT_TEST_SUPPORT_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "reprise/device.h"
#include "reprise/status.h"

namespace reprise::test {

// The device that REPRISE_TEST_DEVICE names; the CPU by default.
Device TestDevice();
inline bool OnStandin() { return absl::StrContains(TestDevice().properties().name, "stand-in"); }

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <class T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Ends the program if `status` is not OK: for set-up that a test cannot go on without.
void CheckOk(const absl::Status& status, SourceLocation where = SourceLocation::Current());

template <class T>
T ValueOf(absl::StatusOr<T> result, SourceLocation where = SourceLocation::Current()) {
  CheckOk(result.status(), where);
  return *std::move(result);
}

testing::AssertionResult IsOk(const absl::Status& status);
testing::AssertionResult IsError(const absl::Status& status, Code code, const std::string& text);

}  // namespace reprise::test

// For a case outside the graph suites, which skip as a whole.
#define SKIP_WITHOUT_GRAPHS()                                               \
  if (!::reprise::test::TestDevice().Supports(::reprise::Feature::kGraphs)) \
  GTEST_SKIP() << "the device has no graphs"

#define ASSERT_OK(...) ASSERT_TRUE(::reprise::test::IsOk(::reprise::test::StatusOf(__VA_ARGS__)))
#define EXPECT_OK(...) EXPECT_TRUE(::reprise::test::IsOk(::reprise::test::StatusOf(__VA_ARGS__)))
// Expects a Status or StatusOr with `code` and a message that contains `text`.
#define EXPECT_ERROR(result, code, text) \
  EXPECT_TRUE(::reprise::test::IsError(::reprise::test::StatusOf(result), code, text))

#endif  // REPRISE_TESTS_SUPPORT_TEST_SUPPORT_H_
