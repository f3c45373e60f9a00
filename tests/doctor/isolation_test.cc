// One vendor's fault hides nothing else.
#include <poll.h>

#include "doctor/fixture.h"

namespace reprise::test {
namespace {

using Isolation = DoctorFixture;

TEST_F(Isolation, EachBrokenPluginIsExplainedBesideOneThatWorks) {
  for (const char* name : {"crashes", "exits", "babbles", "outdated", "crashkernels", "works"}) {
    AddPlugins(name);
  }
  scratch.Write("plugins/libreprise_damaged_driver.so", std::string(1000, 'x'));
  const Json backends = Backends();
  for (const char* name : {"crashes", "exits", "outdated", "crashkernels", "damaged"}) {
    EXPECT_EQ(Named(backends, name)["status"], "broken") << name;
  }
  EXPECT_TRUE(HasProblem(Named(backends, "crashes"), "crashed (Aborted) while loading", "driver"));
  EXPECT_TRUE(HasProblem(Named(backends, "exits"), "with status 0 while loading", "driver"));
  EXPECT_TRUE(HasProblem(Named(backends, "outdated"), "another version of Reprise; rebuild", ""));
  EXPECT_TRUE(HasProblem(Named(backends, "damaged"), "invalid ELF header", "reinstall"));
  EXPECT_TRUE(HasProblem(Named(backends, "crashkernels"), "while loading the kernels", ""));
  for (const char* name : {"babbles", "works", "crashkernels"}) {
    EXPECT_FALSE(Named(backends, name)["devices"].empty()) << name;
  }
  EXPECT_EQ(Named(backends, "babbles")["problems"], Json::array());
  EXPECT_EQ(Named(backends, "works")["problems"], Json::array());
}

TEST_F(Isolation, APluginOrAnSdkThatHangsIsStopped) {
  AddPlugins("hangs");
  Install(REPRISE_AILING, "hangs/lib/libmusart.so");
  variables["MUSA_ROOT"] = scratch / "hangs";
  const Json backends = Backends(/*timeout=*/"2");
  EXPECT_EQ(Named(backends, "hangs")["status"], "broken");
  EXPECT_TRUE(HasProblem(Named(backends, "hangs"), "no answer for 2 s while loading", "--timeout"));
  EXPECT_TRUE(HasProblem(Named(backends, "musa"), "libmusart.so gave no answer", "--timeout"));
}

TEST_F(Isolation, AHungProbeEndsWithTheDoctor) {
  Install(REPRISE_AILING, "plugins/libreprise_interruptshangs_driver.so");
  // The probe inherits this pipe, which therefore stays open for as long as the probe lives.
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  EXPECT_EQ(Doctor({}).status, -1);
  close(ends[1]);
  pollfd closed = {ends[0], POLLIN, 0};
  EXPECT_EQ(poll(&closed, 1, /*timeout=*/60000), 1);
  close(ends[0]);
}

TEST_F(Isolation, ABackendWithNoDeviceLoadsNoOtherVendor) {
  AddPlugins("crashes");
  variables["REPRISE_PLUGIN_PATH"] += ":" REPRISE_STANDINS "/musa5";
  variables["REPRISE_STANDIN_DEVICES"] = "0";
  Json musa = Named(Backends(), "musa");
  EXPECT_EQ(musa["status"], "no device");
  EXPECT_FALSE(musa["problems"].empty());
}

TEST_F(Isolation, AllFourVendorsAreSeenAtOnce) {
  variables["REPRISE_PLUGIN_PATH"] =
      REPRISE_STANDINS "/cuda:" REPRISE_STANDINS "/trees/three/lib/reprise";
  const Json backends = Backends();
  for (const auto& [name, version] : std::map<std::string, std::string>{
           {"cuda", "13.0"}, {"corex", "10.2"}, {"qy", "11.7"}, {"musa", "4.3"}}) {
    Json backend = Named(backends, name);
    EXPECT_EQ(backend["devices"].size(), 2) << name;
    EXPECT_EQ(backend["api_version"], version);
  }
}

TEST_F(Isolation, TextShowsTheCauseAndNoControlCharacters) {
  AddPlugins("babblescrashes");
  variables["HF_TOKEN"] = "hf_aTokenOfTheUser";
  const Outcome outcome = Doctor({});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, HasSubstr("crashed (Aborted) while loading"));
  EXPECT_THAT(outcome.out, HasSubstr("cpu (CPU): ready"));
  EXPECT_THAT(outcome.out, HasSubstr("cpu:0\n  tuned "));
  EXPECT_THAT(outcome.out, Not(HasSubstr("\x1b")));
  EXPECT_THAT(outcome.out, Not(HasSubstr("aTokenOfTheUser")));
}

using Operators = DoctorFixture;

TEST_F(Operators, AreTunedPortableOrAbsent) {
  AddPlugins("sparse");
  const auto table = [&] { return Named(Backends(), "sparse")["devices"][0]["operators"]; };
  Json kinds = table();
  EXPECT_EQ(kinds["Embed"], "tuned");
  EXPECT_EQ(kinds["Linear (decode)"], "portable");
  EXPECT_EQ(kinds["Sample"], "portable");
  EXPECT_EQ(kinds["Checksum"], "absent");
  EXPECT_EQ(kinds["PagedAttention (prefill)"], "absent");
  EXPECT_EQ(kinds["Linear (prefill)"], "tuned");
  EXPECT_EQ(kinds["Matmul"], "portable");
  EXPECT_EQ(kinds["Conv2d"], "absent");
  EXPECT_EQ(kinds["MixtureOfExperts (prefill)"], "absent");
  EXPECT_THAT(Doctor({}).out, testing::ContainsRegex("\n  absent +Checksum, Conv2d, Index"));
  variables["REPRISE_KERNELS"] = "portable";
  kinds = table();
  EXPECT_EQ(kinds["Embed"], "portable");

  variables["REPRISE_KERNELS"] = "fast";
  EXPECT_TRUE(HasProblem(Named(Backends(), "cpu"), "set it to tuned or portable", ""));
}

}  // namespace
}  // namespace reprise::test
