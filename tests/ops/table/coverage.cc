#include <set>
#include <string>

#include "absl/strings/strip.h"
#include "reprise/ops/inventory.h"
#include "support/test_support.h"

namespace reprise::test {
namespace {

// "Linear" from "Linear_Tiles", "EncodedLinear" and "Linear (decode)".
std::string OperatorOf(const std::string& name) {
  return std::string(absl::StripPrefix(name.substr(0, name.find_first_of("_ ")), "Encoded"));
}

TEST(Table, HasThousandsOfCasesAndSomeForEveryOperator) {
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  EXPECT_GE(all.total_test_count() - 1, 5000);
  std::set<std::string> covered;
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    covered.insert(OperatorOf(all.GetTestSuite(i)->name()));
  }
  covered.erase("Table");
  std::set<std::string> listed;
  for (const auto& [name, kind] : ValueOf(ops::ListOperatorKernels(TestDevice()))) {
    listed.insert(OperatorOf(name));
    EXPECT_NE(kind, ops::KernelKind::kAbsent) << name;
  }
  EXPECT_EQ(covered, listed);
}

}  // namespace
}  // namespace reprise::test
