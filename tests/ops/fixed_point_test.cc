// The CPU multiplies int8 and int4 codes by a few rows of x in fixed point. These are the inputs
// on which that could differ from floating point.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "ops/harness.h"

namespace reprise::test {
namespace {

using ops::WeightFormat;

class FixedPointInputs : public OpTest,
                         public testing::WithParamInterface<std::tuple<WeightFormat, DType, int>> {
 protected:
  // Two whole groups and a part of one.
  static constexpr int64_t kInputs = 352;
  static constexpr int64_t kOutputs = 7;

  void SetUp() override {
    if (stream().device().backend() != "cpu") GTEST_SKIP() << "only the CPU uses fixed point";
    const ops::Weight plain =
        WeightOf(dtype(), {kOutputs, kInputs}, Random(dtype(), kOutputs * kInputs, 0x1p-10));
    weight_ = ValueOf(ops::Weight::Encode(stream(), plain.view(), {std::get<0>(GetParam())}));
    // Each one-hot row reads a column's weights, which DecodeWeight would round to the dtype.
    for (int64_t column = 0; column < kInputs; ++column) {
      Numbers x(rows() * kInputs);
      x[column] = 1;
      columns_.push_back(Multiply(x));
    }
  }

  static DType dtype() { return std::get<1>(GetParam()); }
  static int64_t rows() { return std::get<2>(GetParam()); }

  Numbers Multiply(const Numbers& x) const {
    const Matrix y(stream(), DType::kF32, rows(), kOutputs);
    CheckOk(ops::Linear(stream(), y, MatrixOf(dtype(), rows(), x), weight_));
    return y.Read();
  }

  // Each term may err by the roundings of an fp32 sum, and by `share` of the largest x in its
  // group.
  void ExpectProduct(const Numbers& x, double share) const {
    const Numbers y = Multiply(x);
    for (int64_t i = 0; i < rows() * kOutputs; ++i) {
      const double* const row = &x[i / kOutputs * kInputs];
      double sum = 0;
      double bound = 0;
      for (int64_t c = 0; c < kInputs; ++c) {
        const double weight = columns_[c][i % kOutputs];
        const double* const group = row + c / 128 * 128;
        const auto [least, most] = std::minmax_element(group, std::min(group + 128, row + kInputs));
        sum += weight * row[c];
        bound += std::abs(weight) * (0x1p-19 * std::abs(row[c]) + share * std::max(-*least, *most));
      }
      EXPECT_NEAR(y[i], sum, bound) << "at " << i;
    }
  }

  ops::Weight weight_;
  std::vector<Numbers> columns_;
};

TEST_P(FixedPointInputs, AnOutlierCostsItsGroupNoMoreThanTheStatedShare) {
  for (const int64_t column : {0, 127, 128, 351}) {
    Numbers x = Random(dtype(), rows() * kInputs);
    x[column] = -0x1p14;
    ExpectProduct(x, dtype() == DType::kBf16 ? 0x1p-15 : 0x1p-30);
  }
}

TEST_P(FixedPointInputs, ValuesOfLikeSizeAreExactFromTheSmallestToTheLargest) {
  const bool bf16 = dtype() == DType::kBf16;
  const double fullest = bf16 ? 2 - 0x1p-7 : 2 - 0x1p-10;
  for (const double size : {bf16 ? 0x1p-100 : 0x1p-14, 1.0, bf16 ? 0x1p112 : 0x1p15}) {
    // With every bit set and one sign, the sums of integers are at their largest.
    for (const double sign : {-1.0, 1.0}) {
      ExpectProduct(Numbers(rows() * kInputs, sign * fullest * size), 0);
    }
  }
  ExpectProduct(Numbers(rows() * kInputs), 0);
}

TEST_P(FixedPointInputs, WhatIsNotFiniteReachesAllOfItsRowAndNoOther) {
  for (const double value : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
    Numbers x = Random(dtype(), rows() * kInputs);
    x[kInputs - 1] = value;
    const Numbers y = Multiply(x);
    for (int64_t i = 0; i < rows() * kOutputs; ++i) EXPECT_EQ(std::isfinite(y[i]), i >= kOutputs);
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, FixedPointInputs,
                         testing::Combine(testing::Values(WeightFormat::kInt8, WeightFormat::kInt4),
                                          testing::Values(DType::kBf16, DType::kF16),
                                          testing::Values(1, 3)));

}  // namespace
}  // namespace reprise::test
