#include <cstdlib>
#include <iostream>

#include "absl/strings/match.h"
#include "support/test_support.h"

namespace reprise::test {

void CheckOk(const absl::Status& status, SourceLocation where) {
  if (status.ok()) return;
  std::cerr << where.file << ":" << where.line << ": " << status.message() << "\n";
  std::abort();
}

testing::AssertionResult IsOk(const absl::Status& status) {
  if (status.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << CodeName(CodeOf(status)) << ": " << status.message();
}

testing::AssertionResult IsError(const absl::Status& status, Code code, const std::string& text) {
  if (CodeOf(status) == code && absl::StrContains(status.message(), text)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "expected " << CodeName(code) << " with \"" << text << "\", got "
         << CodeName(CodeOf(status)) << ": " << status.message();
}

}  // namespace reprise::test

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
