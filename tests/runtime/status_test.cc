#include "reprise/status.h"

#include <set>
#include <string>

#include "absl/strings/cord.h"
#include "support/test_support.h"

namespace reprise::test {
namespace {

TEST(Statuses, EveryCodeSurvivesAStatusAndAnAnnotation) {
  std::set<std::string> names;
  for (int i = 1; i <= static_cast<int>(Code::kInternal); ++i) {
    const auto code = static_cast<Code>(i);
    const absl::Status status = Error(code, "step ", 3);
    EXPECT_FALSE(status.ok());
    EXPECT_EQ(CodeOf(status), code);
    EXPECT_ERROR(Annotate(status, "outer"), code, "outer: step 3");
    EXPECT_TRUE(names.insert(CodeName(code)).second);
  }
  EXPECT_STREQ(CodeName(Code::kStaleGraph), "kStaleGraph");
}

TEST(Statuses, OkStaysOk) {
  EXPECT_EQ(CodeOf(absl::OkStatus()), Code::kOk);
  EXPECT_OK(MakeStatus(Code::kOk, "ignored"));
  EXPECT_OK(Annotate(absl::OkStatus(), "ignored"));
}

TEST(Statuses, OursHaveTheNearestCanonicalCode) {
  EXPECT_TRUE(absl::IsResourceExhausted(Error(Code::kOutOfMemory, "")));
  EXPECT_TRUE(absl::IsNotFound(Error(Code::kNoDevice, "")));
  EXPECT_TRUE(absl::IsUnavailable(Error(Code::kEventNotReady, "")));
  EXPECT_TRUE(absl::IsFailedPrecondition(Error(Code::kStaleGraph, "")));
}

TEST(Statuses, OthersMapByTheirCanonicalCodeAndKeepTheirPayloads) {
  EXPECT_EQ(CodeOf(absl::InvalidArgumentError("")), Code::kInvalidArgument);
  EXPECT_EQ(CodeOf(absl::ResourceExhaustedError("")), Code::kOutOfMemory);
  EXPECT_EQ(CodeOf(absl::NotFoundError("")), Code::kNotFound);
  EXPECT_EQ(CodeOf(absl::UnavailableError("")), Code::kUnavailable);
  EXPECT_EQ(CodeOf(absl::FailedPreconditionError("")), Code::kInternal);
  absl::Status theirs = absl::CancelledError("stopped");
  theirs.SetPayload("acme", absl::Cord("detail"));
  EXPECT_EQ(CodeOf(theirs), Code::kInternal);
  EXPECT_TRUE(Annotate(theirs, "outer").GetPayload("acme") == absl::Cord("detail"));
}

}  // namespace
}  // namespace reprise::test
