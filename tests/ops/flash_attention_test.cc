#include <cmath>
#include <numeric>

#include "ops/harness.h"
#include "reprise/ops/attention.h"
#include "reprise/ops/cache.h"

namespace reprise::test {
namespace {

using FlashAttentionTest = OpTest;

TEST_F(FlashAttentionTest, Fp16DotProductsDoNotOverflow) {
  for (const int64_t rows : {1, 40}) {
    // Products of 63 * 128 * 128, and 8 more for each later key, which gives it e times the weight.
    Numbers queries(rows * 64, 128), keys(queries), values, expected;
    double total = 0, sum = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const auto value = static_cast<double>(row % 3);
      queries[row * 64] = 1;
      keys[row * 64] = 8 * static_cast<double>(row);
      values.resize(values.size() + 64, value);
      total += std::exp(row);
      sum += std::exp(row) * value;
      expected.resize(values.size(), sum / total);
    }
    const Matrix q = MatrixOf(DType::kF16, rows, queries);
    const Matrix k = MatrixOf(DType::kF16, rows, keys);
    const Matrix v = MatrixOf(DType::kF16, rows, values);
    const Matrix out(stream(), DType::kF16, rows, 64);
    const auto heads = [&](const TensorView& x) { return x.Reshape({rows, 1, 64}); };
    ops::FlashAttentionArgs args = {heads(q), heads(k), heads(v)};
    args.causal = true;
    ASSERT_OK(ops::FlashAttention(stream(), heads(out), args));
    // Scores of 2^17 have an error of 2^-6 in fp32 itself.
    EXPECT_TRUE(Matches(out.Read(), expected, {0.02, 0}));
  }
}

// Read fails the test if a canary has changed, and a read of one would bring NaN.
TEST_F(FlashAttentionTest, WildStartsTouchNothingElse) {
  constexpr DType kType = DType::kBf16;
  constexpr int64_t kSize = 64;
  const Numbers wild[] = {{70, 0, 70, 0},
                          {-5, 3, 1000, 2},
                          {INT32_MAX, INT32_MIN, INT32_MAX, INT32_MIN},
                          {INT32_MIN, 0, 0, INT32_MAX},
                          {2, 2, 1, 0}};
  for (const int64_t rows : {3, 70}) {
    for (const Numbers& values : wild) {
      const Matrix starts = Integers(values);
      const Matrix qkv = MatrixOf(kType, rows, Random(kType, rows * 3 * kSize));
      const Matrix out = MatrixOf(kType, rows, Numbers(rows * kSize));
      const Matrix pages = MatrixOf(kType, 3, Numbers(3 * 2 * kSize * 128));
      const auto head = [&](int64_t i) {
        return qkv.view().Reshape({rows, 3, kSize}).Slice(1, i, 1);
      };
      const auto expect_finite = [&](const absl::Status& status) {
        EXPECT_OK(status);
        for (const Matrix* matrix : {&out, &pages}) {
          const Numbers read = matrix->Read();
          EXPECT_TRUE(Matches(read, Numbers(read.size()), {10, 0}));
        }
      };
      expect_finite(
          ops::FlashAttention(stream(), out.view().Reshape({rows, 1, kSize}),
                              {head(0), head(1), head(2), starts.Vector(), starts.Vector()}));

      Numbers places(rows);
      std::iota(places.begin(), places.end(), 0);
      const Matrix positions = Integers(places);
      const Matrix table = MatrixOf(DType::kI32, 3, {2, 0, 1});
      const TensorView cache = pages.view().Reshape({3, 2, 1, 128, kSize});
      expect_finite(ops::PagedAttention(stream(), out,
                                        {qkv, positions.Vector(), table, cache.Select(1, 0),
                                         cache.Select(1, 1), starts.Vector()}));
      expect_finite(
          ops::WriteCache(stream(), {head(1), head(2), positions.Vector(), table, starts.Vector(),
                                     cache.Select(1, 0), cache.Select(1, 1)}));
    }
  }
}

TEST_F(FlashAttentionTest, RefusesBadArguments) {
  const Matrix input(stream(), DType::kF32, 6, 1200);
  const Matrix output = MatrixOf(DType::kF32, 6, Numbers(7200, 7));
  const Matrix starts = Integers({0, 2, 6});
  const auto with = [&](auto change, int64_t head_size = 8) {
    const TensorView x = input.view().Reshape({6, 4, 300}).Slice(2, 0, head_size);
    ops::FlashAttentionArgs args = {x, x, x};
    change(args);
    return ops::FlashAttention(stream(), output.view().Reshape({6, 4, 300}).Slice(2, 0, head_size),
                               args);
  };
  EXPECT_INVALID(with([](auto&) {}, 257), "1 to 256");
  EXPECT_INVALID(with([](auto& a) { a.queries = {}; }), "queries is");
  EXPECT_INVALID(with([](auto& a) { a.queries = a.queries.Slice(0, 0, 5); }), "out is");
  EXPECT_INVALID(with([](auto& a) { a.keys = a.keys.Slice(2, 0, 4); }), "keys is");
  EXPECT_INVALID(with([](auto& a) { a.values = a.values.Slice(0, 0, 4); }), "values is");
  EXPECT_INVALID(with([](auto& a) { a.keys = a.values = a.keys.Slice(1, 0, 3); }), "multiple");
  EXPECT_INVALID(with([](auto& a) { a.sequences = 4; }), "divides the 6 rows");
  EXPECT_INVALID(with([](auto& a) { a.sequences = 0; }), "no sequences");
  EXPECT_INVALID(with([](auto& a) { a.sequences = -1; }), "negative");
  EXPECT_INVALID(with([](auto& a) { a.window = -1; }), "window is");
  EXPECT_INVALID(with([](auto& a) { a.scale = static_cast<float>(kInfinity); }), "finite");
  EXPECT_INVALID(with([&](auto& a) { a.query_starts = starts.Vector(); }), "both");
  EXPECT_INVALID(with([&](auto& a) {
                   a.query_starts = starts.Vector();
                   a.key_starts = starts.Vector().Slice(0, 0, 2);
                 }),
                 "key_starts is");
  EXPECT_INVALID(with([&](auto& a) {
                   a.keys = output.view().Reshape({6, 4, 300}).Slice(2, 0, 8);
                 }),
                 "overlaps");
  EXPECT_TRUE(Matches(output.Read(), Numbers(7200, 7)));
}

}  // namespace
}  // namespace reprise::test
