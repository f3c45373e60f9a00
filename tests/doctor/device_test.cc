// The doctor on a working device: the CPU, a stand-in or a real GPU.
#include "doctor/fixture.h"
#include "reprise/ops/inventory.h"

namespace reprise::test {
namespace {

using OnDevice = DoctorFixture;

TEST_F(OnDevice, TheSurveyAgreesWithTheRuntimeAndTheSelfTestPasses) {
  const Device device = TestDevice();
  const bool standin = std::getenv("REPRISE_TEST_REQUIRE_DEVICE") != nullptr;
  if (device.backend() != "cpu") variables.erase("REPRISE_PLUGIN_PATH");
  if (device.backend() == "cuda" && !standin) variables.erase("CUDAToolkit_ROOT");
  const Outcome outcome =
      Doctor({"--json", "--selftest", "--device", device.backend(), "--report", "report.json"});
  ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  const Json report = outcome.json();
  EXPECT_EQ(Json::parse(FileText(scratch / "report.json")), report);

  Json backend = Named(report["backends"], device.backend());
  EXPECT_EQ(backend["status"], "ready");
  if (device.backend() != "cpu") {
    EXPECT_EQ(Named(backend["libraries"], "kernels plug-in", "role")["loads"], true);
    EXPECT_FALSE(backend["sdks"].empty());
    EXPECT_TRUE(backend["api_version"].is_string());
  }
  Json found = Named(backend["devices"], device.name());
  EXPECT_EQ(found["model"], device.properties().name);
  EXPECT_EQ(found["lanes"], device.properties().lanes);
  EXPECT_EQ(found["total_memory"], device.properties().total_memory);
  EXPECT_EQ(found["features"]["graphs"], device.Supports(Feature::kGraphs));
  EXPECT_EQ(found["features"]["bf16"], device.Supports(Feature::kBf16));
  EXPECT_EQ(found["cpus"], Json(ValueOf(device.GetAffinity()).cpus));
  EXPECT_EQ(found["numa_nodes"], Json(ValueOf(device.GetAffinity()).numa_nodes));
  Json peers = Json::array();
  for (const Device peer : Device::List()) {
    if (peer != device && ValueOf(device.CanAccessPeer(peer))) peers.push_back(peer.name());
  }
  EXPECT_EQ(found["peers"], peers);
  EXPECT_EQ(found["operators"].size(), ValueOf(ops::ListOperatorKernels(device)).size());
  EXPECT_THAT(found["operators"].dump(), Not(HasSubstr("absent")));

  ASSERT_EQ(report["selftest"]["devices"].size(), 1);
  const Json& checks = report["selftest"]["devices"][0]["checks"];
  for (const char* name :
       {"runtime/strided copy", "ops/Linear (wide), f16", "ops/TopK (few), f32",
        "ops/MixtureOfExperts (prefill), bf16", "ops/GatedDeltaNet (decode), f16", "decode/bf16"}) {
    EXPECT_EQ(Named(checks, name)["result"], "passed") << name;
  }
  const bool graphs = device.Supports(Feature::kGraphs);
  EXPECT_EQ(Named(checks, "graph/fork and join")["result"], graphs ? "passed" : "skipped");
  EXPECT_EQ(Named(checks, "decode/replay against eager").value("replay_tokens_per_s", 0.0) > 0,
            graphs);
}

}  // namespace
}  // namespace reprise::test
