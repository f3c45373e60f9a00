// Operators inside someone else's capture, beside other graphs, and under key checking.
#include <optional>

#include "ops/harness.h"
#include "reprise/graph_cache.h"
#include "reprise/pool.h"

namespace reprise::test {
namespace {

// A product of enough rows for BLAS, with parts that need scratch.
class OperatorCaptures : public OpTest {
 protected:
  static constexpr int64_t kRows = 40;  // An H100's own kernel takes up to 32.
  static constexpr int64_t kWidth = 256;

  void SetUp() override { SKIP_WITHOUT_GRAPHS(); }

  absl::Status Multiply(StreamView on, const Matrix& y) const {
    ops::LinearOptions options;
    options.norm = {ops::NormKind::kLayer, &gain_, nullptr, epsilon_};
    options.activation = ops::Activation::kSilu;
    return ops::Linear(on, y, x_, weight_, options);
  }
  Matrix Output() const { return {stream(), DType::kF16, kRows, kWidth}; }
  Numbers Eager() const {
    const Matrix y = Output();
    CheckOk(Multiply(stream(), y));
    return y.Read();
  }

  const Matrix x_ = MatrixOf(DType::kF16, kRows, Random(DType::kF16, kRows* kWidth));
  const ops::Weight weight_ =
      WeightOf(DType::kF16, {kWidth, kWidth}, Random(DType::kF16, kWidth* kWidth, 0.1));
  const ops::Weight gain_ = WeightOf(DType::kF16, {kWidth}, Random(DType::kF16, kWidth));
  float epsilon_ = 1e-5F;
};

TEST_F(OperatorCaptures, InSomeoneElsesTheyTakeTheCallersScratch) {
  const Numbers expected = Eager();
  const Matrix y = Output();
  const Buffer scratch = ValueOf(Buffer::Allocate(stream(), size_t{5} << 20));
  const Stream borrowed = ValueOf(Stream::Borrow(stream().device(), stream().native_handle()));
  const size_t allocated = stream().device().pool().stats().allocated_bytes;

  GraphCapture foreign = ValueOf(GraphCapture::Begin(stream()));
  EXPECT_ERROR(Multiply(borrowed, y), Code::kNotAllowedInCapture, "SetForeignCaptureScratch");
  borrowed.SetForeignCaptureScratch(scratch.Slice(8, scratch.size() - 8));
  ASSERT_OK(Multiply(borrowed, y));
  const Graph graph = ValueOf(foreign.End());

  EXPECT_EQ(stream().device().pool().stats().allocated_bytes, allocated);
  ASSERT_OK(graph.Launch(stream()));
  EXPECT_TRUE(Matches(y.Read(), expected));
}

TEST_F(OperatorCaptures, EitherOfTwoGraphsWithBlasScratchSurvivesTheOther) {
  const Numbers expected = Eager();
  const Pool pool = stream().device().pool();
  for (const int dropped : {0, 1}) {
    const Matrix outputs[] = {Output(), Output()};
    std::optional<Graph> graphs[2];
    for (const int i : {0, 1}) {
      graphs[i] = ValueOf(Graph::Capture(stream(), [&] { return Multiply(stream(), outputs[i]); }));
    }
    graphs[dropped].reset();
    ASSERT_OK(stream().Synchronize());
    ASSERT_OK(pool.Trim());
    std::vector<Buffer> canaries;
    // BLAS's large and small workspaces, the normalised input and the f32 sums.
    constexpr size_t kElements = kRows * kWidth;
    for (const size_t size : {size_t{4} << 20, size_t{512} << 10, 2 * kElements, 4 * kElements}) {
      canaries.push_back(ValueOf(Buffer::Allocate(stream(), size)));
      ASSERT_OK(Fill(stream(), canaries.back(), 0xC5));
    }
    ASSERT_OK(graphs[1 - dropped]->Launch(stream()));
    EXPECT_TRUE(Matches(outputs[1 - dropped].Read(), expected));
    for (const Buffer& canary : canaries) {
      std::vector<uint8_t> bytes(canary.size());
      ASSERT_OK(Download(stream(), bytes.data(), canary));
      EXPECT_TRUE(bytes == std::vector<uint8_t>(canary.size(), 0xC5));
    }
  }
}

TEST_F(OperatorCaptures, CapturingAndDestroyingOneHundredTimesAddsNoMemory) {
  const Matrix y = Output();
  const Pool pool = stream().device().pool();
  PoolStats first;
  for (int i = 0; i < 100; ++i) {
    ASSERT_OK(
        ValueOf(Graph::Capture(stream(), [&] { return Multiply(stream(), y); })).Launch(stream()));
    ASSERT_OK(stream().Synchronize());
    if (i == 0) first = pool.stats();
  }
  EXPECT_EQ(pool.stats().allocated_bytes, first.allocated_bytes);
  EXPECT_EQ(pool.stats().reserved_bytes, first.reserved_bytes);
}

TEST_F(OperatorCaptures, KeyCheckingSeesTheirScalarsAndShapes) {
  GraphCacheOptions options;
  options.check_keys = true;
  GraphCache cache(options);
  const Matrix y = Output();
  const auto multiply = [&] { return Multiply(stream(), y); };
  TensorView view = y.view();
  const auto convert = [&] {
    return ops::Convert(stream(), view, x_.view().Reshape(view.shape()));
  };
  for (int i = 0; i < 3; ++i) {
    ASSERT_OK(cache.Run(stream(), {0}, multiply));
    ASSERT_OK(cache.Run(stream(), {1}, convert));
  }
  EXPECT_EQ(cache.stats().unchecked, "");
  epsilon_ = 1e-3F;
  EXPECT_ERROR(cache.Run(stream(), {0}, multiply), Code::kIncompleteKey, "Linear at ");
  view = view.Reshape({kWidth, kRows});
  EXPECT_ERROR(cache.Run(stream(), {1}, convert), Code::kIncompleteKey, "Convert at ");
}

}  // namespace
}  // namespace reprise::test
