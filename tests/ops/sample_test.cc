#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <set>

#include "ops/harness.h"
#include "ops/sample_reference.h"
#include "reprise/backend/kernel_math.h"

namespace reprise::test {
namespace {

using ops::SamplingSettings;

int ReferenceDraw(const Numbers& logits, const SamplingSettings& settings, double cut,
                  int position) {
  const uint64_t key = backend::DrawKey(settings.seed, position);
  int best = -1;
  double best_score = -kInfinity;
  for (int token = 0; token < static_cast<int>(logits.size()); ++token) {
    if (logits[token] < cut) continue;
    const double score = settings.temperature == 0 ? logits[token]
                                                   : logits[token] / settings.temperature +
                                                         backend::GumbelNoise(key, token);
    if (score > best_score) {
      best = token;
      best_score = score;
    }
  }
  return best;
}

// The arguments of a Sample call. `logits` has one row for each setting, or one that all share.
struct Sampler {
  Sampler(const OpTest& test, int64_t logit_rows, const Numbers& values,
          const std::vector<SamplingSettings>& row_settings, const Numbers& start,
          int64_t slots = 1, Layout layout = kDense)
      : stream(test.stream()),
        rows(static_cast<int64_t>(start.size())),
        logits(test.MatrixOf(DType::kF32, logit_rows, values, layout)),
        settings(ValueOf(Buffer::Allocate(stream, rows * sizeof(SamplingSettings)))),
        positions(test.Integers(start)),
        tokens(test.Integers(Numbers(rows, -7))),
        history(test.Integers(Numbers(2 * rows * slots, -7))) {
    Set(row_settings);
  }

  // One setting serves every row.
  void Set(std::vector<SamplingSettings> row_settings) const {
    row_settings.resize(rows, row_settings.back());
    CheckOk(Upload(stream, settings, row_settings.data()));
  }

  ops::SampleArgs Arguments() const {
    const TensorView& view = logits;
    return {TensorView(view.memory(), DType::kF32, {rows, view.dim(1)},
                       {view.dim(0) == 1 ? 0 : view.stride(0), 1}),
            settings, positions.Vector(), tokens.Vector(), history.view().memory()};
  }

  absl::Status Run() const { return ops::Sample(stream, Arguments()); }

  // The history's tokens, or its log-probabilities.
  Numbers History(DType dtype) const {
    const Numbers words = history.Read();
    Numbers field;
    for (size_t i = dtype == DType::kI32 ? 0 : 1; i < words.size(); i += 2) {
      field.push_back(Decode(dtype, static_cast<int32_t>(words[i])));
    }
    return field;
  }

  StreamView stream;
  int64_t rows;
  Matrix logits;
  Buffer settings;
  Matrix positions, tokens, history;
};

Numbers CountTo(int count) {
  Numbers values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

class SampleTest : public OpTest {
 protected:
  // Checks the draws at `positions` and their log-probabilities, and returns the tokens.
  Numbers Check(const Numbers& logits, const SamplingSettings& settings, const Numbers& positions) {
    SCOPED_TRACE(absl::StrCat(logits.size(), " logits, temperature ", settings.temperature, ", k ",
                              settings.top_k, ", p ", settings.top_p));
    const Sampler sampler(*this, 1, logits, {settings}, positions);
    EXPECT_OK(sampler.Run());
    const double cut = settings.temperature == 0 ? -kInfinity : ReferenceCut(logits, settings);
    Numbers tokens;
    Numbers logprobs;
    Numbers advanced;
    for (const double position : positions) {
      const int token = ReferenceDraw(logits, settings, cut, static_cast<int>(position));
      tokens.push_back(token);
      logprobs.push_back(ReferenceLogProbability(logits, token));
      advanced.push_back(position + 1);
    }
    EXPECT_TRUE(Matches(sampler.positions.Read(), advanced));
    EXPECT_TRUE(Matches(sampler.History(DType::kI32), tokens));
    EXPECT_TRUE(Matches(sampler.History(DType::kF32), logprobs, kLogTolerance));
    Numbers drawn = sampler.tokens.Read();
    EXPECT_TRUE(Matches(drawn, tokens));
    return drawn;
  }

  // Checks that the cut falls exactly after the `kept` highest of distinct logits, by drawing where
  // the last token kept wins, and where the first one dropped would.
  void CheckCut(const Numbers& logits, const SamplingSettings& settings, int kept) {
    std::vector<int> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int a, int b) { return logits[a] > logits[b]; });
    Numbers positions;
    for (const int token : {order[kept - 1], order[kept]}) {
      int position = 0;
      while (backend::GumbelNoise(backend::DrawKey(settings.seed, position), token) < 9 ||
             ReferenceDraw(logits, settings, logits[token], position) != token) {
        ++position;
      }
      positions.push_back(position);
    }
    const Numbers tokens = Check(logits, settings, positions);
    EXPECT_EQ(tokens[0], order[kept - 1]);
    EXPECT_NE(tokens[1], order[kept]);
  }
};

TEST_F(SampleTest, MatchesTheReference) {
  const SamplingSettings settings[] = {
      {1, 0, 0, 1},     {2, 5, 0, 0.5F},    {3, 0, 1, 1},
      {4, 40, 0.7F, 1}, {5, 0, 1.5F, 0.9F}, {6, 50, 2, 0.8F},
      {7, 1, 5, 1},     {8, 0, 1, 1e-6F},   {UINT64_MAX, 0, 1e-6F, 1}};
  for (const int64_t vocabulary : {1, 2, 67, 1024, 5003}) {
    const Numbers logits = Random(DType::kF32, vocabulary, 3, vocabulary == 67 ? -100 : 0);
    for (const SamplingSettings& setting : settings) Check(logits, setting, {0, 1, 1 << 30});
  }
}

TEST_F(SampleTest, GreedyTakesTheLowestIdAmongEquals) {
  Numbers logits(50257, -1);
  logits[50256] = logits[30000] = logits[4099] = 2;
  EXPECT_EQ(Check(logits, {}, {0})[0], 4099);
  EXPECT_EQ(Check({-0.0, 0.0, -1}, {}, {0})[0], 0);
}

TEST_F(SampleTest, KeepsExactlyTheRightTokensAndTheirTies) {
  // Probabilities of 0.1, 0.4, 0.05, 0.2, 0.2 and 0.05.
  Numbers logits = {2, 8, 1, 4, 4, 1};
  for (double& logit : logits) logit = RoundTo(DType::kF32, std::log(logit / 4));
  const std::pair<SamplingSettings, std::set<double>> cases[] = {
      {{1, 1, 1, 1}, {1}},
      {{1, 2, 1, 1}, {1, 3, 4}},
      {{1, 4, 1, 1}, {0, 1, 3, 4}},
      {{1, 0, 1, 0.39F}, {1}},
      {{1, 0, 1, 0.41F}, {1, 3, 4}},
      {{1, 0, 1, 0.81F}, {0, 1, 3, 4}},
      {{1, 2, 1, 0.49F}, {1}},  // Of the 0.8 that top-k leaves, with its tie.
      {{1, 2, 1, 0.51F}, {1, 3, 4}},
      {{1, 0, 0.5F, 0.6F}, {1}},  // The temperature raises 0.4 to 0.63.
      {{1, 0, 1, 1, 0.24F}, {0, 1, 3, 4}},
      {{1, 0, 1, 1, 0.26F}, {1, 3, 4}},
      {{1, 0, 1, 1, 1}, {1}},
      {{1, 0, 0.5F, 1, 0.26F}, {1}},  // The temperature comes first.
      // Had min-p come before top-p, 0.4 would be half of what is left, and be kept alone.
      {{1, 0, 1, 0.45F, 0.26F}, {1, 3, 4}},
      {{1, 4, 1, 0.47F, 0.26F}, {1, 3, 4}},
  };
  for (const auto& [settings, kept] : cases) {
    const Numbers tokens = Check(logits, settings, CountTo(40));
    EXPECT_EQ(std::set<double>(tokens.begin(), tokens.end()), kept);
  }
}

TEST_F(SampleTest, DrawsFollowTheSoftmax) {
  constexpr int kDraws = 600;
  const Numbers logits = {0, 2, -kInfinity, 1, -2};
  const Sampler sampler(*this, 1, logits, {{9, 0, 2, 1}}, CountTo(kDraws));
  ASSERT_OK(sampler.Run());
  const Numbers tokens = sampler.tokens.Read();
  for (size_t token = 0; token < logits.size(); ++token) {
    const double share = std::exp(ReferenceLogProbability({0, 1, -kInfinity, 0.5, -1}, token));
    EXPECT_NEAR(std::count(tokens.begin(), tokens.end(), token), kDraws * share,
                4 * std::sqrt(kDraws * share * (1 - share)))
        << token;
  }
}

TEST_F(SampleTest, LargeTopKIsHonoured) {
  const Numbers logits = Random(DType::kF32, 5003, 0.1);
  for (const int k : {7, 8, 256, 257, 1024, 1025, 5002}) CheckCut(logits, {3, k, 1, 1}, k);
  for (const int64_t k :
       {int64_t{5003}, int64_t{5004}, int64_t{1} << 31, (int64_t{1} << 32) + 1, INT64_MAX}) {
    EXPECT_EQ(Check(logits, {3, k, 1, 1}, {0, 1}), Check(logits, {3, 0, 1, 1}, {0, 1}));
  }
}

TEST_F(SampleTest, TopPCutsAtTheRightToken) {
  const Numbers logits = Random(DType::kF32, 3001, 0.1);
  const SamplingSettings settings{4, 0, 1, 0.6F};
  const double cut = ReferenceCut(logits, settings);
  CheckCut(logits, settings,
           static_cast<int>(std::count_if(logits.begin(), logits.end(),
                                          [&](double logit) { return logit >= cut; })));
}

TEST_F(SampleTest, LargeVocabularyWithMaskedTokens) {
  Numbers logits = Random(DType::kF32, 150000, 2);
  for (size_t i = 0; i < logits.size(); i += 3) logits[i] = -kInfinity;
  Check(logits, {1, 0, 1, 0.9999999F}, {0, 1});
  Check(logits, {2, 120000, 100, 1}, {0});  // More than are unmasked.
  Check(logits, {3, 50, 0.8F, 0.95F}, {0});
}

TEST_F(SampleTest, VocabularyOfMoreChunksThanABlockHasThreads) {
  Numbers logits = Random(DType::kF32, 270001, 0.5);
  logits[270000] = 3;
  for (const SamplingSettings& settings : {SamplingSettings{}, {1, 20, 1, 0.9F}, {2, 0, 1, 0.3F}}) {
    Check(logits, settings, {0});
  }
}

TEST_F(SampleTest, OneGraphPenalisesWhatItHasDrawn) {
  SKIP_WITHOUT_GRAPHS();
  // Greedy rows with a repetition, a presence and a frequency penalty, and with none.
  const Sampler sampler(
      *this, 1, {4, 3, 2.5, -1},
      {{0, 0, 0, 1, 0, 2}, {0, 0, 0, 1, 0, 1, 2}, {0, 0, 0, 1, 0, 1, 0, 0.8F}, {}}, {0, 0, 0, 0},
      5);
  constexpr int64_t kWidth = ops::TokenCountsWidth(4);
  const Matrix table = MatrixOf(DType::kI32, 4, Numbers(4 * kWidth, 0));
  const Matrix slots = Integers({3, 2, 1, 0});
  const Matrix prompts = MatrixOf(DType::kI32, 4, Numbers(4, 1));
  ops::SampleArgs args = sampler.Arguments();
  args.counts = {table, slots.Vector()};
  ASSERT_OK(ops::CountTokens(stream(), args.counts, prompts, ops::TokenSource::kPrompt));
  const Graph graph =
      ValueOf(Graph::Capture(stream(), [&] { return ops::Sample(stream(), args); }));
  for (int step = 0; step < 5; ++step) ASSERT_OK(graph.Launch(stream()));
  // Only the repetition penalty minds the prompt.
  EXPECT_TRUE(Matches(sampler.History(DType::kI32),
                      {0, 2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0}));
  const Numbers counts[] = {{10, 1, 0}, {6, 3, 2}, {6, 3, 2}, {8, 1, 2}};
  Numbers expected;
  for (Numbers slot : counts) {
    slot.resize(kWidth);
    slot.back() = slot[2] == 0 ? 0b011 : 0b111;
    expected.insert(expected.end(), slot.begin(), slot.end());
  }
  EXPECT_TRUE(Matches(table.Read(), expected));
}

TEST_F(SampleTest, RowsAreIndependent) {
  constexpr int64_t kSize = 1031;
  const Numbers good = Random(DType::kF32, kSize);
  Numbers logits;
  for (int row = 0; row < 8; ++row) logits.insert(logits.end(), good.begin(), good.end());
  std::fill_n(&logits[2 * kSize], kSize, kNan);
  logits[4 * kSize - 1] = kNan;
  logits[4 * kSize + 500] = kInfinity;
  std::fill_n(&logits[5 * kSize], kSize, -kInfinity);
  const SamplingSettings warm{5, 100, 1, 0.9F};
  const Sampler sampler(*this, 8, logits, {{}, warm, warm, {}, warm}, {4, 4, 4, 4, 4, 4, -3, 4}, 1,
                        kMisaligned);
  RunAndReplay({&sampler.positions, &sampler.tokens, &sampler.history},
               [&] { return sampler.Run(); });
  const double greedy = Check(good, {}, {4})[0];
  const double drawn = Check(good, warm, {4})[0];
  constexpr double kFailed = ops::kFailedToken;
  const Numbers tokens = {greedy, drawn, kFailed, kFailed, kFailed, kFailed, -7, drawn};
  EXPECT_TRUE(Matches(sampler.tokens.Read(), tokens));
  EXPECT_TRUE(Matches(sampler.History(DType::kI32), tokens));
  EXPECT_TRUE(Matches(sampler.positions.Read(), {5, 5, -1, -1, -1, -1, -3, 5}));
  const Numbers logprobs = sampler.History(DType::kF32);
  EXPECT_TRUE(Matches(Numbers(&logprobs[2], &logprobs[6]), Numbers(4, kNan)));
}

TEST_F(SampleTest, HistoryIsARingThatMayBePinned) {
  Sampler sampler(*this, 2, {0, 1, 1, 0}, {{}}, {4, 0}, 3);
  ASSERT_OK(sampler.Run());
  ASSERT_OK(sampler.Run());
  EXPECT_TRUE(Matches(sampler.History(DType::kI32), {-7, 1, 1, 0, 0, -7}));

  if (!TestDevice().Supports(Feature::kMappedPinnedMemory)) return;
  const Buffer pinned =
      ValueOf(Buffer::AllocatePinned(TestDevice(), 6 * sizeof(ops::SampledToken)));
  std::memset(pinned.data(), 0x7f, pinned.size());
  ops::SampleArgs args = sampler.Arguments();
  args.history = pinned;
  ASSERT_OK(ops::Sample(stream(), args));
  ASSERT_OK(stream().Synchronize());
  const auto* slots = static_cast<const ops::SampledToken*>(pinned.data());
  EXPECT_EQ(slots[0].token, 1);
  EXPECT_EQ(slots[5].token, 0);
  EXPECT_NEAR(slots[5].logprob, ReferenceLogProbability({1, 0}, 0), 1e-5);
}

TEST_F(SampleTest, SeedIsNotFrozenInAGraph) {
  SKIP_WITHOUT_GRAPHS();
  constexpr int kSteps = 100;
  const Sampler sampler(*this, 1, Numbers(256, 0), {{}}, {0}, kSteps);
  const Graph graph = ValueOf(Graph::Capture(stream(), [&] { return sampler.Run(); }));
  const auto sequence = [&](uint64_t seed, bool replay) {
    sampler.Set({{seed, 0, 1, 1}});
    sampler.positions.Write({0});
    for (int i = 0; i < kSteps; ++i) EXPECT_OK(replay ? graph.Launch(stream()) : sampler.Run());
    return sampler.History(DType::kI32);
  };
  const Numbers first = sequence(1, true);
  EXPECT_GT(std::set<double>(first.begin(), first.end()).size(), 60U);
  const Numbers second = sequence(2, true);
  EXPECT_LT(std::inner_product(first.begin(), first.end(), second.begin(), 0, std::plus<>(),
                               std::equal_to<>()),
            10);
  EXPECT_EQ(sequence(1, true), first);
  EXPECT_EQ(sequence(1, false), first);
}

TEST_F(SampleTest, AcceptsZeroRowsAndRefusesBadArguments) {
  const Sampler sampler(*this, 2, Numbers(8, 0), {{}}, {0, 0});
  const auto with = [&](auto change) {
    ops::SampleArgs args = sampler.Arguments();
    change(args);
    return ops::Sample(stream(), args);
  };
  EXPECT_OK(with([](ops::SampleArgs& args) {
    for (TensorView* view : {&args.logits, &args.positions, &args.tokens}) {
      *view = view->Slice(0, 0, 0);
    }
  }));
  EXPECT_INVALID(with([](auto& args) { args.logits = args.logits.Slice(1, 0, 0); }), "vocabulary");
  EXPECT_INVALID(with([](auto& args) { args.settings = args.settings.Slice(0, 24); }), "settings");
  EXPECT_INVALID(with([](auto& args) { args.history = args.history.Slice(0, 8); }), "history");
  EXPECT_INVALID(with([](auto& args) { args.tokens = args.positions; }), "overlaps");
  EXPECT_INVALID(with([](auto& args) { args.positions = {}; }), "positions is");
  const Matrix table(stream(), DType::kI32, 2, ops::TokenCountsWidth(4));
  EXPECT_INVALID(with([&](auto& args) { args.counts.table = table.view().Slice(1, 0, 4); }),
                 "TokenCountsWidth");
  EXPECT_INVALID(with([&](auto& args) { args.counts.table = table.view().Slice(0, 0, 1); }),
                 "needs 2 slots");
  EXPECT_INVALID(with([&](auto& args) { args.counts.slots = args.tokens; }), "counts.table is");
  EXPECT_INVALID(with([&](auto& args) {
                   args.counts = {table, table.Vector()};
                 }),
                 "counts.slots is");
  EXPECT_INVALID(with([&](auto& args) { args.counts = {table, args.tokens}; }), "overlaps");
  EXPECT_INVALID(with([&](auto& args) { args.logits = table; }), "f32, f16 or bf16");
  EXPECT_TRUE(Matches(sampler.tokens.Read(), {-7, -7}));
}

TEST_F(SampleTest, PenaltyOperatorsRefuseBadArguments) {
  const Sampler sampler(*this, 2, Numbers(8, 0), {{}}, {0, 0});
  const Matrix table(stream(), DType::kI32, 2, ops::TokenCountsWidth(4));
  const Matrix tokens(stream(), DType::kI32, 3, 4);
  const auto count = [&](const TensorView& into, const TensorView& ids) {
    return ops::CountTokens(stream(), {into, {}}, ids, ops::TokenSource::kPrompt);
  };
  EXPECT_INVALID(count(table, tokens), "needs 3 slots");
  EXPECT_INVALID(count(table, tokens.Vector()), "tokens is");
  EXPECT_INVALID(count(table, table), "overlaps");
  EXPECT_INVALID(count(sampler.logits, table), "counts.table is");
  EXPECT_INVALID(count(tokens.view().Slice(1, 0, 0), table), "vocabulary");
  const TensorView unmarked = table.view().Slice(1, 0, 4);
  EXPECT_INVALID(count(unmarked, tokens.view().Slice(0, 0, 2)), "TokenCountsWidth");
  EXPECT_INVALID(ops::ApplyPenalties(stream(), sampler.logits, sampler.settings, {unmarked, {}}),
                 "TokenCountsWidth");
  EXPECT_INVALID(ops::ApplyPenalties(stream(), sampler.logits, sampler.settings, {}),
                 "counts.table is");
  EXPECT_INVALID(ops::ApplyPenalties(stream(), sampler.logits, {}, {table, {}}), "settings has");
  EXPECT_INVALID(ops::ApplyPenalties(stream(), tokens, sampler.settings, {table, {}}), "logits is");
}

using LogProbabilityTest = OpTest;

TEST_F(LogProbabilityTest, MatchesTheReference) {
  int turn = 0;
  for (const int64_t vocabulary : {1, 67, 1024, 49152}) {
    Numbers logits;
    Numbers tokens;
    Numbers expected;
    for (const int64_t token : {int64_t{0}, vocabulary / 2, vocabulary - 1}) {
      const Numbers row = Random(DType::kF32, vocabulary, 5, token == 0 ? 0 : 200);
      logits.insert(logits.end(), row.begin(), row.end());
      tokens.push_back(static_cast<double>(token));
      expected.push_back(ReferenceLogProbability(row, token));
    }
    const Matrix device_logits = MatrixOf(DType::kF32, 3, logits, kLayouts[++turn % 3]);
    const Matrix ids = Integers(tokens);
    const Matrix out(stream(), DType::kF32, 1, 3);
    RunAndReplay({&out}, [&] {
      return ops::LogProbability(stream(), out.Vector(), device_logits, ids.Vector());
    });
    EXPECT_TRUE(Matches(out.Read(), expected, kLogTolerance)) << vocabulary;
  }
}

TEST_F(LogProbabilityTest, MarksBadTokensAndBadRows) {
  const Matrix logits = MatrixOf(
      DType::kF32, 7,
      {0, 0, 0, 0, 0, kNan, 0, kInfinity, -kInfinity, -kInfinity, -kInfinity, 3, -kInfinity, 3});
  const Matrix ids = Integers({-1, 2, 0, 0, 0, 0, 1});
  const Matrix out = MatrixOf(DType::kF32, 1, Numbers(7, 7));
  EXPECT_OK(ops::LogProbability(stream(), out.Vector().Slice(0, 0, 0), logits.view().Slice(0, 0, 0),
                                ids.Vector().Slice(0, 0, 0)));
  EXPECT_INVALID(ops::LogProbability(stream(), ids.Vector(), logits, ids.Vector()), "out is");
  EXPECT_INVALID(ops::LogProbability(stream(), out.Vector(), logits, out.Vector()), "tokens is");
  ASSERT_OK(ops::LogProbability(stream(), out.Vector(), logits, ids.Vector()));
  EXPECT_TRUE(Matches(out.Read(), {kNan, kNan, kNan, kNan, kNan, -kInfinity, 0}, kLogTolerance));
}

}  // namespace
}  // namespace reprise::test
