#include <cmath>
#include <functional>
#include <set>

#include "ops/expert_reference.h"
#include "ops/harness.h"
#include "reprise/ops/experts.h"

namespace reprise::test {
namespace {

// Eight experts, of which a token chooses two. A token's first eight values are its logits.
class ExpertTest : public OpTest {
 protected:
  static constexpr DType kType = DType::kF32;
  static constexpr int64_t kExperts = 8;
  static constexpr int64_t kWidth = 16;
  static constexpr int64_t kInner = 8;

  ExpertTest() {
    Numbers router(kExperts * kWidth, 0);
    for (int64_t e = 0; e < kExperts; ++e) router[e * kWidth + e] = 1;
    router_ = WeightOf(kType, {kExperts, kWidth}, router);
    args_.router = &router_;
    args_.experts_per_token = 2;
    args_.gate_up = &gate_up_;
    args_.down = &down_;
  }

  // Tokens that all choose `first` and the expert after it.
  Numbers TokensFor(int64_t tokens, int64_t first) {
    Numbers x = Random(kType, tokens * kWidth, 0.2);
    for (int64_t token = 0; token < tokens; ++token) {
      x[token * kWidth + first] += 3;
      x[token * kWidth + first + 1] += 3;
    }
    return x;
  }

  Numbers Expected(const Numbers& x) const {
    Numbers y;
    for (int64_t token = 0; token < static_cast<int64_t>(x.size()) / kWidth; ++token) {
      const Numbers row = RowOfNumbers(x, token, kWidth);
      const ReferenceChoices choices = ReferenceRouting(RowOfNumbers(row, 0, kExperts), 2, {}, {});
      Numbers sum(kWidth, 0);
      for (int j = 0; j < 2; ++j) {
        AddReferenceExpert(row, gate_up_values_, down_values_, static_cast<int64_t>(choices.ids[j]),
                           kInner, ops::Activation::kSilu, choices.weights[j], sum);
      }
      AppendNumbers(y, sum);
    }
    return y;
  }

  Matrix Zeros(DType dtype, int64_t rows, int64_t columns) const {
    return MatrixOf(dtype, rows, Numbers(rows * columns, 0));
  }

  static constexpr Tolerance kClose = {1e-5, 1e-5};
  const Numbers gate_up_values_ = Random(kType, kExperts * 2 * kInner * kWidth, 0.25);
  const Numbers down_values_ = Random(kType, kExperts* kWidth* kInner, 0.25);
  const ops::Weight gate_up_ = WeightOf(kType, {kExperts, 2 * kInner, kWidth}, gate_up_values_);
  const ops::Weight down_ = WeightOf(kType, {kExperts, kWidth, kInner}, down_values_);
  ops::Weight router_;
  ops::MixtureArgs args_;
};

TEST_F(ExpertTest, OneGraphServesExpertsThatHadNoTokens) {
  if (!stream().device().properties().Supports(Feature::kGraphs)) GTEST_SKIP() << "no graphs";
  for (const int64_t tokens : {1, 2, 5, 70}) {
    const Matrix x = MatrixOf(kType, tokens, TokensFor(tokens, 0));
    const Matrix y(stream(), kType, tokens, kWidth);
    const auto body = [&] { return ops::MixtureOfExperts(stream(), y, x, args_); };
    ASSERT_OK(body());
    Graph graph = ValueOf(Graph::Capture(stream(), body));
    for (const int64_t first : {0, 6, 3}) {
      const Numbers values = TokensFor(tokens, first);
      x.Write(values);
      ASSERT_OK(graph.Launch(stream()));
      EXPECT_TRUE(Matches(y.Read(), Expected(values), kClose)) << tokens << " to " << first;
    }
  }
}

// Each call reuses the last one's scratch, and its kernels may start before that one's have ended.
TEST_F(ExpertTest, ChainedCallsSeeTheirOwnRouting) {
  constexpr int64_t kCalls = 21;
  Numbers values;
  for (int64_t call = 0; call < kCalls; ++call) AppendNumbers(values, TokensFor(1, call * 3 % 7));
  const Matrix x = MatrixOf(kType, kCalls, values);
  const Matrix y(stream(), kType, kCalls, kWidth);
  RunAndReplay({&y}, [&]() -> absl::Status {
    for (int64_t call = 0; call < kCalls; ++call) {
      REPRISE_RETURN_IF_ERROR(ops::MixtureOfExperts(stream(), y.view().Slice(0, call, 1),
                                                    x.view().Slice(0, call, 1), args_));
    }
    return absl::OkStatus();
  });
  EXPECT_TRUE(Matches(y.Read(), Expected(values), kClose));
}

TEST_F(ExpertTest, NanSpoilsOnlyItsOwnToken) {
  for (const int64_t tokens : {2, 20}) {
    Numbers values = TokensFor(tokens, 4);
    Numbers expected = Expected(values);
    values[kWidth - 1] = kNan;
    std::fill_n(expected.begin(), kWidth, kNan);
    const Matrix x = MatrixOf(kType, tokens, values);
    ASSERT_OK(ops::MixtureOfExperts(stream(), x, x, args_));
    EXPECT_TRUE(Matches(x.Read(), expected, kClose));
  }
}

TEST_F(ExpertTest, RoutesNonFiniteLogitsWithinRange) {
  const ops::Weight bias = WeightOf(kType, {kExperts}, Random(kType, kExperts, 0.1));
  const ops::RoutingOptions sigmoid = {ops::RouterScore::kSigmoid};
  const ops::RoutingOptions grouped = {ops::RouterScore::kSigmoid, true, 1, &bias, 4, 2};
  Numbers values(2 * kExperts, kNan);
  std::fill_n(values.begin() + kExperts, kExperts - 1, 1);
  for (const ops::RoutingOptions& options : {ops::RoutingOptions{}, sigmoid, grouped}) {
    const Matrix ids(stream(), DType::kI32, 2, 3);
    const Matrix weights = Zeros(kType, 2, 3);
    ASSERT_OK(ops::RouteTokens(stream(), ids, weights, MatrixOf(kType, 2, values), options));
    EXPECT_TRUE(Matches(weights.Read(), Numbers(6, kNan)));
    for (int64_t row = 0; row < 2; ++row) {
      const Numbers chosen = RowOfNumbers(ids.Read(), row, 3);
      const std::set<double> distinct(chosen.begin(), chosen.end());
      EXPECT_EQ(distinct.size(), 3);
      EXPECT_TRUE(*distinct.begin() >= 0 && *distinct.rbegin() < kExperts);
    }
  }
  // Masked experts come last, and the two zeros are equal.
  const Matrix ids(stream(), DType::kI32, 1, 3);
  const Matrix weights(stream(), kType, 1, 3);
  const Matrix masked = MatrixOf(kType, 1, {-kInfinity, -0.0, -kInfinity, 0.0});
  ASSERT_OK(ops::RouteTokens(stream(), ids, weights, masked));
  EXPECT_TRUE(Matches(ids.Read(), {1, 3, 0}));
  EXPECT_TRUE(Matches(weights.Read(), {0.5, 0.5, 0}));
}

TEST_F(ExpertTest, DescendingStartsStayInsideTheOutput) {
  for (const int64_t rows : {3, 150}) {
    const Matrix starts = Integers({0, 140, 2, INT32_MAX, -5, 70, INT32_MIN, 1, 149});
    const Matrix x = Zeros(kType, rows, kInner);
    const Matrix y = Zeros(kType, rows, kWidth);
    ASSERT_OK(ops::GroupedLinear(stream(), y, x, down_, starts.Vector()));
    EXPECT_TRUE(Matches(y.Read(), Numbers(rows * kWidth, 0)));
  }
}

TEST_F(ExpertTest, AcceptsZeroRows) {
  const Matrix floats = MatrixOf(kType, 4, Numbers(4 * kWidth, 7));
  const Matrix integers = MatrixOf(DType::kI32, 1, {7, 7});
  const Matrix starts = Integers(Numbers(kExperts + 1, 7));
  const TensorView none = floats.view().Slice(0, 0, 0);
  const TensorView weights = none.Slice(1, 0, 2);
  const TensorView ids = integers.view().Slice(0, 0, 0);
  const TensorView choices = integers.Vector().Slice(0, 0, 0);
  EXPECT_OK(ops::RouteTokens(stream(), ids, weights, none));
  EXPECT_OK(ops::IndexTokens(stream(), {starts.Vector(), ids, choices}, ids));
  EXPECT_OK(ops::ExpandTokens(stream(), none, none, ids));
  EXPECT_OK(ops::GroupedLinear(stream(), none, none, gate_up_, starts.Vector()));
  EXPECT_OK(ops::ReduceExperts(stream(), none, none, ids, weights));
  EXPECT_OK(ops::MixtureOfExperts(stream(), none, none, args_));
  EXPECT_TRUE(Matches(floats.Read(), Numbers(4 * kWidth, 7)));
  EXPECT_TRUE(Matches(integers.Read(), {7, 7}));
  EXPECT_TRUE(Matches(starts.Read(), Numbers(kExperts + 1, 0)));
}

TEST_F(ExpertTest, RefusesBadRouting) {
  const Matrix logits = Zeros(kType, 2, kExperts);
  const Matrix ids = Zeros(DType::kI32, 2, 3);
  const Matrix weights = Zeros(kType, 2, 3);
  const auto route = [&](const ops::RoutingOptions& options) {
    return ops::RouteTokens(stream(), ids, weights, logits, options);
  };
  constexpr auto kSigmoid = ops::RouterScore::kSigmoid;
  EXPECT_INVALID(route({{}, false, 1, nullptr, 2, 1}), "need RouterScore::kSigmoid");
  EXPECT_INVALID(route({{}, false, INFINITY}), "scale must be finite");
  EXPECT_INVALID(route({kSigmoid, false, 1, &router_}), "correction_bias is");
  EXPECT_INVALID(route({kSigmoid, false, 1, nullptr, 0, 1}), "groups is 0");
  EXPECT_INVALID(route({kSigmoid, false, 1, nullptr, 3, 1}), "groups is 3");
  EXPECT_INVALID(route({kSigmoid, false, 1, nullptr, 8, 4}), "two or more");
  EXPECT_INVALID(route({kSigmoid, false, 1, nullptr, 2, 3}), "kept_groups is 3");
  EXPECT_INVALID(route({kSigmoid, false, 1, nullptr, 4, 1}), "cannot choose 3 experts out of 2");
  EXPECT_INVALID(ops::RouteTokens(stream(), weights, weights, logits), "ids is");
  EXPECT_INVALID(ops::RouteTokens(stream(), ids, logits, logits), "weights is");
  EXPECT_INVALID(ops::RouteTokens(stream(), ids, weights, ids), "logits is");
  EXPECT_INVALID(ops::RouteTokens(stream(), ids, weights, weights), "overlaps");
}

TEST_F(ExpertTest, RefusesBadParts) {
  const Matrix ids = Zeros(DType::kI32, 2, 2);
  const Matrix places = Zeros(DType::kI32, 2, 2);
  const Matrix starts_memory = Zeros(DType::kI32, 1, kExperts + 1);
  const TensorView starts = starts_memory.Vector();
  const TensorView choices = starts.Slice(0, 0, 4);
  EXPECT_INVALID(ops::IndexTokens(stream(), {starts.Slice(0, 0, 1), places, choices}, ids),
                 "starts is");
  EXPECT_INVALID(ops::IndexTokens(stream(), {starts, places, starts}, ids), "choice_of_row is");
  EXPECT_INVALID(ops::IndexTokens(stream(), {starts, places, choices}, ids), "overlaps");

  const Matrix x = Zeros(kType, 3, kWidth);
  const Matrix y = Zeros(kType, 4, kWidth);
  EXPECT_INVALID(ops::ExpandTokens(stream(), y, x, places), "row_of_choice is");
  EXPECT_INVALID(ops::ExpandTokens(stream(), y, y.view().Slice(0, 0, 2), places), "overlaps");
  EXPECT_INVALID(ops::GroupedLinear(stream(), y, x, gate_up_, starts), "y is");
  EXPECT_INVALID(ops::GroupedLinear(stream(), y, y, router_, starts), "the weight is");
  EXPECT_INVALID(ops::GroupedLinear(stream(), y, y, gate_up_, choices), "starts is");
  EXPECT_INVALID(ops::GroupedLinear(stream(), y, y, gate_up_, starts), "overlaps");
  const ops::Weight odd = WeightOf(kType, {1, 3, kWidth}, Numbers(3 * kWidth, 0));
  EXPECT_INVALID(ops::GroupedLinear(stream(), y, y, odd, starts, {{}, true}), "even number");

  const Matrix weights = Zeros(kType, 2, 2);
  const TensorView out = y.view().Slice(0, 0, 2);
  EXPECT_INVALID(ops::ReduceExperts(stream(), y, x, places, weights), "row_of_choice is");
  EXPECT_INVALID(ops::ReduceExperts(stream(), out, x, places, ids), "weights is");
  EXPECT_INVALID(ops::ReduceExperts(stream(), out, x, places, weights, {{}, weights, {}}),
                 "no shared");
  EXPECT_INVALID(
      ops::ReduceExperts(stream(), out, x, places, weights, {{}, {}, y.view().Slice(0, 1, 2)}),
      "overlaps");
}

TEST_F(ExpertTest, RefusesBadMixtures) {
  const Matrix rows = Zeros(kType, 3, kWidth);
  const TensorView x = rows.view().Slice(0, 0, 2);
  const auto with = [&](const std::function<void(ops::MixtureArgs&)>& change) {
    ops::MixtureArgs args = args_;
    change(args);
    return ops::MixtureOfExperts(stream(), x, x, args);
  };
  EXPECT_INVALID(with([](auto& args) { args.router = nullptr; }), "the router is");
  EXPECT_INVALID(with([](auto& args) { args.experts_per_token = 0; }), "at least one expert");
  EXPECT_INVALID(with([](auto& args) { args.experts_per_token = 9; }), "cannot choose 9");
  EXPECT_INVALID(with([](auto& args) { args.gate_up = args.down; }), "gate_up is");
  EXPECT_INVALID(with([](auto& args) { args.down = nullptr; }), "down is");
  EXPECT_INVALID(with([](auto& args) { args.shared_gate = args.router; }), "shared_down is");
  EXPECT_INVALID(with([](auto& args) { args.norm.kind = ops::NormKind::kRms; }), "norm's weight");
  EXPECT_INVALID(with([&](auto& args) { args.residual = rows; }), "the residual is");
  EXPECT_INVALID(ops::MixtureOfExperts(stream(), rows.view().Slice(0, 1, 2), x, args_), "overlaps");
}

}  // namespace
}  // namespace reprise::test
