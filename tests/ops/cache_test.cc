#include "reprise/ops/cache.h"

#include <algorithm>

#include "ops/harness.h"

namespace reprise::test {
namespace {

class CacheTest : public OpTest {
 protected:
  Tensor Pinned(DType dtype, Dims shape) const {
    return {ValueOf(Buffer::AllocatePinned(stream().device(), ValueOf(ByteSize(dtype, shape)))),
            dtype, shape};
  }
};

TEST_F(CacheTest, OneGraphSwapsAnyPages) {
  if (!stream().device().Supports(Feature::kGraphs)) GTEST_SKIP() << "the device has no graphs";
  const Matrix cache = MatrixOf(DType::kF32, 3, {1, 2, 3, 4, 5, 6});
  const Matrix from = Integers({0, 0}), to = Integers({0, 0});
  const Tensor host = Pinned(DType::kF32, {2, 2});
  Graph graph = ValueOf(Graph::Capture(stream(), [&] {
    REPRISE_RETURN_IF_ERROR(ops::SwapPagesOut(stream(), host, cache, from.Vector()));
    return ops::SwapPagesIn(stream(), cache, host, to.Vector());
  }));
  from.Write({0, 2});
  to.Write({2, 0});
  ASSERT_OK(graph.Launch(stream()));
  EXPECT_EQ(cache.Read(), Numbers({5, 6, 3, 4, 1, 2}));
  from.Write({1, -1});
  to.Write({0, -1});
  ASSERT_OK(graph.Launch(stream()));
  EXPECT_EQ(cache.Read(), Numbers({3, 4, 3, 4, 1, 2}));
}

TEST_F(CacheTest, SwapsMoreThanItsScratchHolds) {
  constexpr int64_t kPage = 1 << 20;  // 4 MiB, so that the last of 17 goes in a second batch.
  const Tensor cache = ValueOf(Tensor::Allocate(stream(), DType::kI32, {2, kPage}));
  const Tensor host = Pinned(DType::kI32, {17, kPage});
  const Tensor back = Pinned(DType::kI32, {17, kPage});
  int32_t* const sent = static_cast<int32_t*>(host.view().data());
  for (int page = 0; page < 17; ++page) std::fill_n(sent + page * kPage, kPage, page + 1);
  Numbers numbers(17, -1);
  numbers[15] = 1;
  numbers[16] = 0;
  const Matrix pages = Integers(numbers);
  ASSERT_OK(ops::SwapPagesIn(stream(), cache, host, pages.Vector()));
  ASSERT_OK(ops::SwapPagesOut(stream(), back, cache, pages.Vector()));
  ASSERT_OK(stream().Synchronize());
  std::fill_n(sent, 15 * kPage, 0);
  EXPECT_TRUE(std::equal(sent, sent + 17 * kPage, static_cast<int32_t*>(back.view().data())));
}

TEST_F(CacheTest, RefusesBadArguments) {
  const Matrix memory = MatrixOf(DType::kF32, 4, Numbers(128, 7));
  const TensorView cache = memory.view().Reshape({4, 2, 2, 8});
  const Matrix numbers = MatrixOf(DType::kI32, 2, {0, 1, 2, 3});
  const TensorView two = numbers.view().Select(0, 0);
  EXPECT_INVALID(ops::CopyPages(stream(), {}, numbers), "cache is");
  EXPECT_INVALID(ops::CopyPages(stream(), cache.Slice(3, 0, 4), numbers), "contiguous");
  EXPECT_INVALID(ops::CopyPages(stream(), cache, two), "pairs is");
  EXPECT_INVALID(ops::CopyPages(stream(), numbers, numbers), "overlaps");

  const Tensor host = Pinned(DType::kF32, {2, 2, 2, 8});
  EXPECT_INVALID(ops::SwapPagesOut(stream(), host, cache, numbers.Vector()), "hold 4 pages");
  EXPECT_INVALID(ops::SwapPagesOut(stream(), {}, cache, two), "host is");
  EXPECT_INVALID(ops::SwapPagesIn(stream(), memory, host, two), "host is");
  EXPECT_INVALID(ops::SwapPagesIn(stream(), cache, host, {}), "pages is");
  const Matrix unpinned(stream(), DType::kF32, 2, 32);
  EXPECT_INVALID(ops::SwapPagesIn(stream(), memory, unpinned, two), "pinned");
  const TensorView sealed(host.memory().AsReadOnly(), DType::kF32, {2, 32});
  EXPECT_INVALID(ops::SwapPagesOut(stream(), sealed, memory, two), "read-only");

  const Matrix rows(stream(), DType::kF32, 2, 16);
  const auto write = [&](auto change) {
    const TensorView heads = rows.view().Reshape({2, 2, 8});
    ops::WriteCacheArgs args = {
        heads, heads, two, numbers, {}, cache.Slice(0, 0, 2), cache.Slice(0, 2, 2)};
    change(args);
    return ops::WriteCache(stream(), args);
  };
  EXPECT_INVALID(write([](auto& a) { a.new_keys = a.new_keys.Slice(1, 0, 1); }), "new_keys is");
  EXPECT_INVALID(write([](auto& a) { a.new_values = {}; }), "new_values is");
  EXPECT_INVALID(write([](auto& a) { a.row_starts = a.positions; }), "row_starts is");
  EXPECT_INVALID(write([](auto& a) { a.page_table = a.page_table.Slice(1, 0, 0); }), "page_table");
  EXPECT_INVALID(write([](auto& a) { a.values = a.keys; }), "overlaps");
  EXPECT_TRUE(Matches(memory.Read(), Numbers(128, 7)));
}

}  // namespace
}  // namespace reprise::test
