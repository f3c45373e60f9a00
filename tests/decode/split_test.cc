// A model split among ranks, which are threads or the processes of mpirun, against the whole one.
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>

#include "comm/ranks.h"
#include "decode/stored_tensors.h"
#include "decode/wide_model.h"

namespace reprise::test {
namespace {

using Lead = std::function<void(decode::Engine&, const decode::Model&, const comm::Communicator&)>;

// Rank 0 runs `lead`, and only it is given the options.
void RunSplit(const TinyModel& tiny, const decode::ModelOptions& limits, const Lead& lead,
              int threads = ThreadRanks()) {
  const auto run = [&](const comm::Group& group) {
    const comm::Communicator ranks = Connect(group);
    if (group.rank() != 0) {
      const decode::Model model = ValueOf(decode::Model::Load(ranks, tiny.path()));
      EXPECT_OK(ValueOf(decode::Engine::Create(model)).Follow());
      return;
    }
    const decode::Model model = ValueOf(decode::Model::Load(ranks, tiny.path(), limits));
    decode::Engine engine = ValueOf(decode::Engine::Create(model, {ReplayIfPossible()}));
    lead(engine, model, ranks);
  };
  OnGroup(run, threads);
}

// Sizes that four ranks can split, with fewer KV and recurrent key heads than that.
Json SizesForFourRanks(const std::string& name, int hidden, int head_size, int inner) {
  if (name == "gpt2") return {{"n_head", 4}, {"n_embd", 4 * head_size}, {"n_inner", inner}};
  return {{"hidden_size", hidden},
          {"num_attention_heads", 8},
          {"num_key_value_heads", 2},
          {"head_dim", head_size},
          {"linear_num_key_heads", 2},
          {"linear_num_value_heads", 8},
          {"linear_value_head_dim", head_size},
          {"intermediate_size", inner},
          {"moe_intermediate_size", inner}};
}

// Requests of each kind, which end at different times.
std::vector<decode::Request> MixedRequests() {
  decode::Request penalised = Ask(Counting(5, 9), 7);
  penalised.repetition_penalty = 1.5F;
  return {Ask({0, 258, 130, 129, 64, 200}, 3), Seeded(Ask(Counting(21, 3), 6), 1), penalised};
}

void ExpectSameGenerations(decode::Engine& split, decode::Engine& whole,
                           const std::vector<decode::Request>& requests) {
  const decode::Generation got = ValueOf(split.Generate(requests));
  const decode::Generation expected = ValueOf(whole.Generate(requests));
  for (size_t index = 0; index < requests.size(); ++index) {
    ExpectClose(got.completions[index], expected.completions[index]);
  }
}

void ExpectSameScoring(decode::Engine& split, decode::Engine& whole, float tolerance,
                       size_t tokens = 24) {
  const Ids text = Counting(tokens, 5);
  EXPECT_THAT(
      ValueOf(split.Score(text)).logprobs,
      testing::Pointwise(testing::FloatNear(tolerance), ValueOf(whole.Score(text)).logprobs));
}

class SplitFamilies : public testing::TestWithParam<const char*> {};

TEST_P(SplitFamilies, MatchOneRankWithAShareOfTheWeights) {
  const WideModel tiny(GetParam(), SizesForFourRanks(GetParam(), 48, 16, 150));
  decode::ModelOptions limits = Limits(3);
  limits.max_context = 40;
  limits.prefill_chunk = 16;
  RunSplit(tiny, limits, [&](decode::Engine& split, const decode::Model& model, auto& ranks) {
    const decode::Model one = ValueOf(tiny.Load(limits));
    decode::Engine whole = ValueOf(decode::Engine::Create(one));
    ExpectSameGenerations(split, whole, MixedRequests());
    ExpectSameScoring(split, whole, 1e-4F);
    EXPECT_GT(split.stats().graphs.replays, 0);
    EXPECT_EQ(model.config().heads, one.config().heads);
    // Learned positions are whole on every rank. Norms, routers and shared KV heads are the rest.
    const decode::ModelConfig& config = one.config();
    const size_t positions = config.rope ? 0 : config.context * config.hidden * sizeof(float);
    const auto shares = static_cast<double>((model.plan().weight_bytes - positions) * ranks.size());
    EXPECT_NEAR(shares / static_cast<double>(one.plan().weight_bytes - positions), 1,
                0.08 * ranks.size());
  });
}

INSTANTIATE_TEST_SUITE_P(Each, SplitFamilies, EveryFamily(),
                         [](const auto& named) { return std::string(named.param); });

TEST(Split, TwoRanksMatchTransformers) {
  for (const char* name :
       {"llama_biases", "qwen2_head_alone", "qwen3_biases", "mistral", "minicpm5_moe_fused",
        "qwen3_moe_fused", "qwen3_5_text", "qwen3_5_moe", "gpt2"}) {
    SCOPED_TRACE(name);
    const TinyModel tiny(name);
    decode::Completion expected;
    tiny.expected().at("token_ids").get_to(expected.token_ids);
    tiny.expected().at("logprobs").get_to(expected.logprobs);
    const decode::Request request =
        Ask(tiny.expected().at("prompt_ids"), static_cast<int64_t>(expected.token_ids.size()));
    RunSplit(
        tiny, Limits(1),
        [&](decode::Engine& split, auto&, auto&) {
          ExpectClose(Complete(split, request), expected);
        },
        2);
  }
}

TEST(Split, RankZeroPreemptsAndReusesPrefixesForAll) {
  const TinyModel tiny("qwen2");
  decode::ModelOptions limits = Limits(4);
  limits.kv_pages = 5;
  RunSplit(tiny, limits, [&](decode::Engine& split, auto&, auto&) {
    decode::Engine whole = tiny.Open(Limits(4));
    ExpectSameGenerations(split, whole,
                          {Ask(Counting(20, 1), 60), Seeded(Ask(Counting(25, 2), 50), 7),
                           Ask(Counting(40, 3), 4), Ask(Counting(40, 3), 4)});
    EXPECT_GT(split.stats().preemptions, 0);
    EXPECT_GT(split.stats().cached_tokens, 0);
  });
}

TEST(Split, ARowOfNaNFailsAloneOnEveryRank) {
  const TinyModel tiny("qwen2");
  tiny.PoisonToken(258);
  RunSplit(tiny, Limits(2), [&](decode::Engine& split, auto&, const comm::Communicator& ranks) {
    const decode::Generation both = ValueOf(split.Generate({Ask({1, 258}, 9), Ask({1, 2}, 9)}));
    EXPECT_ERROR(both.completions[0].error, Code::kNonFinite, "");
    ExpectClose(both.completions[1], Complete(split, Ask({1, 2}, 9)));
    EXPECT_OK(ranks.group().status());
  });
}

TEST(Split, ACountThatDoesNotDivideIsRefusedWithThoseThatDo) {
  const TinyModel tiny("qwen3_5_text");
  tiny.Change("config.json", {{"num_attention_heads", 12}});
  const auto load = [&](const comm::Group& group) {
    EXPECT_ERROR(decode::Model::Load(Connect(group), tiny.path()), Code::kInvalidArgument,
                 "6 recurrent heads with 2 key heads cannot be split among 4 ranks; the numbers of "
                 "ranks that work are 1, 2, 6");
  };
  OnGroup(load, 4);
}

TEST(Split, OneRanksFailureToLoadIsEveryRanksAndLeavesThemUsable) {
  const TinyModel tiny("qwen2");
  const TinyModel other("qwen3");
  const TinyModel reconfigured("qwen2");
  Json config = ValueOf(decode::ReadJsonFile(tiny / "config.json"));
  config["rms_norm_eps"] = 0.25;
  reconfigured.Write("config.json", config.dump());
  const TinyModel tuned("qwen2");
  StoredTensors tensors(tuned);
  tensors.Find("down_proj.weight").bytes[0] ^= 1;
  tensors.Save();
  OnGroup([&](const comm::Group& group) {
    const comm::Communicator ranks = Connect(group);
    const auto load = [&](const std::string& on_rank_1) {
      return decode::Model::Load(ranks, group.rank() == 1 ? on_rank_1 : tiny.path(), Limits(1));
    };
    EXPECT_ERROR(load(tiny / "absent"), Code::kNotFound, "rank 1: ");
    for (const TinyModel* another : {&other, &reconfigured, &tuned}) {
      EXPECT_ERROR(load(another->path()), Code::kInvalidArgument, "rank 1 has another model");
    }
    const decode::Model model = ValueOf(load(tiny.path()));
    for (int turn = 0; turn < 2; ++turn) {
      decode::Engine engine = ValueOf(decode::Engine::Create(model));
      EXPECT_ERROR(decode::Engine::Create(model), Code::kInvalidArgument, "an engine is using");
      if (group.rank() == 0) {
        EXPECT_ERROR(engine.Follow(), Code::kInvalidArgument, "other than 0");
        EXPECT_EQ(Complete(engine, Ask({1}, 3)).token_ids.size(), 3);
      } else {
        EXPECT_ERROR(engine.Generate({Ask({1}, 3)}), Code::kInvalidArgument, "only rank 0");
      }
    }
  });
}

TEST(Split, ARankThatFailsEndsTheRequestsWithItsCause) {
  const TinyModel tiny("qwen2");
  OnGroup([&](const comm::Group& group) {
    const auto model = ValueOf(decode::Model::Load(Connect(group), tiny.path(), Limits(1)));
    absl::StatusOr<decode::Engine> engine = decode::Engine::Create(model);
    if (group.rank() == 1) group.Abort(Error(Code::kDeviceLost, "its card fell off the bus"));
    for (int run = 0; run < 2 && engine.ok(); ++run) {
      EXPECT_ERROR(group.rank() == 0 ? Complete(*engine, Ask({1}, 3)).error : engine->Follow(),
                   Code::kDeviceLost, "rank 1: its card fell off the bus");
    }
  });
}

// `most_growth` bounds the bytes of all the shares, over those of the whole model.
void ExpectWeightsSplit(const TinyModel& tiny, const decode::ModelOptions& limits, float tolerance,
                        double most_growth) {
  RunSplit(tiny, limits, [&](decode::Engine& split, const decode::Model& model, auto& ranks) {
    const decode::Model one = ValueOf(tiny.Load(limits));
    decode::Engine whole = ValueOf(decode::Engine::Create(one));
    EXPECT_EQ(model.plan().weight_format, one.plan().weight_format);
    EXPECT_LT(model.plan().weight_bytes * ranks.size(),
              most_growth * static_cast<double>(one.plan().weight_bytes));
    ExpectSameScoring(split, whole, tolerance);
    if (limits.dtype == DType::kF32) ExpectSameGenerations(split, whole, {Ask({1, 200}, 4)});
  });
}

TEST(SplitWeights, EachRankReadsOnlyItsShare) {
  const auto bytes_read = [] {
    std::string name;
    double bytes = -1;
    std::ifstream("/proc/self/io") >> name >> bytes;
    return bytes;
  };
  if (bytes_read() < 0) GTEST_SKIP() << "the kernel does not count what a process reads";
  // Rows of a real model's length, since a short gap between a rank's columns is read through.
  Json sizes = SizesForFourRanks("qwen3", 32, 256, 4096);
  sizes["num_key_value_heads"] = 4;
  const WideModel tiny("qwen3", sizes);
  const auto stored = static_cast<double>(std::filesystem::file_size(tiny / "model.safetensors"));
  OnGroup([&](const comm::Group& group) {
    const comm::Communicator ranks = Connect(group);
    const double before = bytes_read();
    ASSERT_OK(group.Agree(absl::OkStatus()));
    const decode::Model model = ValueOf(decode::Model::Load(ranks, tiny.path(), Limits(1)));
    const int processes = comm::Group::Launched() ? group.size() : 1;
    EXPECT_NEAR((bytes_read() - before) * processes / stored, 1, 0.15);
  });
}

TEST(SplitWeights, ThoseEncodedWhileLoadingMatchOneRank) {
  using decode::WeightFormat;
  // Every cut falls between groups, so the ranks hold the very codes that one would.
  const WideModel tiny("qwen3_5_moe", SizesForFourRanks("qwen3_5_moe", 256, 64, 512));
  ExpectWeightsSplit(tiny, InFormat(WeightFormat::kPacked, DType::kBf16), 0.25F, 1.5);
  ExpectWeightsSplit(tiny, InFormat(WeightFormat::kInt8, DType::kF32), 2e-4F, 1.5);
  ExpectWeightsSplit(tiny, InFormat(WeightFormat::kInt4, DType::kF32), 2e-4F, 1.5);
}

TEST(SplitWeights, QuantisedCheckpointsMatchOneRank) {
  using decode::CodeLayout;
  const CodeStyle shuffled = {CodeLayout::kGptqV2, [](const std::string& module) {
                                return ModuleStyle{4, 64, OrderOfInput(module)};
                              }};
  struct Case {
    const char* name;
    CodeStyle style;
    int inner;
    double most_growth;  // More where some matrices are held as f32 values.
  };
  // The shares begin inside groups, and those of 96 columns among four are not multiples of 32.
  const Case cases[] = {{"llama_biases", Uniformly(CodeLayout::kAwq, {4, 128}), 384, 1.3},
                        {"qwen3_moe", Uniformly(CodeLayout::kAutoGptqV1, {8, 1 << 20}), 128, 1.3},
                        {"llama_biases", shuffled, 384, 2.5},
                        {"gpt2", shuffled, 384, 4},
                        {"qwen3_moe", shuffled, 384, 2},
                        {"qwen3_5_moe", shuffled, 96, 4}};
  for (const Case& one : cases) {
    SCOPED_TRACE(absl::StrCat(one.name, ", case ", &one - cases));
    const WideModel tiny(one.name, SizesForFourRanks(one.name, 64, 16, one.inner), one.style);
    tiny.Change("config.json", {{"quantization_config", SettingsFor(one.style.layout)}});
    ExpectWeightsSplit(tiny, InFormat({}, DType::kF32), 2e-4F, one.most_growth);
  }
}

// On a stand-in, with collectives as graph nodes and then as eager sections.
TEST(SplitDevices, AHybridMixtureOfExpertsDecodesInF16) {
  const WideModel tiny("qwen3_5_moe", SizesForFourRanks("qwen3_5_moe", 48, 16, 32));
  decode::ModelOptions limits = Limits(1, DType::kF16);
  limits.max_context = 16;
  const decode::Request request = Ask({3, 250, 100}, 5);
  const auto on_cpu = decode::Model::Load(ValueOf(Device::Open("cpu")), tiny.path(), Limits(1));
  decode::Engine whole = ValueOf(decode::Engine::Create(ValueOf(on_cpu)));
  const decode::Completion expected = Complete(whole, request);
  std::optional<decode::Completion> first;
  for (const auto& way : {std::pair("works", comm::CollectiveMode::kGraphNodes),
                          std::pair("refused", comm::CollectiveMode::kEagerSections)}) {
    const StandinCapture setting(way.first);
    RunSplit(tiny, limits, [&](decode::Engine& split, auto&, const comm::Communicator& ranks) {
      if (OnStandin() && !comm::Group::Launched()) {
        EXPECT_EQ(ranks.mode(), way.second) << ranks.description();
      }
      const decode::Completion got = Complete(split, request);
      EXPECT_EQ(got.token_ids, expected.token_ids);
      EXPECT_THAT(got.logprobs, testing::Pointwise(testing::FloatNear(0.03F), expected.logprobs));
      EXPECT_EQ(split.stats().graphs.replays, 3);
      if (!first.has_value()) first = got;
      ExpectIdentical(got, *first);
    });
  }
}

}  // namespace
}  // namespace reprise::test
