// Fails each driver call and kernel launch of a short decode in turn.
#include <optional>
#include <vector>

#include "conformance/fixture.h"
#include "reprise/decode.h"
#include "runtime/plugin_folder.h"

namespace reprise::test {
namespace {

decode::ModelConfig OneLayerConfig() {
  decode::ModelConfig config;
  config.vocabulary = 64;
  config.hidden = config.intermediate = 16;
  config.layers = config.kv_heads = 1;
  config.heads = 2;
  config.head_size = 8;
  config.context = 32;
  return config;
}

// Keeps what a failed attempt had made, so that the next attempt goes on with it.
class ShortDecode {
 public:
  ShortDecode(Device device, GraphMode mode) : device_(device), mode_(mode) {}

  absl::StatusOr<std::vector<float>> Run() {
    if (!model_.has_value()) {
      REPRISE_ASSIGN_OR_RETURN(model_, decode::Model::Random(device_, OneLayerConfig()));
    }
    if (!engine_.has_value()) {
      REPRISE_ASSIGN_OR_RETURN(engine_, decode::Engine::Create(*model_, {mode_, std::nullopt}));
    }
    decode::Request request;
    request.prompt_ids = {3, 1, 4};
    request.max_tokens = 5;
    request.temperature = 1;
    REPRISE_ASSIGN_OR_RETURN(const decode::Generation generation, engine_->Generate({request}));
    REPRISE_RETURN_IF_ERROR(generation.completions[0].error);
    return generation.completions[0].logprobs;
  }

 private:
  const Device device_;
  const GraphMode mode_;
  std::optional<decode::Model> model_;
  std::optional<decode::Engine> engine_;
};

TEST(DecodeFaults, EachIsReportedOrAbsorbedAndTheNextAttemptGivesTheSameTokens) {
  const PluginFolder folder;
  const PluginFolder::Backend backend = folder.AddFaultyBackend();
  FaultPlan& plan = backend.plan;
  plan.hidden_features = static_cast<uint32_t>(Feature::kHostAddressable);
  const Device device = ValueOf(Device::Open(backend.name));
  plan.methods_called.clear();
  const std::vector<float> expected = ValueOf(ShortDecode(device, GraphMode::kOn).Run());
  ExpectNoMemoryHeld(device);
  const std::set<std::string> methods = plan.methods_called;

  std::set<std::string> reported;
  for (const GraphMode mode : {GraphMode::kOn, GraphMode::kAuto}) {
    for (const std::string& call : methods) {
      bool injected = true;
      for (int64_t skipped = 0; injected && !HasFailure(); ++skipped) {
        SCOPED_TRACE(absl::StrCat(call, " failed after ", skipped, " calls"));
        {
          ShortDecode attempt(device, mode);
          plan.Fail(call, Code::kInternal, skipped);
          const absl::StatusOr<std::vector<float>> first = attempt.Run();
          injected = plan.Disarm();
          if (first.ok()) {
            EXPECT_EQ(*first, expected);
          } else {
            EXPECT_ERROR(first, Code::kInternal, call + " failed: injected fault");
            reported.insert(call);
          }
          EXPECT_EQ(ValueOf(attempt.Run()), expected);
        }
        ExpectNoLeak(device, plan);
      }
    }
  }
  EXPECT_THAT(reported, testing::IsSupersetOf({"Allocate", "BeginCapture", "Copy", "EndCapture",
                                               "Instantiate", "Launch", "LaunchKernel",
                                               "RecordEvent", "SynchronizeEvent"}));
}

}  // namespace
}  // namespace reprise::test
