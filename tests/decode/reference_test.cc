// Greedy tokens, log-probabilities and perplexity against transformers in f32.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "decode/tiny_model.h"

namespace reprise::test {
namespace {

struct Tolerance {
  DType dtype;
  float logprob;      // Absolute, for any one token.
  double perplexity;  // Relative.
};

constexpr Tolerance kTinyTolerances[] = {
    {DType::kF32, 1e-4F, 1e-5}, {DType::kF16, 0.03F, 1e-3}, {DType::kBf16, 0.25F, 1e-2}};
constexpr Tolerance kRealTolerances[] = {
    {DType::kF32, 1e-3F, 1e-4}, {DType::kF16, 0.06F, 3e-3}, {DType::kBf16, 0.5F, 3e-2}};

float WorstDifference(const std::vector<float>& actual, const Json& expected, size_t count) {
  float worst = 0;
  for (size_t i = 0; i < count; ++i) {
    const float difference = std::abs(actual.at(i) - expected.at(i).get<float>());
    if (std::isnan(difference)) return INFINITY;
    worst = std::max(worst, difference);
  }
  return worst;
}

void ExpectSameDecoding(const decode::Completion& completion, const Json& expected,
                        const Tolerance& tolerance) {
  const Ids ids = expected.at("token_ids");
  ASSERT_OK(completion.error);
  ASSERT_EQ(completion.token_ids.size(), ids.size());
  const size_t shared =
      std::mismatch(ids.begin(), ids.end(), completion.token_ids.begin()).first - ids.begin();
  if (tolerance.dtype == DType::kF32) {
    EXPECT_EQ(completion.token_ids, ids);
  } else if (shared < ids.size()) {
    // In 16 bits, decoding may take another turn only where two tokens nearly tie.
    EXPECT_LT(expected.at("margins").at(shared).get<float>(), tolerance.logprob) << shared;
  }
  const float worst = WorstDifference(completion.logprobs, expected.at("logprobs"), shared);
  EXPECT_LE(worst, tolerance.logprob);
  std::cout << DTypeName(tolerance.dtype) << " decoding: " << shared << " of " << ids.size()
            << " tokens shared, log-probabilities within " << worst << "\n";
}

void ExpectSameScores(const decode::Scores& scores, const Json& expected,
                      const Tolerance& tolerance) {
  const Json& logprobs = expected.at("prompt_logprobs");
  ASSERT_EQ(scores.logprobs.size(), logprobs.size());
  const float worst = WorstDifference(scores.logprobs, logprobs, logprobs.size());
  const double relative = std::abs(scores.perplexity / expected.at("perplexity").get<double>() - 1);
  EXPECT_LE(worst, tolerance.logprob);
  EXPECT_LE(relative, tolerance.perplexity);
  std::cout << DTypeName(tolerance.dtype) << " scoring: log-probabilities within " << worst
            << ", perplexity within " << relative << "\n";
}

decode::Request RequestOf(const Json& expected) {
  return Ask(expected.at("prompt_ids"), static_cast<int64_t>(expected.at("token_ids").size()));
}

// The extra ones are longer, or differ only in settings, and the slow stand-ins skip them.
std::vector<std::string> TinyCaseNames(bool extra) {
  std::vector<std::string> names;
  for (const auto& item : TinyCases().items()) {
    if (item.value().contains("extra") == extra) names.push_back(item.key());
  }
  return names;
}

class TinyModels : public testing::TestWithParam<std::string> {};

TEST_P(TinyModels, MatchTransformers) {
  const TinyModel tiny(GetParam());
  const Json& expected = tiny.expected();
  for (const Tolerance& tolerance : kTinyTolerances) {
    SCOPED_TRACE(DTypeName(tolerance.dtype));
    // Variants differ in settings, which f32 tells apart best. The overflow has its own test.
    if (tolerance.dtype != DType::kF32 && !expected.at("config_changes").empty()) continue;
    if (tolerance.dtype == DType::kF16 && GetParam() == "llama_overflow") continue;
    decode::ModelOptions options = Limits(1, tolerance.dtype);
    const Ids prompt = expected.at("prompt_ids");
    options.max_context = static_cast<int64_t>(prompt.size() + expected.at("token_ids").size());
    decode::Engine engine = tiny.Open(options);
    ExpectSameDecoding(Complete(engine, RequestOf(expected)), expected, tolerance);
    options.max_context = expected.at("window");
    ExpectSameScores(ValueOf(tiny.Open(options).Score(prompt)), expected, tolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(Core, TinyModels, testing::ValuesIn(TinyCaseNames(false)),
                         [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(Extra, TinyModels, testing::ValuesIn(TinyCaseNames(true)),
                         [](const auto& test) { return test.param; });

void ExpectRealModelMatches(const std::string& name) {
  const Json expected =
      ValueOf(decode::ReadJsonFile(REPRISE_FIXTURES "/real_models.json")).at(name);
  const absl::StatusOr<std::string> folder = decode::ResolveModel(expected.at("model"));
  if (const Code code = CodeOf(folder.status());
      code == Code::kNotFound || code == Code::kUnavailable || code == Code::kUnsupported) {
    std::cerr << "SKIPPED: " << folder.status().message() << "\n";
    std::exit(testing::UnitTest::GetInstance()->Failed() ? 1 : 77);
  }
  ASSERT_OK(folder);
  const decode::Tokenizer tokenizer = ValueOf(decode::Tokenizer::Load(*folder));
  const decode::Request request = RequestOf(expected);
  EXPECT_EQ(ValueOf(tokenizer.Encode(expected.at("prompt").get<std::string>())),
            request.prompt_ids);

  for (const Tolerance& tolerance : kRealTolerances) {
    SCOPED_TRACE(DTypeName(tolerance.dtype));
    decode::ModelOptions options = Limits(1, tolerance.dtype);
    options.max_context = expected.at("window");
    const decode::Model model = ValueOf(decode::Model::Load(TestDevice(), *folder, options));
    auto replaying = ValueOf(decode::Engine::Create(model, {ReplayIfPossible(), tokenizer}));
    const decode::Completion completion = Complete(replaying, request);
    ExpectSameDecoding(completion, expected, tolerance);
    ExpectSameScores(ValueOf(replaying.Score(request.prompt_ids)), expected, tolerance);
    if (tolerance.dtype == DType::kF32) {
      EXPECT_EQ(completion.text, expected.at("text").get<std::string>());
    }
    EXPECT_EQ(replaying.stats().graphs.replays > 0, TestDevice().Supports(Feature::kGraphs));
    auto eager = ValueOf(decode::Engine::Create(model, {GraphMode::kOff, tokenizer}));
    EXPECT_EQ(Complete(eager, request).logprobs, completion.logprobs);
  }

  const auto perplexity_in = [&](decode::WeightFormat format) {
    decode::ModelOptions options = Limits(1, DType::kBf16);
    options.max_context = expected.at("window");
    options.weights = format;
    const decode::Model model = ValueOf(decode::Model::Load(TestDevice(), *folder, options));
    EXPECT_EQ(model.plan().weight_format, format);
    return ValueOf(ValueOf(decode::Engine::Create(model)).Score(request.prompt_ids)).perplexity;
  };
  // Packing changes no weight, but other kernels may order the sums differently.
  const double plain = perplexity_in(decode::WeightFormat::kPlain);
  EXPECT_NEAR(perplexity_in(decode::WeightFormat::kPacked) / plain, 1, 1e-2);
}

TEST(RealModels, smollm2) { ExpectRealModelMatches("SmolLM2-135M-Instruct"); }
TEST(RealModels, gpt2) { ExpectRealModelMatches("gpt2"); }

}  // namespace
}  // namespace reprise::test
