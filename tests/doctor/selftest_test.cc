// The self-test catches wrong results, and its report is safe to publish.
#include "doctor/fixture.h"

namespace reprise::test {
namespace {

class SelfTest : public DoctorFixture {
 protected:
  // The devices of a self-test that fails.
  Json Failing(std::vector<std::string> words) const {
    words.insert(words.end(), {"--selftest", "--report", "report.json"});
    const Outcome outcome = Doctor(words);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.out, HasSubstr("Some checks FAILED"));
    EXPECT_EQ(absl::StrContains(outcome.out, "cuda was NOT tested: not built"),
              variables.at("REPRISE_PLUGIN_PATH") == scratch / "plugins");
    EXPECT_THAT(outcome.err, HasSubstr("attach report.json"));
    Json selftest = Json::parse(FileText(scratch / "report.json"))["selftest"];
    EXPECT_EQ(selftest["passed"], false);
    return selftest["devices"];
  }

  // "result: detail"
  static std::string Verdict(const Json& devices, const char* device, const char* check) {
    Json record = Named(Named(devices, device)["checks"], check);
    return record["result"].get<std::string>() + ": " + record["detail"].get<std::string>();
  }
};

TEST_F(SelfTest, CatchesWrongAndCrashingKernelsAndTestsTheRest) {
  for (const char* name : {"wrongnorm", "shortnorm", "crashnorm", "crashes"}) AddPlugins(name);
  const Json devices = Failing({});
  EXPECT_THAT(Verdict(devices, "wrongnorm:0", "ops/Norm (RMS), f32"),
              HasSubstr("failed: output 0 differs from the CPU's"));
  EXPECT_THAT(Verdict(devices, "wrongnorm:0", "decode/f32"), HasSubstr("and the CPU gives"));
  EXPECT_THAT(Verdict(devices, "shortnorm:0", "ops/Norm (layer), bf16"), HasSubstr("1154 is nan"));
  EXPECT_THAT(Verdict(devices, "crashnorm:0", "ops/Norm (RMS), f16"), HasSubstr("failed: crashed"));
  EXPECT_EQ(Verdict(devices, "crashnorm:0", "ops/Checksum, f32"), "passed: ");
  EXPECT_THAT(Verdict(devices, "crashes", "runtime/open"), HasSubstr("failed: it crashed"));
  EXPECT_EQ(Named(devices, "cpu:0")["failed"], 0);
}

TEST_F(SelfTest, CatchesAReplayThatDiffersFromEager) {
  variables["REPRISE_PLUGIN_PATH"] = REPRISE_STANDINS "/cuda";
  variables["REPRISE_STANDIN_WIDEST_REPLAY"] = "65536";
  const Json devices = Failing({"--device", "cuda:1"});
  EXPECT_THAT(Verdict(devices, "cuda:1", "ops/Linear (wide), f16"),
              HasSubstr("failed: a replay's output 0 differs from eager"));
  EXPECT_EQ(devices[0]["failed"], 1);
}

TEST_F(SelfTest, StopsAtADeviceThatHangs) {
  AddPlugins("hangnorm");
  const Json devices = Failing({"--device", "auto", "--timeout", "2"});
  EXPECT_THAT(Verdict(devices, "hangnorm:0", "ops/Norm (RMS), f32"), HasSubstr("failed: gave no"));
  EXPECT_EQ(Verdict(devices, "hangnorm:0", "decode/f32"), "skipped: the device hung");
}

TEST_F(SelfTest, ADeviceThatDoesNotOpenStillGetsAReport) {
  EXPECT_THAT(Verdict(Failing({"--device", "musa"}), "musa", "runtime/open"),
              HasSubstr("failed: there is no musa driver plug-in"));
}

TEST_F(SelfTest, WritesOneNewReportWithoutSecrets) {
  AddPlugins("babbles");
  variables["HF_TOKEN"] = "hf_aTokenOfTheUser";
  variables["HF_PIN"] = "q7z";
  variables["REPRISE_PASSWORD"] = "aPasswordOfTheUser";
  variables["MUSA_VISIBLE_DEVICES"] = "0,1";
  const Outcome outcome = Doctor({"--selftest", "--json", "--device", "cpu"});
  ASSERT_EQ(outcome.status, 0) << outcome.out;
  const std::string name = outcome.json()["selftest"]["report"];
  EXPECT_THAT(name, testing::MatchesRegex("reprise-report-[0-9-]+\\.json"));
  const std::string report = FileText(scratch / name);
  EXPECT_EQ(Json::parse(report)["environment"]["MUSA_VISIBLE_DEVICES"], "0,1");
  EXPECT_THAT(report, HasSubstr("HF_TOKEN=******************"));
  EXPECT_THAT(report, HasSubstr("HF_PIN=***"));
  EXPECT_THAT(report, Not(HasSubstr("OfTheUser")));
}

TEST_F(SelfTest, RefusesBadInputBeforeItTestsOrWrites) {
  scratch.Write("old.json", "old");
  ExpectRefusal({"--selftest", "--device", "cpu:99", "--report", "old.json"}, 1, "one of cpu:0");
  EXPECT_EQ(FileText(scratch / "old.json"), "old");
  ExpectRefusal({"--selftest", "--device", "tpu"}, 1, "no device tpu");
  ExpectRefusal({"--selftest", "--report", "nowhere/report.json"}, 1, "cannot write nowhere/");
  ExpectRefusal({"--selftest", "--device", ""}, 2, "--device");
  ExpectRefusal({"--report", "report.json"}, 2, "--selftest");
  ExpectRefusal({"--timeout", "0"}, 2, "--timeout");
  ExpectRefusal({"--probe", "backend"}, 1, "leave it out");
}

}  // namespace
}  // namespace reprise::test
