// Padding and warm-up rows: buckets of a decode step, replayed through a cache.
#include <algorithm>
#include <cmath>

#include "ops/harness.h"
#include "reprise/graph_cache.h"

namespace reprise::test {
namespace {

// Four sequences of one page each, with one head. The attention's output serves as logits.
class PaddedSteps : public OpTest {
 protected:
  static constexpr int64_t kRows = 4;
  static constexpr int64_t kPageSize = 16;
  static constexpr int64_t kHead = 64;

  absl::Status Step(int64_t bucket) const {
    const auto rows = [&](const TensorView& view) { return view.Slice(0, 0, bucket); };
    ops::AttentionArgs args;
    args.qkv = rows(qkv_);
    args.positions = rows(positions_.Vector());
    args.page_table = rows(table_.view().Reshape({kRows, 1}));
    args.keys = keys_.view().Reshape({kRows, 1, kPageSize, kHead});
    args.values = values_.view().Reshape({kRows, 1, kPageSize, kHead});
    REPRISE_RETURN_IF_ERROR(ops::PagedAttention(stream(), rows(out_), args));
    return ops::Sample(
        stream(),
        {rows(out_), settings_.Slice(0, bucket * sizeof(ops::SamplingSettings)), args.positions,
         rows(tokens_.Vector()), history_.Slice(0, bucket * sizeof(ops::SampledToken))});
  }

  // Runs a step in which the first `live` rows are real, and checks all that it may change.
  void CheckStep(int64_t bucket, int64_t live) {
    Numbers qkv = Random(DType::kF32, live * 3 * kHead);
    qkv.resize(kRows * 3 * kHead, kNan);
    qkv_.Write(qkv);
    Numbers positions = positions_.Read();
    Numbers keys = keys_.Read();
    Numbers values = values_.Read();
    for (int64_t row = 0; row < live; ++row) {
      const int64_t slot = (row * kPageSize + static_cast<int64_t>(positions[row]++)) * kHead;
      std::copy_n(&qkv[(3 * row + 1) * kHead], kHead, &keys[slot]);
      std::copy_n(&qkv[(3 * row + 2) * kHead], kHead, &values[slot]);
    }
    ASSERT_OK(cache_.Run(stream(), {bucket}, [&] { return Step(bucket); }));
    EXPECT_TRUE(Matches(positions_.Read(), positions));
    EXPECT_TRUE(Matches(keys_.Read(), keys));
    EXPECT_TRUE(Matches(values_.Read(), values));
    const Numbers out = out_.Read();
    EXPECT_TRUE(std::all_of(out.begin(), out.begin() + live * kHead,
                            [](double x) { return std::isfinite(x); }));
  }

  Matrix FullCache() {
    return MatrixOf(DType::kF32, 1, Random(DType::kF32, kRows * kPageSize * kHead));
  }

  GraphCache cache_;
  // Every slot holds live data, the first and the last included.
  const Matrix keys_ = FullCache();
  const Matrix values_ = FullCache();
  const Matrix qkv_{stream(), DType::kF32, kRows, 3 * kHead};
  const Matrix out_{stream(), DType::kF32, kRows, kHead};
  const Matrix positions_ = Integers({1, 2, 3, 4});
  const Matrix tokens_ = Integers({0, 0, 0, 0});
  const Matrix table_ = Integers({0, 1, 2, 3});
  const Buffer settings_ =
      ValueOf(Buffer::Allocate(stream(), kRows * sizeof(ops::SamplingSettings)));
  const Buffer history_ = ValueOf(Buffer::Allocate(stream(), kRows * sizeof(ops::SampledToken)));
};

TEST_F(PaddedSteps, OnlyRealRowsChangeTheCacheAndEachPositionAdvancesOnce) {
  SKIP_WITHOUT_GRAPHS();
  ASSERT_OK(Fill(stream(), settings_, 0));
  for (int step = 0; step < 3; ++step) CheckStep(4, 4);
  ASSERT_OK(Fill(stream(), positions_.Vector().Slice(0, 3, 1).memory(), 0xff));
  for (int step = 0; step < 2; ++step) CheckStep(4, 3);
  // A new bucket's eager run, capture and replay, in the middle of the generation.
  for (int step = 0; step < 3; ++step) CheckStep(2, 2);
  EXPECT_EQ(cache_.stats().captures, 2U);
  EXPECT_EQ(cache_.stats().replays, 6U);
}

}  // namespace
}  // namespace reprise::test
