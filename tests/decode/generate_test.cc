// Replay, batches, sampling and limits.
#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "decode/tiny_model.h"
#include "reprise/pool.h"

namespace reprise::test {
namespace {

using decode::Completion;
using decode::Request;

TEST(Generate, ReplayEqualsEagerBitForBit) {
  SKIP_WITHOUT_GRAPHS();
  const Request greedy = Ask(Ids(28, 9), 8);  // Crosses into a second page.
  const std::vector<Request> batch = {greedy, Seeded(Ask({5, 6}, 8), 1), Seeded(Ask({7}, 5), 2)};
  for (const auto& [name, dtype] : {std::pair{"llama", DType::kF32},
                                    {"qwen2", DType::kF16},
                                    {"qwen3", DType::kBf16},
                                    {"gpt2", DType::kBf16}}) {
    SCOPED_TRACE(name);
    const TinyModel tiny(name);
    decode::Engine replaying = tiny.Open(Limits(4, dtype), GraphMode::kOn);
    decode::Engine eager = tiny.Open(Limits(4, dtype), GraphMode::kOff);
    ExpectIdentical(Complete(replaying, greedy), Complete(eager, greedy));
    ExpectIdentical(Complete(replaying, batch[1]), Complete(eager, batch[1]));
    const decode::Generation replayed = ValueOf(replaying.Generate(batch));
    const decode::Generation launched = ValueOf(eager.Generate(batch));
    for (size_t row = 0; row < batch.size(); ++row) {
      ExpectIdentical(replayed.completions[row], launched.completions[row]);
    }
    // Three calls of 7 steps, in three buckets whose first steps are eager. No two prompts share
    // one.
    EXPECT_EQ(replaying.stats().decode_steps, 21);
    EXPECT_EQ(replaying.stats().graphs.replays, 18U);
    EXPECT_EQ(eager.stats().graphs.replays, 0U);
  }
}

TEST(Generate, ARequestDoesNotDependOnItsSlotOrNeighbours) {
  decode::Engine engine = TinyModel("qwen3").Open(Limits(5));
  const Request greedy = Ask({3, 1, 4, 1, 5}, 7);
  for (const Request& request : {greedy, Seeded(greedy, 11)}) {
    const Completion alone = Complete(engine, request);
    std::vector<Request> batch = {request, Ask(Ids(35, 2), 1), Seeded(Ask({8}, 3), 11),
                                  Ask({9, 9}, 9), Seeded(Ask({1, 2, 3}, 5), 4)};
    for (size_t slot = 0; slot < batch.size(); ++slot) {
      const decode::Generation together = ValueOf(engine.Generate(batch));
      ExpectClose(together.completions[slot], alone);
      for (size_t row = 0; row < batch.size(); ++row) {
        EXPECT_EQ(together.completions[row].token_ids.size(), batch[row].max_tokens);
      }
      std::rotate(batch.begin(), batch.end() - 1, batch.end());
    }
  }
}

TEST(Generate, ANonFiniteRowFailsAloneAndLeavesNothingBehind) {
  const TinyModel tiny("llama_overflow");
  tiny.PoisonToken(258);
  decode::Engine engine = tiny.Open(Limits(4));
  const std::vector<Request> sound = {Ask({1, 2}, 6), Ask({3}, 6), Ask(Ids(30, 4), 6)};
  const decode::Generation before = ValueOf(engine.Generate(sound));

  // NaN goes to pages that the sound rows use next, and then to what becomes their padding row.
  for (const size_t slot : {0, 3}) {
    std::vector<Request> batch = sound;
    batch.insert(batch.begin() + static_cast<ptrdiff_t>(slot), Ask(Ids(40, 258), 6));
    const decode::Generation mixed = ValueOf(engine.Generate(batch));
    EXPECT_EQ(mixed.completions[slot].finish_reason, decode::FinishReason::kError);
    EXPECT_ERROR(mixed.completions[slot].error, Code::kNonFinite, "non-finite logits");
    EXPECT_THAT(mixed.completions[slot].token_ids, testing::IsEmpty());
    const decode::Generation after = ValueOf(engine.Generate(sound));
    for (size_t row = 0; row < sound.size(); ++row) {
      ExpectClose(mixed.completions[row + (slot == 0 ? 1 : 0)], before.completions[row]);
      ExpectIdentical(after.completions[row], before.completions[row]);
    }
  }
}

TEST(Generate, ARowThatFailsInAReplayKeepsItsEarlierTokens) {
  const TinyModel tiny("llama_overflow");
  const Request request = Ask(tiny.expected().at("prompt_ids"), 10);
  const Ids tokens = tiny.expected().at("token_ids");
  size_t last = 3;
  while (std::count(request.prompt_ids.begin(), request.prompt_ids.end(), tokens.at(last)) != 0 ||
         std::count(tokens.data(), &tokens[last], tokens[last]) != 0) {
    ++last;
  }
  tiny.PoisonToken(tokens[last]);
  decode::Engine engine = tiny.Open(Limits(1));
  const Completion completion = Complete(engine, request);
  EXPECT_EQ(completion.token_ids, FirstOf(tokens, last + 1));
  EXPECT_ERROR(completion.error, Code::kNonFinite, "NaN");
}

TEST(Generate, AResidualBeyondF16IsReported) {
  const TinyModel tiny("llama_overflow");
  const Ids prompt = tiny.expected().at("prompt_ids");
  decode::Engine engine = tiny.Open(Limits(1, DType::kF16));
  const Completion completion = Complete(engine, Ask(prompt, 4));
  EXPECT_EQ(completion.finish_reason, decode::FinishReason::kError);
  EXPECT_ERROR(completion.error, Code::kNonFinite, "use dtype bf16");
  EXPECT_ERROR(engine.Score(prompt), Code::kNonFinite, "use dtype bf16");
}

TEST(Generate, ThePrefillChunkDoesNotChangeTheResult) {
  const TinyModel tiny("qwen2");
  const Request request = Ask(FirstOf(tiny.expected().at("prompt_ids"), 34), 3);
  decode::ModelOptions options = Limits(1);
  decode::Engine whole = tiny.Open(options);
  const Completion expected = Complete(whole, request);
  for (const int64_t chunk : {1, 11, 17}) {
    options.prefill_chunk = chunk;
    decode::Engine chunked = tiny.Open(options);
    ExpectClose(Complete(chunked, request), expected);
  }
}

TEST(Generate, SeedsSelectDrawsAndLogprobsAreBeforeTemperature) {
  decode::Engine engine = TinyModel("llama").Open(Limits(1));
  const Request request = Ask({1, 2, 3}, 8);
  const Completion first = Complete(engine, Seeded(request, 1));
  EXPECT_NE(Complete(engine, Seeded(request, 2)).token_ids, first.token_ids);
  ExpectIdentical(Complete(engine, Seeded(request, 1)), first);

  Ids text = request.prompt_ids;
  text.insert(text.end(), first.token_ids.begin(), first.token_ids.end());
  const std::vector<float> scores = ValueOf(engine.Score(text)).logprobs;
  EXPECT_THAT(first.logprobs, testing::Pointwise(testing::FloatNear(1e-4F),
                                                 std::vector(scores.begin() + 2, scores.end())));
}

TEST(Generate, TheCheckpointsSamplingAppliesUntilARequestOverridesIt) {
  const TinyModel tiny("llama");
  const Request plain = Ask({1, 2, 3}, 8);
  decode::Engine greedy = tiny.Open(Limits(1));
  tiny.Change("generation_config.json",
              {{"do_sample", true}, {"temperature", 0.9}, {"top_k", 40}, {"top_p", 0.95}});
  decode::Engine sampling = tiny.Open(Limits(1));
  const Completion best = Complete(greedy, plain);
  ExpectIdentical(Complete(sampling, plain), Complete(greedy, Seeded(plain, 0)));

  Request changed = plain;
  changed.temperature = 0;
  ExpectIdentical(Complete(sampling, changed), best);
  changed = plain;
  changed.top_k = 1;
  ExpectIdentical(Complete(sampling, changed), best);
  changed.top_k = int64_t{1} << 31;  // Turns sampling on, and keeps every token.
  const Completion unlimited = Complete(greedy, changed);
  EXPECT_NE(unlimited.token_ids, best.token_ids);
  changed.top_k = 0;
  ExpectIdentical(Complete(greedy, changed), unlimited);
}

TEST(Generate, RequestsMayFillTheContextAndTheCacheButNotPassThem) {
  const TinyModel tiny("gpt2");
  decode::ModelOptions options = Limits(2);
  options.max_context = 40;
  options.kv_memory =
      3 * decode::kPageTokens * ValueOf(tiny.Load(options)).plan().kv_bytes_per_token;
  decode::Engine engine = tiny.Open(options);
  // The second row fills its one page, while the first goes on.
  const Request longest = Ask(Ids(31, 1), 9);
  const decode::Generation full = ValueOf(engine.Generate({longest, Ask(Ids(30, 2), 3)}));
  ExpectClose(full.completions[0], Complete(engine, longest));
  EXPECT_EQ(full.completions[1].token_ids.size(), 3U);
  EXPECT_EQ(full.timing.prompt_tokens, 61);
  EXPECT_EQ(full.timing.decode_tokens, 10);

  EXPECT_ERROR(Complete(engine, Ask(Ids(31, 1), 10)).error, Code::kInvalidArgument, "max_context");
  options.kv_pages = 1;
  decode::Engine small = tiny.Open(options);
  EXPECT_OK(Complete(small, Ask(Ids(30, 2), 3)).error);
  EXPECT_ERROR(Complete(small, Ask(Ids(30, 2), 4)).error, Code::kOutOfMemory, "kv_memory");
  EXPECT_THAT(ValueOf(engine.Generate({})).completions, testing::IsEmpty());
}

TEST(Generate, ABadRequestFailsAlone) {
  decode::Engine engine = TinyModel("gpt2").Open(Limits(2));
  const Request good = Ask({1}, 2);
  const Completion before = Complete(engine, good);
  const std::pair<const char*, std::function<void(Request&)>> faults[] = {
      {"the prompt is empty", [](Request& bad) { bad.prompt_ids = {}; }},
      {"token id 259", [](Request& bad) { bad.prompt_ids = {259}; }},
      {"token id -1", [](Request& bad) { bad.prompt_ids = {-1}; }},
      {"max_tokens is 0", [](Request& bad) { bad.max_tokens = 0; }},
      {"a prompt of 1", [](Request& bad) { bad.max_tokens = INT64_MAX; }},
      {"temperature", [](Request& bad) { bad.temperature = NAN; }},
      {"temperature", [](Request& bad) { bad.temperature = -1; }},
      {"top_k", [](Request& bad) { bad.top_k = -1; }},
      {"top_p", [](Request& bad) { bad.top_p = 1.5F; }},
      {"min_p", [](Request& bad) { bad.min_p = NAN; }},
      {"repetition_penalty", [](Request& bad) { bad.repetition_penalty = 0; }},
      {"presence_penalty", [](Request& bad) { bad.presence_penalty = INFINITY; }},
      {"a stop string", [](Request& bad) { bad.stop = {""}; }},
      {"a stop string", [](Request& bad) { bad.stop = {"\xe2"}; }},
  };
  for (const auto& [text, spoil] : faults) {
    std::vector<Request> batch = {good, good};
    spoil(batch[0]);
    const decode::Generation generation = ValueOf(engine.Generate(batch));
    EXPECT_EQ(generation.completions[0].finish_reason, decode::FinishReason::kError);
    EXPECT_ERROR(generation.completions[0].error, Code::kInvalidArgument, text);
    ExpectIdentical(generation.completions[1], before);
    const auto never = [](const decode::Update&) { ADD_FAILURE(); };
    EXPECT_ERROR(engine.Submit(batch[0], never), Code::kInvalidArgument, text);
  }
  EXPECT_ERROR(engine.Score({1}), Code::kInvalidArgument, "at least 2 tokens");
  EXPECT_ERROR(engine.Score({1, 259}), Code::kInvalidArgument, "token id 259");
  ExpectIdentical(Complete(engine, good), before);
}

TEST(Generate, LaterCallsTakeNoMoreMemory) {
  decode::Engine engine = TinyModel("qwen2_head_alone").Open(Limits(1));
  for (int call = 0; call < 2; ++call) {
    for (const size_t prompt : {9, 1}) Complete(engine, Ask(Ids(prompt, 1), 4));
  }
  const PoolStats warm = TestDevice().pool().stats();
  const GraphCacheStats graphs = engine.stats().graphs;
  for (int32_t call = 1; call < 10; ++call) Complete(engine, Ask(Ids(call, call), 4));
  EXPECT_EQ(TestDevice().pool().stats().driver_allocations, warm.driver_allocations);
  EXPECT_LE(TestDevice().pool().stats().allocated_bytes, warm.allocated_bytes);
  EXPECT_EQ(engine.stats().graphs.graphs, CapturesPrompts()                         ? 3U
                                          : TestDevice().Supports(Feature::kGraphs) ? 1U
                                                                                    : 0U);
  if (TestDevice().Supports(Feature::kGraphs)) {
    EXPECT_EQ(engine.stats().graphs.eager_runs, graphs.eager_runs);
  }
}

}  // namespace
}  // namespace reprise::test
