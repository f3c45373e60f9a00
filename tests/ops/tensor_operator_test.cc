// What the table's cases do not reach: refusals, shared memory, and results worked out by hand.
#include <cmath>

#include "ops/harness.h"

namespace reprise::test {
namespace {

class TensorOperatorTest : public OpTest {
 protected:
  Matrix Floats(int64_t rows, const Numbers& values) const {
    return MatrixOf(DType::kF32, rows, values);
  }

  const Matrix x_ = Floats(3, Numbers(12, 7));
  const Matrix y_ = Floats(3, Numbers(12, 5));
  const Matrix halves_ = MatrixOf(DType::kF16, 3, Numbers(12, 1));
  const Matrix integers_ = MatrixOf(DType::kI32, 3, Numbers(12, 0));
  const ops::Weight weight_ = WeightOf(DType::kF32, {4}, Numbers(4, 1));
  const ops::NormArgs norm_ = {ops::NormKind::kLayer, &weight_};
};

// A refused call writes nothing.
class TensorRefusalTest : public TensorOperatorTest {
  void TearDown() override {
    EXPECT_EQ(x_.Read(), Numbers(12, 7));
    EXPECT_EQ(y_.Read(), Numbers(12, 5));
  }
};

TEST_F(TensorRefusalTest, Arithmetic) {
  EXPECT_INVALID(ops::Add(stream(), integers_, integers_.view(), 1), "y is i32[3, 4]");
  EXPECT_INVALID(ops::Add(stream(), y_, x_.view(), halves_.view()),
                 "b is f16[3, 4], but must be f32");
  EXPECT_INVALID(ops::Add(stream(), y_, TensorView(), 1), "a is nothing");
  EXPECT_INVALID(ops::Divide(stream(), y_, 1, x_.view().Select(1, 0)), "does not broadcast");
  EXPECT_INVALID(ops::Add(stream(), y_.view().Select(0, 0), x_.view(), 1), "does not broadcast");
  EXPECT_INVALID(ops::Add(stream(), weight_.view(), 1, 1), "read-only");
  // The first row would change while the others still needed it.
  EXPECT_INVALID(ops::Subtract(stream(), y_, y_.view(), y_.view().Select(0, 0)), "overlaps");
  EXPECT_INVALID(ops::ActivateGated(stream(), y_, x_, halves_, ops::Activation::kSilu), "value is");
}

TEST_F(TensorRefusalTest, Norms) {
  EXPECT_INVALID(ops::AddNorm(stream(), y_, y_, x_, x_, norm_), "sum overlaps");
  EXPECT_INVALID(ops::AddNorm(stream(), y_, {}, x_, {}, norm_), "residual is nothing");
  EXPECT_INVALID(ops::AddNorm(stream(), y_, halves_, x_, x_, norm_), "sum is f16");
  EXPECT_INVALID(ops::GroupNorm(stream(), y_, x_, 3, norm_), "divide the 4 channels");
  EXPECT_INVALID(ops::GroupNorm(stream(), y_, x_, 0, norm_), "positive");
  EXPECT_INVALID(ops::GroupNorm(stream(), y_, x_, 2, {}), "no kind");
  EXPECT_INVALID(ops::GroupNorm(stream(), y_.Vector(), x_.Vector(), 1, norm_), "[batch, channels");
  EXPECT_INVALID(ops::GroupNorm(stream(), y_, x_.view().Reshape({4, 3}).Transpose(0, 1), 1, norm_),
                 "contiguous");
}

TEST_F(TensorRefusalTest, Softmax) {
  const TensorView one = x_.Vector().Select(0, 0);
  EXPECT_INVALID(ops::Softmax(stream(), one, one), "has no axis -1");
  EXPECT_INVALID(ops::Softmax(stream(), y_, x_.view().Reshape({4, 3}).Transpose(0, 1)),
                 "contiguous");
  EXPECT_INVALID(ops::Softmax(stream(), halves_, x_), "y is f16");
  EXPECT_INVALID(ops::Softmax(stream(), y_, x_, {NAN}), "finite");
  EXPECT_INVALID(ops::Softmax(stream(), y_, x_, {1, halves_}), "the mask is f16");
  EXPECT_INVALID(ops::Softmax(stream(), y_, x_, {1, integers_.Vector()}), "does not broadcast");
  EXPECT_INVALID(ops::Softmax(stream(), y_, x_, {1, y_}), "overlaps");
  EXPECT_INVALID(ops::Softmax(stream(), y_.Vector(), x_.Vector(), {1, {}, true}), "queries");
}

TEST_F(TensorRefusalTest, ConcatAndGathers) {
  const TensorView row = x_.view().Slice(0, 0, 1);
  EXPECT_INVALID(ops::Concat(stream(), y_, {}, 0), "no parts");
  EXPECT_INVALID(ops::Concat(stream(), y_, {x_}, 2), "has no axis 2");
  EXPECT_INVALID(ops::Concat(stream(), y_, {row, row}, 0), "add up to less");
  EXPECT_INVALID(ops::Concat(stream(), y_, {row, x_}, 0), "add up to more");
  EXPECT_INVALID(ops::Concat(stream(), y_, {row}, 1), "part 0 is");
  EXPECT_INVALID(ops::Concat(stream(), y_, {y_}, 0), "overlaps");
  std::vector<TensorView> many(12, x_.Vector().Slice(0, 0, 1));
  many.back() = halves_.Vector().Slice(0, 0, 1);
  EXPECT_INVALID(ops::Concat(stream(), y_.Vector(), many, 0), "part 11 is f16");

  const TensorView three = integers_.view().Select(1, 0);
  EXPECT_INVALID(ops::IndexSelect(stream(), y_, x_, three, 1), "must be i32[4]");
  EXPECT_INVALID(ops::IndexSelect(stream(), y_, x_.view().Slice(1, 0, 1), three, 0), "axis 1 must");
  EXPECT_INVALID(ops::IndexSelect(stream(), y_, halves_, three, 0), "one dtype");
  EXPECT_INVALID(ops::IndexSelect(stream(), y_, y_, three, 0), "overlaps");
  EXPECT_INVALID(ops::Gather(stream(), y_, x_, x_, 0), "indices is f32");
  EXPECT_INVALID(ops::Gather(stream(), y_, x_, three, 0), "y's rank");
  EXPECT_INVALID(ops::Gather(stream(), y_, x_, integers_, -3), "has no axis -3");
}

// The last part is beyond those that the first kernel copies.
TEST_F(TensorRefusalTest, ConcatOfAFreedLastPart) {
  std::vector<TensorView> parts(12, x_.Vector().Slice(0, 0, 1));
  {
    const Matrix freed = Floats(1, {1});
    parts.back() = freed.Vector();
  }
  EXPECT_ERROR(ops::Concat(stream(), y_.Vector(), parts, 0), Code::kUseAfterFree, "Concat");
}

TEST_F(TensorRefusalTest, Reductions) {
  const TensorView three = y_.view().Select(1, 0);
  EXPECT_INVALID(ops::Sum(stream(), three, x_, 0), "must be [1, 4]");
  EXPECT_INVALID(ops::Sum(stream(), three, x_, ops::kAllAxes), "must be [1, 1]");
  EXPECT_INVALID(ops::Sum(stream(), three, x_, 2), "has no axis 2");
  EXPECT_INVALID(ops::Sum(stream(), three, y_, 1), "overlaps");
  EXPECT_INVALID(ops::Sum(stream(), three, integers_, 1), "x is i32");
  EXPECT_INVALID(ops::Mean(stream(), halves_.view().Select(1, 0), x_, 1), "x's dtype");
  EXPECT_INVALID(ops::ArgMax(stream(), three, x_, 1), "must be i32");
  EXPECT_INVALID(ops::Max(stream(), three, x_.view().Slice(1, 0, 0), 1), "no maximum");
  EXPECT_INVALID(ops::ArgMax(stream(), integers_.Vector().Select(0, 0),
                             x_.view().Broadcast({1 << 30, 3, 4}), ops::kAllAxes),
                 "cannot index");
}

TEST_F(TensorOperatorTest, SlicesOfOneTensorOnAnInnerAxisDoNotOverlap) {
  const Matrix both = Floats(4, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  const TensorView cube = both.view().Reshape({2, 2, 3});
  ASSERT_OK(ops::Multiply(stream(), cube.Slice(2, 0, 1), cube.Slice(2, 0, 1), cube.Slice(2, 2, 1)));
  EXPECT_INVALID(ops::Convert(stream(), cube.Slice(2, 0, 2), cube.Slice(2, 1, 2)), "overlaps");
  EXPECT_EQ(both.Read(), (Numbers{3, 2, 3, 24, 5, 6, 63, 8, 9, 120, 11, 12}));
}

TEST_F(TensorOperatorTest, AcceptedViewsShareNoElement) {
  // Every pair of [2, 3] views with small strides and starts, against their elements' positions.
  const Matrix memory = Floats(1, Numbers(64, 0));
  const auto view_of = [&](int code, uint64_t& used) {
    const int64_t start = code % 4;
    const int64_t outer = code / 4 % 7 + 1;
    const int64_t inner = code / 28 + 1;
    for (int i = 0; i < 6; ++i) used |= uint64_t{1} << (start + i / 3 * outer + i % 3 * inner);
    return TensorView(memory.Vector().Slice(0, start, 60).memory(), DType::kF32, {2, 3},
                      {outer, inner});
  };
  int accepted = 0;
  for (int pair = 0; pair < 112 * 112; ++pair) {
    uint64_t written = 0;
    uint64_t read = 0;
    if (!ops::Convert(stream(), view_of(pair / 112, written), view_of(pair % 112, read)).ok()) {
      continue;
    }
    ++accepted;
    ASSERT_EQ(written & read, 0U) << pair;
  }
  EXPECT_GT(accepted, 100);
}

TEST_F(TensorOperatorTest, DividingByANumberRoundsAsDivisionDoes) {
  for (const DType dtype : {DType::kF16, DType::kBf16}) {
    Numbers values(1 << 16);
    for (uint32_t bits = 0; bits < values.size(); ++bits) values[bits] = Decode(dtype, bits);
    const Matrix x = MatrixOf(dtype, 1, values);
    const Matrix y(stream(), dtype, 1, 1 << 16);
    for (const float divisor : {49.0F, -0.3F, 6.0F, 1e-40F, 3e38F}) {
      ASSERT_OK(ops::Divide(stream(), y, x.view(), divisor));
      Numbers expected = values;
      for (double& value : expected) value = RoundTo(dtype, static_cast<float>(value) / divisor);
      EXPECT_TRUE(Matches(y.Read(), expected)) << DTypeName(dtype) << " / " << divisor;
    }
  }
}

TEST_F(TensorOperatorTest, SoftmaxGivesZerosForAFullyMaskedRow) {
  const Matrix x = Floats(3, {kNan, 1, 0, kNan, 2, 2});
  const Matrix y(stream(), DType::kF32, 3, 2);
  ASSERT_OK(ops::Softmax(stream(), y, x, {1, {}, /*causal=*/true}));
  EXPECT_TRUE(Matches(y.Read(), {0, 0, 1, 0, 0.5, 0.5}, {0, 1e-6}));
  const Matrix mask = MatrixOf(DType::kI32, 3, {0, 1, 0});
  ASSERT_OK(ops::Softmax(stream(), y, x, {1, mask}));
  EXPECT_TRUE(Matches(y.Read(), {0, 0, kNan, kNan, 0, 0}));
}

TEST_F(TensorOperatorTest, ArgMaxTakesTheFirstOfEqualsAndOfNans) {
  const Matrix x =
      Floats(4, {1, 3, 3, kInfinity, kNan, kNan, -0.0, 0, -1, -kInfinity, -kInfinity, -kInfinity});
  const Matrix y(stream(), DType::kI32, 4, 1);
  ASSERT_OK(ops::ArgMax(stream(), y, x, -1));
  EXPECT_EQ(y.Read(), (Numbers{1, 1, 0, 0}));
}

TEST_F(TensorOperatorTest, LongSumsOfEqualTermsStayAccurate) {
  // A running f32 sum of these would be off by a part in a hundred.
  const Matrix tenth = Floats(1, {0.1F});
  const Matrix y(stream(), DType::kF32, 1, 1);
  ASSERT_OK(ops::Mean(stream(), y, tenth.view().Broadcast({1, 1 << 20}), 1));
  EXPECT_TRUE(Matches(y.Read(), {0.1}, {0, 2e-5}));
}

}  // namespace
}  // namespace reprise::test
