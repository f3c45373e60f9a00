#include "ops/harness.h"

namespace reprise::test {
namespace {

using ops::Activation;
using ops::NormKind;

using LinearTest = OpTest;

TEST_F(LinearTest, ActivationsHoldOverTheirWholeRange) {
  Numbers values = {-1e30, -1000, -90, -20, 0, 20, 90, 1000, 1e30, kNan};
  for (int i = -64; i <= 64; ++i) values.push_back(i / 8.0);
  const auto count = static_cast<int64_t>(values.size());
  const ops::Weight weight = WeightOf(DType::kF32, {count, 1}, values);
  const Matrix one = MatrixOf(DType::kF32, 1, {1});
  for (const Activation activation :
       {Activation::kSilu, Activation::kGeluTanh, Activation::kGeluErf}) {
    const Matrix y = MatrixOf(DType::kF32, 1, Numbers(count, 7));
    ops::LinearOptions options;
    options.activation = activation;
    ASSERT_OK(ops::Linear(stream(), y, one, weight, options));
    Numbers expected = values;
    for (double& value : expected) value = ReferenceActivation(activation, value);
    EXPECT_TRUE(Matches(y.Read(), expected, {2e-6, 2e-6})) << static_cast<int>(activation);
  }
}

TEST_F(LinearTest, NanStaysInItsOwnRowAndColumn) {
  for (const DType dtype : kFloatTypes) {
    for (const int64_t inputs : {5, 6, 64}) {
      for (const int64_t rows : {3, 20}) {
        Numbers x(rows * inputs, 1);
        Numbers weights(3 * inputs, 1);
        x[inputs] = weights[inputs] = kNan;
        Numbers expected(rows * 3, static_cast<double>(inputs));
        for (int64_t i = 0; i < rows * 3; ++i) {
          if (i / 3 == 1 || i % 3 == 1) expected[i] = kNan;
        }
        const Matrix y = MatrixOf(dtype, rows, Numbers(rows * 3, 7));
        ASSERT_OK(ops::Linear(stream(), y, MatrixOf(dtype, rows, x),
                              WeightOf(dtype, {3, inputs}, weights)));
        EXPECT_TRUE(Matches(y.Read(), expected)) << y.view().ToString() << " from " << inputs;
      }
    }
  }
}

TEST_F(LinearTest, Fp16NormAndSumsDoNotOverflow) {
  constexpr int64_t kInputs = 576;
  const ops::Weight large = WeightOf(DType::kF16, {2, kInputs}, Numbers(2 * kInputs, 256));
  const ops::Weight scale = WeightOf(DType::kF16, {kInputs}, Numbers(kInputs, 256));
  for (const int64_t rows : {1, 17}) {
    const Matrix x = MatrixOf(DType::kF16, rows, Numbers(rows * kInputs, 300));
    const Matrix y(stream(), DType::kF32, rows, 2);
    ops::LinearOptions options;
    options.norm = {NormKind::kRms, &scale};
    ASSERT_OK(ops::Linear(stream(), y, x, large, options));
    EXPECT_TRUE(Matches(y.Read(), Numbers(2 * rows, 256.0 * 256 * kInputs), {0, 1e-3}));
  }
}

TEST_F(LinearTest, RefusesBadArguments) {
  const Matrix x = MatrixOf(DType::kF32, 2, Numbers(6, 1));
  const Matrix y = MatrixOf(DType::kF32, 2, Numbers(6, 7));
  const ops::Weight weight = WeightOf(DType::kF32, {3, 3}, Numbers(9, 1));
  const auto with = [&](auto change) {
    ops::LinearOptions options;
    change(options);
    return ops::Linear(stream(), y, x, weight, options);
  };
  EXPECT_INVALID(ops::Linear(stream(), y, x, ops::Weight()), "the weight");
  EXPECT_INVALID(ops::Linear(stream(), y, x.view().Slice(1, 0, 2), weight), "the weight");
  EXPECT_INVALID(ops::Linear(stream(), y, x, WeightOf(DType::kF16, {3, 3}, Numbers(9, 1))),
                 "the weight");
  EXPECT_INVALID(ops::Linear(stream(), y.view().Slice(0, 0, 1), x, weight), "y is");
  EXPECT_INVALID(ops::Linear(stream(), y, x.view().Transpose(0, 1), weight), "x is");
  EXPECT_INVALID(ops::Linear(stream(), y, y, weight), "overlaps");
  EXPECT_INVALID(with([](auto& options) { options.gated = true; }), "even number");
  EXPECT_INVALID(with([&](auto& options) { options.bias = &weight; }), "the bias");
  EXPECT_INVALID(with([&](auto& options) { options.residual = weight.view(); }), "the residual");
  EXPECT_INVALID(with([](auto& options) { options.norm.kind = NormKind::kRms; }), "norm's weight");
  EXPECT_TRUE(Matches(y.Read(), Numbers(6, 7)));
}

}  // namespace
}  // namespace reprise::test
