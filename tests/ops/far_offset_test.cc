#include <functional>

#include "absl/strings/match.h"
#include "ops/harness.h"
#include "reprise/ops/cache.h"
#include "reprise/ops/rope.h"

namespace reprise::test {
namespace {

// Operators on elements more than 2^31 from the start of their tensor. The tests stay cheap because
// the memory in between is never touched.
class FarOffsetTest : public OpTest {
 protected:
  static constexpr DType kType = DType::kBf16;
  static constexpr int64_t kFar = int64_t{1} << 31;
  static constexpr int64_t kWidth = 64;

  void SetUp() override {
    absl::StatusOr<Buffer> buffer = Buffer::Allocate(stream(), (kFar + (1 << 16)) * SizeOf(kType));
    if (CodeOf(buffer.status()) == Code::kOutOfMemory) GTEST_SKIP() << buffer.status().message();
    buffer_ = ValueOf(std::move(buffer));
  }

  BufferView Elements(int64_t start, int64_t count) const {
    return buffer_.Slice(start * SizeOf(kType), count * SizeOf(kType));
  }

  // Runs `body` on three rows close together and on three that reach past 2^31, and expects the
  // same bits in them and beside them. `body` takes an output and an input.
  void CheckRows(const std::function<absl::Status(const TensorView&, const TensorView&)>& body) {
    constexpr int64_t kSpan = 4 * kWidth;
    constexpr int64_t kStride = kFar / 2 + kWidth;
    const Matrix near = MatrixOf(kType, 3, Random(kType, 3 * kSpan));
    const Matrix returned(stream(), kType, 3, kSpan);
    const TensorView far(buffer_, kType, {3, kSpan}, {kStride, 1});
    const auto copy_rows = [&](const TensorView& dst, const TensorView& src) {
      for (int row = 0; row < 3; ++row) {
        ASSERT_OK(Copy(stream(), dst.Select(0, row).memory(), src.Select(0, row).memory()));
      }
    };
    const Numbers before = near.Read();
    copy_rows(far, near);
    for (const TensorView& rows : {near.view(), far}) {
      ASSERT_OK(body(rows.Slice(1, kWidth, kWidth), rows.Slice(1, 3 * kWidth, kWidth)));
    }
    copy_rows(returned, far);
    EXPECT_FALSE(Matches(near.Read(), before));
    EXPECT_TRUE(Matches(returned.Read(), near.Read()));
  }

  Buffer buffer_;
};

TEST_F(FarOffsetTest, RowWiseOperators) {
  const ops::Weight scale = WeightOf(kType, {kWidth}, Random(kType, kWidth));
  const ops::Weight square = WeightOf(kType, {kWidth, kWidth}, Random(kType, kWidth * kWidth));
  const Matrix tokens = Integers({5, 6, 7});
  CheckRows([&](auto y, auto x) { return ops::RmsNorm(stream(), y, x, scale, 1e-5F); });
  CheckRows([&](auto y, auto x) { return ops::Convert(stream(), y, x); });
  CheckRows([&](auto y, auto) { return ops::Embed(stream(), y, tokens.Vector(), square); });
  CheckRows([&](auto y, auto x) {
    ops::LinearOptions options;
    options.residual = y;
    return ops::Linear(stream(), y, x, square, options);
  });
}

TEST_F(FarOffsetTest, AttentionRopeAndCacheOperators) {
  // Each row as one head, or as a page of one position.
  const auto head = [](const TensorView& x) {
    return TensorView(x.memory(), kType, {3, 1, kWidth}, {x.stride(0), kWidth, 1});
  };
  const auto page = [](const TensorView& x) {
    return TensorView(x.memory(), kType, {3, 1, 1, kWidth}, {x.stride(0), kWidth, kWidth, 1});
  };
  const Matrix order = Integers({2, 0, 1});
  const Matrix pair = Integers({2, 1});
  const Matrix fresh = MatrixOf(kType, 3, Random(kType, 3 * kWidth));
  const ops::Weight angles = ValueOf(ops::MakeRopeTable(stream(), {}, 3, kWidth));
  const Tensor host(ValueOf(Buffer::AllocatePinned(stream().device(), 3 * kWidth * SizeOf(kType))),
                    kType, {3, kWidth});
  CheckRows([&](auto y, auto x) {
    return ops::FlashAttention(stream(), head(y), {head(x), head(x), head(x)});
  });
  CheckRows([&](auto y, auto x) {
    return ops::Rope(stream(), head(y), head(x), order.Vector(), angles);
  });
  CheckRows([&](auto y, auto x) {
    return ops::WriteCache(stream(),
                           {head(fresh), head(fresh), order.Vector(), order, {}, page(y), page(x)});
  });
  CheckRows([&](auto y, auto) { return ops::CopyPages(stream(), y, pair); });
  CheckRows([&](auto y, auto x) {
    REPRISE_RETURN_IF_ERROR(ops::SwapPagesOut(stream(), host, x, order.Vector()));
    return ops::SwapPagesIn(stream(), y, host, order.Vector());
  });
}

TEST_F(FarOffsetTest, TensorOperators) {
  const ops::Weight scale = WeightOf(kType, {kWidth}, Random(kType, kWidth));
  const ops::NormArgs norm = {ops::NormKind::kLayer, &scale};
  const Matrix rows = Integers({2, 0, 2});
  CheckRows([&](auto y, auto x) { return ops::AddNorm(stream(), y, x, y, x, norm); });
  CheckRows([&](auto y, auto x) { return ops::GroupNorm(stream(), y, x, 4, norm); });
  CheckRows([&](auto y, auto x) { return ops::Softmax(stream(), y, y, {1, x, true}); });
  CheckRows([&](auto y, auto x) { return ops::Add(stream(), y, y, x); });
  CheckRows([&](auto y, auto x) {
    return ops::Concat(stream(), y, {x.Slice(0, 1, 2), x.Slice(0, 0, 1)}, 0);
  });
  CheckRows([&](auto y, auto x) { return ops::IndexSelect(stream(), y, x, rows.Vector(), 0); });
  CheckRows([&](auto y, auto x) { return ops::Sum(stream(), y.Select(1, 0), x, 1); });
  CheckRows([&](auto y, auto x) { return ops::Mean(stream(), y.Select(0, 2), x, 0); });
  CheckRows([&](auto y, auto x) {
    return ops::Max(stream(), y.Select(0, 2).Select(0, 0), x, ops::kAllAxes);
  });
}

// Not only far apart but as many, which only a real GPU gets through quickly.
TEST_F(FarOffsetTest, RowsTimesWidthPass2To31) {
  if (TestDevice().backend() == "cpu" ||
      absl::StrContains(TestDevice().properties().name, "stand-in")) {
    GTEST_SKIP() << "it takes a GPU";
  }
  constexpr int64_t kRows = kFar / kWidth + 2;
  const TensorView all(buffer_, kType, {kRows, kWidth});
  const Matrix row = MatrixOf(kType, 1, Random(kType, kWidth));
  const Matrix last(stream(), kType, 1, kWidth);
  const Matrix highest(stream(), kType, 1, kWidth);
  const ops::Weight scale = WeightOf(kType, {kWidth}, Random(kType, kWidth));
  ASSERT_OK(ops::Convert(stream(), all, row.view().Broadcast(all.shape())));
  for (const TensorView& x : {all, row.view()}) {
    ASSERT_OK(ops::RmsNorm(stream(), x, x, scale, 1e-5F));
    ASSERT_OK(ops::Softmax(stream(), x, x));
  }
  for (const TensorView& x : {all.Slice(0, kRows - 1, 1), row.view()}) {
    ASSERT_OK(ops::Add(stream(), x, x, 1));
  }
  ASSERT_OK(ops::Convert(stream(), last, all.Slice(0, kRows - 1, 1)));
  ASSERT_OK(ops::Max(stream(), highest, all, 0));
  EXPECT_TRUE(Matches(last.Read(), row.Read(), {0, 2 * RoundingError(kType)}));
  EXPECT_EQ(highest.Read(), last.Read());
}

TEST_F(FarOffsetTest, SequenceInTheLastPage) {
  constexpr int64_t kPage = 16 * kWidth;
  constexpr int64_t kPages = kFar / (2 * kPage) + 2;  // Keys and values take turns.
  const auto pages = [&](int64_t start) {
    return TensorView(Elements(start, (2 * kPages - 1) * kPage), kType, {kPages, 1, 16, kWidth},
                      {2 * kPage, kPage, kWidth, 1});
  };
  const Matrix qkv = MatrixOf(kType, 10, Random(kType, kWidth * 4 * 10));
  const Matrix positions = Integers({0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
  // The outputs of a prefill and a decode step, then the page and its neighbours.
  const auto run = [&](int64_t page) {
    const Matrix table = Integers({static_cast<double>(page)});
    const Matrix out(stream(), kType, 10, 2 * kWidth);
    const Matrix nearby(stream(), kType, 6, kPage);
    const BufferView window = Elements(2 * (page - 1) * kPage, 6 * kPage);
    EXPECT_OK(Copy(stream(), window, nearby.view().memory()));
    for (const auto& [first, count] : {std::pair(0, 9), std::pair(9, 1)}) {
      EXPECT_OK(ops::PagedAttention(
          stream(), out.view().Slice(0, first, count),
          {qkv.view().Slice(0, first, count), positions.Vector().Slice(0, first, count), table,
           pages(0), pages(kPage)}));
    }
    EXPECT_OK(Copy(stream(), nearby.view().memory(), window));
    return std::pair(out.Read(), nearby.Read());
  };
  const auto [near_out, near_pages] = run(1);
  const auto [far_out, far_pages] = run(kPages - 1);
  EXPECT_EQ(far_out, near_out);  // Which NaN would fail.
  EXPECT_TRUE(Matches(far_pages, near_pages));
}

}  // namespace
}  // namespace reprise::test
