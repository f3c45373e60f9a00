// What experts, recurrent states, windows and longrope add to decoding.
#include <string>
#include <vector>

#include "decode/tiny_model.h"
#include "reprise/pool.h"

namespace reprise::test {
namespace {

using decode::Completion;
using decode::Request;

class Families : public testing::TestWithParam<std::string> {
 protected:
  Ids Prompt(size_t tokens) const { return FirstOf(tiny_.expected().at("prompt_ids"), tokens); }

  const TinyModel tiny_{GetParam()};
};

// Each call routes differently from the one that was captured, and finds its slots used.
TEST_P(Families, ReplayEqualsEagerWhateverCameBefore) {
  SKIP_WITHOUT_GRAPHS();
  const std::vector<Request> batch = {Ask(Prompt(19), 5), Ask({5, 6}, 2), Ask({7}, 4)};
  decode::Engine replaying = tiny_.Open(Limits(4, DType::kBf16), GraphMode::kOn);
  ASSERT_OK(replaying.Generate({Ask({9}, 4), Ask({8}, 3), Ask({3}, 2), Ask(Counting(14, 1), 2)}));
  ASSERT_OK(replaying.Score(Prompt(3)));
  const decode::Generation replayed = ValueOf(replaying.Generate(batch));
  const decode::Generation launched =
      ValueOf(tiny_.Open(Limits(4, DType::kBf16), GraphMode::kOff).Generate(batch));
  for (size_t row = 0; row < batch.size(); ++row) {
    ExpectIdentical(replayed.completions[row], launched.completions[row]);
  }
  EXPECT_EQ(replaying.stats().graphs.replays, CapturesPrompts() ? 5U : 4U);
}

TEST_P(Families, NeighboursChunksAndScoringAgree) {
  Request request = Ask(Prompt(22), 4);
  decode::ModelOptions options = Limits(4);
  decode::Engine whole = tiny_.Open(options);
  const Completion alone = Complete(whole, request);

  // The last chunk is one token. Steps are queued past the end token of the row before.
  options.prefill_chunk = 7;
  decode::Engine chunked = tiny_.Open(options);
  Request early = Ask({4, 2}, 4);
  early.end_tokens = Complete(whole, Ask(early.prompt_ids, 1)).token_ids;
  early.ignore_eos = false;
  const decode::Generation together = ValueOf(chunked.Generate({Ask({1}, 2), early, request}));
  EXPECT_EQ(together.completions[1].token_ids, early.end_tokens);
  ExpectClose(together.completions[2], alone);

  Ids text = request.prompt_ids;
  text.insert(text.end(), alone.token_ids.begin(), alone.token_ids.end());
  const std::vector<float> scores = ValueOf(chunked.Score(text)).logprobs;
  EXPECT_THAT(alone.logprobs, testing::Pointwise(testing::FloatNear(1e-4F),
                                                 std::vector(scores.end() - 4, scores.end())));
}

TEST_P(Families, NanStaysInItsRowAndLeavesItsSlotUsable) {
  tiny_.PoisonToken(258);
  decode::Engine engine = tiny_.Open(Limits(2));
  const Request sound = Ask({1, 2}, 3);
  const Completion before = Complete(engine, sound);
  const decode::Generation mixed = ValueOf(engine.Generate({Ask({3, 258, 4}, 3), sound}));
  EXPECT_ERROR(mixed.completions[0].error, Code::kNonFinite, "non-finite logits");
  ExpectClose(mixed.completions[1], before);
  ExpectIdentical(Complete(engine, sound), before);
}

INSTANTIATE_TEST_SUITE_P(All, Families,
                         testing::Values("mistral", "qwen3_moe", "minicpm5_moe", "qwen3_5_moe"),
                         [](const auto& test) { return test.param; });
// These need no kernel that the others leave out, and so skip the slow stand-ins.
INSTANTIATE_TEST_SUITE_P(Every, Families,
                         testing::Values("gpt2", "llama", "qwen2", "qwen3", "minicpm5", "qwen3_5"),
                         [](const auto& test) { return test.param; });

TEST(Family, AResidualBeyondF16IsReported) {
  const struct {
    const char* name;
    const char* up;
    const char* down;
  } cases[] = {
      {"gpt2", "0.mlp.c_fc.weight", "0.mlp.c_proj.weight"},
      {"mistral", "0.mlp.up_proj.weight", "0.mlp.down_proj.weight"},
      {"qwen2", "0.mlp.up_proj.weight", "0.mlp.down_proj.weight"},
      {"qwen3", "0.mlp.up_proj.weight", "0.mlp.down_proj.weight"},
      {"minicpm5", "0.mlp.up_proj.weight", "0.mlp.down_proj.weight"},
      {"qwen3_5_text", "0.mlp.up_proj.weight", "0.mlp.down_proj.weight"},
      {"qwen3_moe_fused", "1.mlp.experts.gate_up_proj", "1.mlp.experts.down_proj"},
      {"minicpm5_moe_fused", "0.mlp.experts.gate_up_proj", "0.mlp.experts.down_proj"},
      {"qwen3_5_moe_text", "0.linear_attn.norm.weight", "0.linear_attn.out_proj.weight"},
  };
  for (const auto& huge : cases) {
    SCOPED_TRACE(huge.name);
    const TinyModel tiny(huge.name);
    tiny.Scale(huge.up, 6);
    tiny.Scale(huge.down, 14);
    decode::Engine narrow = tiny.Open(Limits(1, DType::kF16));
    EXPECT_ERROR(Complete(narrow, Ask({1, 2}, 2)).error, Code::kNonFinite, "use dtype bf16");
    EXPECT_ERROR(narrow.Score({1, 2, 3}), Code::kNonFinite, "use dtype bf16");
    const auto scores = [&](DType dtype) {
      return ValueOf(tiny.Open(Limits(1, dtype)).Score({1, 2, 3})).logprobs;
    };
    EXPECT_THAT(scores(DType::kBf16),
                testing::Pointwise(testing::FloatNear(0.25F), scores(DType::kF32)));
  }
}

// Its prompt is past the original context, and the other's decoding goes past it.
TEST(Family, LongRopeIsChosenForEachRequest) {
  const TinyModel tiny("llama_longrope");
  tiny.Change("config.json", {{"original_max_position_embeddings", 6}});
  const std::vector<Request> batch = {Ask({1, 2, 3, 4, 5, 6, 7}, 3), Ask({1, 2, 3, 4, 5}, 4)};
  decode::Engine engine = tiny.Open(Limits(2));
  const decode::Generation together = ValueOf(engine.Generate(batch));
  for (size_t row = 0; row < batch.size(); ++row) {
    ExpectClose(together.completions[row], Complete(engine, batch[row]));
  }
  decode::ModelOptions within = Limits(1);
  within.max_context = 6;
  decode::Engine short_only = tiny.Open(within);
  ExpectIdentical(Complete(short_only, Ask({1, 2, 3}, 3)), Complete(engine, Ask({1, 2, 3}, 3)));
}

TEST(Family, AHybridNeedsNoLayerWithAttention) {
  const TinyModel tiny("qwen3_5_text");
  tiny.Change("config.json", {{"num_hidden_layers", 1}, {"layer_types", nullptr}});
  EXPECT_EQ(ValueOf(tiny.Load()).plan().kv_bytes, 0U);
  decode::Engine engine = tiny.Open(Limits(1));
  const Completion completion = Complete(engine, Ask({1, 2}, 2));
  EXPECT_NEAR(ValueOf(engine.Score({1, 2, completion.token_ids.at(0), completion.token_ids.at(1)}))
                  .logprobs.back(),
              completion.logprobs.back(), 1e-4);
}

TEST(Family, AStepCountsOnlyTheBytesThatItReads) {
  const decode::Model windowed = ValueOf(TinyModel("mistral").Load(Limits(2)));
  const decode::MemoryPlan& dense = windowed.plan();
  EXPECT_EQ(windowed.BytesPerStep(1, 10), dense.weight_bytes_per_step + 10 * 256);
  EXPECT_EQ(windowed.BytesPerStep(2, 100), dense.weight_bytes_per_step + 2 * 20 * 256);

  const decode::Model hybrid = ValueOf(TinyModel("qwen3_5_moe").Load(Limits(3)));
  const decode::MemoryPlan& plan = hybrid.plan();
  // One layer has a cache. The other has 4 inputs of 48 channels, and 2 states of 8 by 16.
  constexpr size_t kState = (4 * 48 + 2 * 8 * 16) * sizeof(float);
  constexpr size_t kExpert = 2 * 3 * 8 * 24 * sizeof(float);  // In both layers.
  EXPECT_EQ(plan.kv_bytes_per_token, 256U);
  EXPECT_EQ(plan.state_bytes, 3 * kState);
  EXPECT_EQ(plan.expert_bytes, 5 * kExpert);
  EXPECT_EQ(plan.weight_bytes - plan.weight_bytes_per_step, 259 * 24 * 4 + 3 * kExpert);
  const auto one = static_cast<double>(plan.weight_bytes_per_step + 10 * 256 + kState);
  EXPECT_DOUBLE_EQ(hybrid.BytesPerStep(1, 10), one);
  // A second token finds each of its 2 experts unread 3 times in 5.
  EXPECT_NEAR(hybrid.BytesPerStep(2, 10), one + 10 * 256 + kState + 1.2 * kExpert, 1e-6);
}

TEST(Family, RandomWeightsDecodeWithEveryKindOfLayer) {
  for (const char* name : {"qwen3_5_moe", "minicpm5_moe"}) {
    const decode::ModelConfig config = ValueOf(decode::ReadModelConfig(TinyModel(name).path()));
    const decode::Model model = ValueOf(decode::Model::Random(TestDevice(), config));
    decode::Engine engine = ValueOf(decode::Engine::Create(model));
    const Completion made = Complete(engine, Ask({1, 2}, 2));
    EXPECT_OK(made.error) << name;
    // Weights left at zero would make all tokens as likely.
    const double uniform = -std::log(config.vocabulary);
    EXPECT_THAT(made.logprobs,
                testing::ElementsAre(testing::Gt(uniform + 1e-3), testing::Gt(uniform + 1e-3)))
        << name;
  }
}

TEST(Family, OnlyALongPromptTakesAChunksMemory) {
  const TinyModel tiny("qwen2_head_alone");
  decode::ModelOptions options = Limits(1);
  options.max_context = 4096;
  options.prefill_chunk = 2048;
  const decode::Model model = ValueOf(tiny.Load(options));
  ASSERT_OK(TestDevice().Synchronize());
  const size_t before = TestDevice().pool().stats().allocated_bytes;
  decode::Engine engine = ValueOf(decode::Engine::Create(model, {GraphMode::kOff, {}}));
  const Completion first = Complete(engine, Ask({1, 2}, 2));
  // A chunk of 2,048 would take 640 KiB.
  EXPECT_LT(TestDevice().pool().stats().allocated_bytes - before,
            model.plan().kv_bytes + (64 << 10));
  ASSERT_OK(Complete(engine, Ask(Ids(9, 1), 2)).error);
  ExpectIdentical(Complete(engine, Ask({1, 2}, 2)), first);
}

}  // namespace
}  // namespace reprise::test
