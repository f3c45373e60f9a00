#include "ops/harness.h"

namespace reprise::test {
namespace {

struct NormCase {
  int64_t rows, width;
  Layout layout;
  bool in_place = false;
  double deviation = 1;
  double mean = 0.5;
};

class NormTest : public OpTest {
 protected:
  void Check(DType dtype, ops::NormKind kind, bool biased, const NormCase& c) {
    SCOPED_TRACE(absl::StrCat(DTypeName(dtype), " ", c.rows, "x", c.width,
                              kind == ops::NormKind::kRms ? " rms" : " layer", " bias ", biased));
    constexpr float kEpsilon = 1e-3F;
    const Numbers values = Random(dtype, c.rows * c.width, c.deviation, c.mean);
    const Numbers scales = Random(dtype, c.width, 0.3, 1);
    const Numbers shifts = Random(dtype, biased ? c.width : 0);
    const ops::Weight weight = WeightOf(dtype, {c.width}, scales);
    const ops::Weight bias = WeightOf(dtype, {c.width}, shifts);
    const Matrix x = MatrixOf(dtype, c.rows, values, c.layout);
    const Matrix separate(stream(), dtype, c.rows, c.width, c.layout);
    const Matrix& y = c.in_place ? x : separate;
    RunAndReplay({&y}, [&] { return ops::Norm(stream(), y, x, {kind, &weight, &bias, kEpsilon}); });
    EXPECT_TRUE(Matches(y.Read(), ReferenceNorm(kind, values, scales, shifts, kEpsilon),
                        {1e-4, 1e-5 + RoundingError(dtype)}));
  }
};

TEST_F(NormTest, MatchesTheReference) {
  const NormCase cases[] = {
      {1, 1, kDense},
      {3, 7, kMisaligned},
      {2, 67, kStrided, true},
      {17, 576, kDense},
      {2, 1024, kMisaligned, true},
      {2, 4096, kStrided},
      {1, 18944, kDense, true},
      {2, 64, kDense, false, 0.01, 0},  // Epsilon outweighs the variance.
      {2, 768, kDense, false, 1, 100},  // A variance taken from raw squares would cancel.
  };
  for (const DType dtype : kFloatTypes) {
    for (const NormCase& c : cases) {
      Check(dtype, ops::NormKind::kRms, false, c);
      Check(dtype, ops::NormKind::kLayer, false, c);
      Check(dtype, ops::NormKind::kLayer, true, c);
    }
  }
}

TEST_F(NormTest, Fp16SquaresDoNotOverflow) {
  Check(DType::kF16, ops::NormKind::kRms, false, {2, 576, kDense, false, 10, 300});
  Check(DType::kF16, ops::NormKind::kLayer, true, {2, 576, kDense, false, 300, 0});
}

TEST_F(NormTest, AcceptsZeroRowsAndRefusesBadArguments) {
  const Matrix x = MatrixOf(DType::kF32, 3, Numbers(12, 7));
  const ops::Weight weight = WeightOf(DType::kF32, {4}, Numbers(4, 1));
  const ops::Weight narrow = WeightOf(DType::kF32, {3}, Numbers(3, 1));
  const TensorView none = x.view().Slice(0, 0, 0);
  EXPECT_OK(ops::RmsNorm(stream(), none, none, weight, 0));
  EXPECT_INVALID(ops::Norm(stream(), x, x, {}), "no kind");
  EXPECT_INVALID(ops::RmsNorm(stream(), x, x, narrow, 0), "weight");
  EXPECT_INVALID(ops::RmsNorm(stream(), x, x, weight, -1), "epsilon");
  EXPECT_INVALID(ops::Norm(stream(), x, x, {ops::NormKind::kRms, &weight, &weight}), "no bias");
  EXPECT_INVALID(ops::RmsNorm(stream(), Matrix(stream(), DType::kF16, 3, 4), x, weight, 0), "y is");
  EXPECT_INVALID(
      ops::RmsNorm(stream(), x.view().Slice(0, 1, 2), x.view().Slice(0, 0, 2), weight, 0),
      "overlaps");
  EXPECT_TRUE(Matches(x.Read(), Numbers(12, 7)));
}

}  // namespace
}  // namespace reprise::test
