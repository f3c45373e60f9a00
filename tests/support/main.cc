#include <cstdlib>
#include <iostream>

#include "absl/strings/match.h"
#include "support/test_support.h"

namespace reprise::test {
namespace {

absl::StatusOr<Device> OpenTestDevice() {
  const char* name = std::getenv("REPRISE_TEST_DEVICE");
  return Device::Open(name == nullptr ? "cpu" : name);
}

}  // namespace

Device TestDevice() { return ValueOf(OpenTestDevice()); }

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
  // A missing device skips, with its reason. A broken one fails.
  if (const auto device = reprise::test::OpenTestDevice(); !device.ok()) {
    const bool missing = reprise::CodeOf(device.status()) == reprise::Code::kNoDevice &&
                         std::getenv("REPRISE_TEST_REQUIRE_DEVICE") == nullptr;
    std::cerr << (missing ? "SKIPPED: " : "FAILED: ") << device.status().message() << "\n";
    return missing ? 77 : 1;
  }
  if (const auto device = reprise::test::TestDevice();
      !device.Supports(reprise::Feature::kGraphs)) {
    const bool required = std::getenv("REPRISE_TEST_REQUIRE_GRAPHS") != nullptr;
    const char* suite = std::getenv("REPRISE_TEST_SUITE");
    if (required || (suite != nullptr && std::string(suite) == "graph")) {
      std::cerr << (required ? "FAILED: " : "SKIPPED: ") << device.name() << " has no graphs\n";
      return required ? 1 : 77;
    }
  }
  return RUN_ALL_TESTS();
}
