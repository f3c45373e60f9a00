// The ways in which a checkpoint of any family may spell its RoPE and its head.
#include <string>
#include <vector>

#include "decode/tiny_model.h"

namespace reprise::test {
namespace {

class Spellings : public testing::TestWithParam<std::string> {
 protected:
  static const Json& Recorded() {
    static const Json cases = ValueOf(decode::ReadJsonFile(REPRISE_FIXTURES "/families.json"));
    return cases;
  }

  // The prompt is longer than the original context.
  static void ExpectAsTransformers(const TinyModel& tiny, const std::string& name) {
    const Json& recorded = Recorded().at(GetParam()).at(name);
    decode::Completion expected;
    recorded.at("token_ids").get_to(expected.token_ids);
    recorded.at("logprobs").get_to(expected.logprobs);
    const auto tokens = static_cast<int64_t>(expected.token_ids.size());
    decode::Engine engine = tiny.Open(Limits(1));
    ExpectClose(Complete(engine, Ask(tiny.expected().at("prompt_ids"), tokens)), expected);
  }
};

TEST_P(Spellings, ATiedHeadMayBeLeftOutOrCopiedButAnUntiedOneIsNeeded) {
  const TinyModel tiny(GetParam());
  tiny.Change("config.json", {{"tie_word_embeddings", true}});
  for (const bool copy : {true, false}) {
    tiny.StoreHead(copy);
    ExpectAsTransformers(tiny, "tied");
  }
  tiny.Change("config.json", {{"tie_word_embeddings", false}});
  EXPECT_ERROR(tiny.Load(), Code::kNotFound, "lm_head.weight is missing");
}

// GPT-2 has learned positions, which these keys must leave alone. Its head is tied.
TEST_P(Spellings, EveryRopeMatchesInEverySpelling) {
  for (const auto& rope : Recorded().at("rope_spellings").items()) {
    for (const Json& changes : rope.value()) {
      SCOPED_TRACE(changes.dump());
      const TinyModel tiny(GetParam());
      tiny.Change("config.json", changes);
      ExpectAsTransformers(tiny, GetParam() == "gpt2" ? "tied" : rope.key());
    }
  }
}

TEST_P(Spellings, AnUnknownRopeIsNamed) {
  for (const Json& changes : {Json{{"rope_parameters", {{"rope_type", "spiral"}}}},
                              Json{{"rope_scaling", {{"rope_type", "spiral"}}}},
                              Json{{"rope_scaling", {{"type", "spiral"}}}}}) {
    const TinyModel tiny(GetParam());
    tiny.Change("config.json", changes);
    if (GetParam() == "gpt2") {
      EXPECT_OK(tiny.Load());
    } else {
      EXPECT_ERROR(tiny.Load(), Code::kUnsupported, "spiral");
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Every, Spellings, EveryFamily(),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace reprise::test
