#include "reprise/ops/recurrent.h"

#include <cmath>
#include <functional>

#include "absl/cleanup/cleanup.h"
#include "ops/harness.h"
#include "reprise/pool.h"

namespace reprise::test {
namespace {

// A layer with one key head and two value heads, whose inputs are columns of one matrix and whose
// two kinds of state share each slot of one pool. The table of cases checks the arithmetic.
class RecurrentTest : public OpTest {
 protected:
  static constexpr DType kType = DType::kBf16;
  static constexpr int64_t kRows = 40;
  static constexpr int64_t kSize = 16;
  static constexpr int64_t kChannels = 4 * kSize;
  static constexpr int64_t kColumns = kChannels + 2 * kSize + 8;
  static constexpr int64_t kDeltaFloats = 2 * kSize * kSize;
  static constexpr int64_t kSlotFloats = kDeltaFloats + 4 * kChannels;

  static Numbers Counting(int64_t count) {
    Numbers values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<double>(i);
    return values;
  }

  // Rows [first, first + count) of a sequence in slot 1 of `pool`, which is [2, kSlotFloats].
  ops::GatedDeltaNetArgs Layer(const TensorView& pool, int64_t first, int64_t count) const {
    const TensorView rows = projected_.view().Slice(0, first, count);
    const int64_t stride = pool.stride(0);
    ops::GatedDeltaNetArgs args;
    args.qkv = rows.Slice(1, 0, kChannels);
    args.gate = rows.Slice(1, kChannels, 2 * kSize);
    args.b = rows.Slice(1, kChannels + 2 * kSize, 2);
    args.a = rows.Slice(1, kChannels + 2 * kSize + 2, 2);
    args.states = TensorView(pool.memory(), DType::kF32, {2, 2, kSize, kSize},
                             {stride, kSize * kSize, kSize, 1});
    args.conv = {&taps_, nullptr, ops::Activation::kSilu,
                 TensorView(pool.Slice(1, kDeltaFloats, 4 * kChannels).memory(), DType::kF32,
                            {2, 4, kChannels}, {stride, kChannels, 1})};
    args.batch.positions = positions_.Vector().Slice(0, first, count);
    args.batch.slots = slots_.Vector();
    args.a_log = &a_log_;
    args.dt_bias = &dt_bias_;
    return args;
  }

  // The outputs when calls take these numbers of rows.
  Numbers InCalls(const TensorView& pool, const std::vector<int64_t>& counts) const {
    const Matrix out(stream(), kType, kRows, 2 * kSize);
    int64_t first = 0;
    for (const int64_t count : counts) {
      EXPECT_OK(ops::GatedDeltaNet(stream(), out.view().Slice(0, first, count),
                                   Layer(pool, first, count)));
      first += count;
    }
    return out.Read();
  }

  const Matrix projected_ = MatrixOf(kType, kRows, Random(kType, kRows* kColumns));
  const Matrix positions_ = Integers(Counting(kRows));
  const Matrix slots_ = Integers({1});
  const Matrix pool_{stream(), DType::kF32, 2, kSlotFloats};
  const Matrix out_{stream(), kType, kRows, 2 * kSize};
  const ops::Weight taps_ = WeightOf(kType, {kChannels, 4}, Random(kType, 4 * kChannels, 0.5));
  const ops::Weight a_log_ = WeightOf(DType::kF32, {2}, {-4, 0});
  const ops::Weight dt_bias_ = WeightOf(DType::kF32, {2}, {0.5, -1});
};

TEST_F(RecurrentTest, StepsAndPrefillsGoOnFromEachOther) {
  const Numbers steps = InCalls(pool_, std::vector<int64_t>(kRows, 1));
  for (const double value : steps) ASSERT_TRUE(std::isfinite(value));
  const Tolerance tolerance = {RoundingError(kType), 4 * RoundingError(kType)};
  EXPECT_TRUE(Matches(InCalls(pool_, {kRows}), steps, tolerance));
  EXPECT_TRUE(Matches(InCalls(pool_, {2, 1, 33, 1, 3}), steps, tolerance));
}

TEST_F(RecurrentTest, ReachesASlotBeyond32Bits) {
  constexpr int64_t kStride = int64_t{1} << 31;
  const absl::StatusOr<Buffer> buffer =
      Buffer::Allocate(stream(), (kStride + kSlotFloats) * sizeof(float));
  if (CodeOf(buffer.status()) == Code::kOutOfMemory) GTEST_SKIP() << buffer.status().message();
  ASSERT_OK(buffer.status());
  const TensorView far(*buffer, DType::kF32, {2, kSlotFloats}, {kStride, 1});
  EXPECT_EQ(InCalls(far, {20, 1, 19}), InCalls(pool_, {20, 1, 19}));
  const Matrix returned(stream(), DType::kF32, 2, kSlotFloats);
  ASSERT_OK(Copy(stream(), returned.view().Select(0, 1).memory(), far.Select(0, 1).memory()));
  EXPECT_TRUE(Matches(returned.Read(), pool_.Read()));
}

TEST_F(RecurrentTest, StaysInRangeWhateverTheRowStartsHold) {
  const Matrix slots = Integers({0, 1, 7});
  for (const Numbers& values : {Numbers{INT32_MIN, INT32_MAX, -5, 3}, Numbers{39, 2, 90, 0}}) {
    const Matrix starts = Integers(values);
    ops::GatedDeltaNetArgs args = Layer(pool_, 0, kRows);
    args.batch.slots = slots.Vector();
    args.batch.row_starts = starts.Vector();
    EXPECT_OK(ops::GatedDeltaNet(stream(), out_, args));
    // Such sequences share rows, so only the canaries can be checked.
    out_.Peek();
    pool_.Peek();
  }
}

TEST_F(RecurrentTest, GatedDeltaNetRefusesBadArguments) {
  using Args = ops::GatedDeltaNetArgs;
  const auto with = [&](const std::function<void(Args&)>& change) {
    Args args = Layer(pool_, 0, kRows);
    change(args);
    return ops::GatedDeltaNet(stream(), out_, args);
  };
  const Matrix three = Integers({0, 1, 2});
  const Matrix wide(stream(), DType::kF32, 1, 257);
  const Matrix floats(stream(), DType::kF32, kRows, 2);
  EXPECT_INVALID(with([](Args& a) { a = {}; }), "qkv is");
  EXPECT_INVALID(with([](Args& a) { a.qkv = a.qkv.Slice(1, 0, kChannels - 1); }), "must hold");
  EXPECT_INVALID(with([](Args& a) { a.qkv = a.qkv.Slice(1, 0, 2 * kSize); }), "must hold");
  EXPECT_INVALID(with([](Args& a) { a.states = {}; }), "states is");
  EXPECT_INVALID(with([](Args& a) { a.states = a.states.Slice(0, 0, 0); }), "at least one slot");
  EXPECT_INVALID(with([](Args& a) { a.states = a.states.Slice(3, 0, 8); }), "contiguous");
  EXPECT_INVALID(with([&](Args& a) { a.states = wide.view().Reshape({1, 1, 1, 257}); }), "256");
  EXPECT_INVALID(with([](Args& a) { a.a = {}; }), "a is");
  EXPECT_INVALID(with([&](Args& a) { a.a = floats; }), "b is");
  EXPECT_INVALID(with([](Args& a) { a.dt_bias = nullptr; }), "both a_log and dt_bias");
  EXPECT_INVALID(with([&](Args& a) { a.a_log = &taps_; }), "a_log is");
  EXPECT_INVALID(with([&](Args& a) { a.norm = &a_log_; }), "norm is");
  EXPECT_INVALID(with([](Args& a) { a.gate = a.qkv; }), "gate is");
  EXPECT_INVALID(with([](Args& a) { a.scale = NAN; }), "finite");
  EXPECT_INVALID(with([](Args& a) { a.norm_epsilon = -1; }), "not negative");
  EXPECT_INVALID(with([](Args& a) { a.conv.weight = nullptr; }), "has no weight");
  EXPECT_INVALID(with([](Args& a) { a.conv.states = a.conv.states.Slice(0, 0, 1); }), "pool");
  EXPECT_INVALID(with([&](Args& a) { a.batch.positions = three.Vector(); }), "positions is");
  EXPECT_INVALID(with([](Args& a) { a.batch.slots = {}; }), "slots is");
  EXPECT_INVALID(with([&](Args& a) { a.batch.slots = three.Vector(); }), "give row_starts");
  EXPECT_INVALID(with([&](Args& a) { a.batch.row_starts = three.Vector(); }), "row_starts is");
  EXPECT_INVALID(with([&](Args& a) { a.gate = out_; }), "overlaps");
  EXPECT_INVALID(with([&](Args& a) {
                   a.conv.states = TensorView(pool_.view().memory(), DType::kF32,
                                              a.conv.states.shape(), a.conv.states.strides());
                 }),
                 "overlaps");
  EXPECT_INVALID(ops::GatedDeltaNet(stream(), floats, Layer(pool_, 0, kRows)), "out is");
  EXPECT_TRUE(Matches(out_.Read(), Numbers(kRows * 2 * kSize, kNan)));
  EXPECT_TRUE(Matches(pool_.Read(), Numbers(2 * kSlotFloats, kNan)));
}

TEST_F(RecurrentTest, CausalConv1dRefusesBadArguments) {
  const ops::GatedDeltaNetArgs layer = Layer(pool_, 0, kRows);
  const Matrix y(stream(), kType, kRows, kChannels);
  const auto with = [&](const TensorView& output, const ops::CausalConv& conv) {
    return ops::CausalConv1d(stream(), output, layer.qkv, conv, layer.batch);
  };
  const TensorView& states = layer.conv.states;
  constexpr ops::Activation kNone = ops::Activation::kNone;
  EXPECT_INVALID(with(out_, layer.conv), "y is");
  EXPECT_INVALID(with(layer.qkv, layer.conv), "overlaps");
  EXPECT_INVALID(with(y, {nullptr, nullptr, kNone, states}), "weight is");
  EXPECT_INVALID(with(y, {&taps_, &taps_, kNone, states}), "bias is");
  EXPECT_INVALID(with(y, {&taps_, nullptr, kNone, states.Slice(1, 0, 3)}), "pool of states is");
  EXPECT_INVALID(ops::CausalConv1d(stream(), y, layer.qkv, layer.conv, {}), "positions is");
  EXPECT_TRUE(Matches(y.Read(), Numbers(kRows * kChannels, kNan)));
}

TEST_F(RecurrentTest, ACallThatRunsOutOfMemoryChangesNoState) {
  constexpr int64_t kTokens = 8;
  const ops::Weight taps = WeightOf(DType::kF32, {3 * kSize, 4}, Random(DType::kF32, 12 * kSize));
  const Matrix qkv = MatrixOf(DType::kF32, kTokens, Random(DType::kF32, 3 * kTokens * kSize));
  const Matrix gates = MatrixOf(DType::kF32, kTokens, Numbers(kTokens, -0.5));
  const Matrix positions = Integers({5, 6, 7, 8, 9, 10, 11, 12}), slots = Integers({0});
  const Matrix states = MatrixOf(DType::kF32, kSize, Random(DType::kF32, kSize * kSize));
  const Matrix inputs = MatrixOf(DType::kF32, 4, Random(DType::kF32, 12 * kSize));
  const Matrix out(stream(), DType::kF32, kTokens, kSize);
  ops::GatedDeltaNetArgs args;
  args.qkv = qkv;
  args.a = args.b = gates;
  args.states = states.view().Reshape({1, 1, kSize, kSize});
  args.batch = {positions.Vector(), slots.Vector(), {}};
  args.conv = {&taps, nullptr, ops::Activation::kNone, inputs.view().Reshape({1, 4, 3 * kSize})};
  const Numbers before = inputs.Read();

  // Fills the pool, then gives its memory back a little at a time.
  const Pool pool = stream().device().pool();
  ASSERT_OK(stream().Synchronize());
  ASSERT_OK(pool.Trim());
  pool.SetLimit(pool.stats().reserved_bytes);
  const absl::Cleanup lift = [&] { pool.SetLimit(SIZE_MAX); };
  std::vector<Buffer> ballast;
  for (absl::StatusOr<Buffer> more; (more = Buffer::Allocate(stream(), 256)).ok();) {
    ballast.push_back(*std::move(more));
  }
  int failures = 0;
  for (absl::Status status; !(status = ops::GatedDeltaNet(stream(), out, args)).ok(); ++failures) {
    ASSERT_EQ(CodeOf(status), Code::kOutOfMemory) << status;
    ASSERT_TRUE(Matches(inputs.Peek(), before));  // As often as the threads' scratch takes.
    ASSERT_FALSE(ballast.empty());
    ballast.pop_back();
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace reprise::test
