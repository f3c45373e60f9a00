#include <sys/stat.h>

#include "doctor/fixture.h"

namespace reprise::test {
namespace {

using Symbols = DoctorFixture;

TEST_F(Symbols, AreDemangledWithoutRunningTheLibrary) {
  const Outcome outcome =
      Doctor({"--symbols", Install(REPRISE_AILING, "libcrashes.so"), "fusedatt|^kAilingTable$"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out,
            "data     kAilingTable\nfunction reprise::test::FusedAttention(float const*, int)\n");
}

TEST_F(Symbols, LeaveOutImportsAndHiddenNames) {
  const auto list = [&](const char* pattern) {
    return Doctor({"--json", "--symbols", REPRISE_AILING, pattern}).json()["symbols"];
  };
  EXPECT_EQ(list("dladdr|Babble"), Json::array());
  EXPECT_EQ(list("_ZN7reprise4test14Fused")[0]["raw_name"],
            "_ZN7reprise4test14FusedAttentionEPKfi");
  EXPECT_EQ(list("[,*]")[0]["kind"], "function");
  EXPECT_EQ(list(""), list("."));
}

TEST_F(Symbols, BadInputGetsOneLine) {
  scratch.Write("script.so", "INPUT(libother.so)\n");
  scratch.Write("empty.so", "");
  scratch.Write("cut.so", FileText(REPRISE_AILING).substr(0, 500));
  ASSERT_EQ(mkfifo((scratch / "pipe.so").c_str(), 0600), 0);
  ExpectRefusal({"--symbols", "missing.so", "."}, 1, "cannot open missing.so");
  ExpectRefusal({"--symbols", "script.so", "."}, 1, "not an ELF file");
  ExpectRefusal({"--symbols", "empty.so", "."}, 1, "not an ELF file");
  ExpectRefusal({"--symbols", "cut.so", "."}, 1, "cut short");
  ExpectRefusal({"--symbols", "pipe.so", "."}, 1, "not a regular file");
  ExpectRefusal({"--symbols", ".", "."}, 1, "name a .so file");
  ExpectRefusal({"--symbols", REPRISE_AILING, "gemm("}, 1, "not a regular expression");
  ExpectRefusal({"--symbols", REPRISE_AILING}, 2, "--symbols");
  ExpectRefusal({"--symbols", REPRISE_AILING, ".", "--selftest"}, 2, "--selftest");
}

}  // namespace
}  // namespace reprise::test
