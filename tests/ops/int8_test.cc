#include <cmath>
#include <numeric>

#include "ops/harness.h"

namespace reprise::test {
namespace {

class Int8Operators : public OpTest {
 protected:
  Matrix Codes(int64_t rows, int64_t columns) const {
    return MatrixOf(DType::kI8, rows, Numbers(rows * columns, 7));
  }
  Matrix Floats(int64_t rows, int64_t columns) const {
    return MatrixOf(DType::kF32, rows, Numbers(rows * columns, 7));
  }
};

TEST_F(Int8Operators, CodesRoundToEvenAndSaturate) {
  for (const DType dtype : kFloatTypes) {
    const Matrix x = MatrixOf(dtype, 1, {1, 3, 5, -1, -3, 253, 255, -60000});
    const Matrix codes = Codes(1, 8);
    const Matrix scale = Floats(1, 1);
    ops::QuantiseOptions options;
    options.static_scale = 2;
    ASSERT_OK(ops::Quantise(stream(), codes, scale.Vector(), x, options));
    EXPECT_TRUE(Matches(codes.Read(), {0, 2, 2, 0, -2, 126, 127, -127}));
    EXPECT_TRUE(Matches(scale.Read(), {2}));
  }
}

TEST_F(Int8Operators, ScalesHoldOverTheWholeRange) {
  const Matrix x = MatrixOf(DType::kF32, 3, {0x1.fp127, -0x1.fp125, 0x1p-122, -0x1p-124, 0, -0.0});
  const Matrix codes = Codes(3, 2);
  const Matrix scales = Floats(1, 3);
  ASSERT_OK(ops::Quantise(stream(), codes, scales.Vector(), x));
  EXPECT_TRUE(Matches(codes.Read(), {127, -32, 16, -4, 0, 0}));
  EXPECT_TRUE(Matches(scales.Read(), {0x1.fp127 / 127, 0x1p-126, 0x1p-126}, {0, 1e-6}));
}

// The recipe of docs/operators/int8.md.
TEST_F(Int8Operators, SmoothingSavesAProductFromOutlyingColumns) {
  constexpr int64_t kRows = 4;
  constexpr int64_t kInputs = 64;
  constexpr int64_t kOutputs = 24;
  Numbers x_values = Random(DType::kBf16, kRows * kInputs);
  for (int64_t row = 0; row < kRows; ++row) x_values[row * kInputs + 5] = 256;
  const Numbers weight_values = Random(DType::kBf16, kOutputs * kInputs);
  const Matrix x = MatrixOf(DType::kBf16, kRows, x_values);
  const Matrix plain = MatrixOf(DType::kBf16, kOutputs, weight_values);
  const auto error_with = [&](double factor) {
    Numbers factors(kInputs, 1);
    factors[5] = factor;
    const ops::Weight s = WeightOf(DType::kF32, {kInputs}, factors);
    factors[5] = 1 / factor;
    const ops::Weight inverse_s = WeightOf(DType::kF32, {kInputs}, factors);
    ops::QuantiseOptions options;
    options.smoothing = &s;
    ops::Weight weight_scales;
    const ops::Weight weight = ValueOf(ops::Weight::Create(
        stream(), DType::kI8, {kOutputs, kInputs}, [&](const TensorView& codes) {
          REPRISE_ASSIGN_OR_RETURN(
              weight_scales,
              ops::Weight::Create(stream(), DType::kF32, {kOutputs}, [&](const TensorView& scales) {
                return ops::Quantise(stream(), codes, scales, plain, options);
              }));
          return absl::OkStatus();
        }));
    const Matrix codes = Codes(kRows, kInputs);
    const Matrix scales = Floats(1, kRows);
    const Matrix y = Floats(kRows, kOutputs);
    options.smoothing = &inverse_s;
    CheckOk(ops::Quantise(stream(), codes, scales.Vector(), x, options));
    CheckOk(ops::Int8Linear(stream(), y, codes, weight, {scales.Vector(), &weight_scales}));
    const Numbers actual = y.Read();
    double squares = 0;
    for (int64_t i = 0; i < kRows * kOutputs; ++i) {
      const double* const row = &x_values[i / kOutputs * kInputs];
      const double exact =
          std::inner_product(row, row + kInputs, &weight_values[i % kOutputs * kInputs], 0.0);
      squares += std::pow(actual[i] - exact, 2);
    }
    return std::sqrt(squares / (kRows * kOutputs));
  };
  // The results are about 256 in size.
  EXPECT_LT(error_with(16), 1);
  EXPECT_GT(error_with(1), 3);
}

TEST_F(Int8Operators, QuantiseRefusesBadArguments) {
  const Matrix x = Floats(2, 4);
  const Matrix other = Floats(2, 4);
  const Matrix codes = Codes(2, 4);
  const Matrix pair = Floats(1, 2);
  const TensorView scales = pair.Vector();
  const ops::Weight half = WeightOf(DType::kF16, {4}, Numbers(4, 1));
  const auto with = [&](auto change) {
    ops::QuantiseOptions options;
    change(options);
    return ops::Quantise(stream(), codes, scales, x, options);
  };
  EXPECT_INVALID(ops::Quantise(stream(), codes, scales, codes), "x is");
  EXPECT_INVALID(ops::Quantise(stream(), other, scales, x), "codes is");
  EXPECT_INVALID(ops::Quantise(stream(), codes, {}, x), "scales is");
  EXPECT_INVALID(ops::Quantise(stream(), codes, x.Vector().Slice(0, 0, 2), x), "overlaps");
  EXPECT_INVALID(
      ops::Quantise(stream(), {x.view().memory().Slice(0, 8), DType::kI8, {2, 4}}, scales, x),
      "overlaps");
  EXPECT_INVALID(ops::Quantise(stream(), codes, scales, x.view().Slice(1, 0, 0)), "no columns");
  EXPECT_INVALID(with([&](auto& options) { options.sum = other; }), "the residual");
  EXPECT_INVALID(with([&](auto& options) { options.smoothing = &half; }), "smoothing");
  EXPECT_INVALID(with([](auto& options) { options.norm.kind = ops::NormKind::kRms; }),
                 "norm's weight");
  for (const double scale : {-1.0, 1e-40, 3e38, kInfinity, kNan}) {
    EXPECT_INVALID(with([&](auto& options) { options.static_scale = static_cast<float>(scale); }),
                   "static_scale");
  }
  EXPECT_TRUE(Matches(codes.Read(), Numbers(8, 7)));
}

TEST_F(Int8Operators, ProductsAndDequantiseRefuseBadArguments) {
  const Matrix x = Codes(2, 32);
  const Matrix y = Floats(2, 3);
  const Matrix wide = Floats(2, 32);
  const Matrix sums(stream(), DType::kI32, 2, 3);
  const ops::Weight weight = WeightOf(DType::kI8, {3, 32}, Numbers(96, 1));
  const ops::Weight floats = WeightOf(DType::kF32, {3, 32}, Numbers(96, 1));
  const ops::Weight half = WeightOf(DType::kF16, {3}, Numbers(3, 1));
  const ops::Weight encoded =
      ValueOf(ops::Weight::Encode(stream(), floats.view(), {ops::WeightFormat::kInt8}));
  EXPECT_INVALID(ops::Int8Linear(stream(), y, wide, weight), "x is");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, x, floats), "the weight");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, x, encoded), "make an i8 one with Quantise");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, x, ops::Weight()), "the weight");
  EXPECT_INVALID(ops::Int8Linear(stream(), Codes(2, 3), x, weight), "y is");
  EXPECT_INVALID(ops::Int8Linear(stream(), wide, x, weight), "y is");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, x.view().Slice(0, 0, 1).Broadcast({2, 32}), weight),
                 "rows overlap");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, Codes(1, ops::kMostInt8Inputs + 1), weight),
                 "i32 holds its sums");
  EXPECT_INVALID(ops::Int8Linear(stream(), sums, x, weight, {{}, nullptr, &half}), "no scales");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, x, weight, {wide.Vector()}), "row_scales");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, x, weight, {y.Vector().Slice(0, 0, 2)}), "overlaps");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, x, weight, {{}, &half}), "column_scales");
  EXPECT_INVALID(ops::Int8Linear(stream(), y, x, weight, {{}, nullptr, &half}), "the bias");
  EXPECT_INVALID(ops::Dequantise(stream(), wide, wide, {}), "x is");
  EXPECT_INVALID(ops::Dequantise(stream(), sums, sums, {}), "y is");
  EXPECT_INVALID(ops::Dequantise(stream(), y, x, {}), "y is");
  EXPECT_TRUE(Matches(y.Read(), Numbers(6, 7)));
}

TEST_F(Int8Operators, OthersRefuseI8) {
  const Matrix x = Codes(2, 2);
  const Matrix y = Codes(2, 2);
  const Matrix floats = Floats(2, 2);
  const Matrix indices = MatrixOf(DType::kI32, 2, {0, 1, 1, 0});
  const TensorView pair = indices.view().Select(0, 0);
  const ops::Weight weight = WeightOf(DType::kI8, {2, 2}, Numbers(4, 1));
  const TensorView parts[] = {x};
  EXPECT_INVALID(ops::Convert(stream(), floats, x), "Dequantise");
  EXPECT_INVALID(ops::Convert(stream(), y, floats), "Quantise");
  EXPECT_INVALID(ops::Concat(stream(), y, parts, 0), "i8");
  EXPECT_INVALID(ops::Gather(stream(), y, x, indices, 0), "i8");
  EXPECT_INVALID(ops::IndexSelect(stream(), y, x, pair, 0), "i8");
  EXPECT_INVALID(ops::Add(stream(), y, x.view(), 1), "i8");
  EXPECT_INVALID(ops::Sum(stream(), floats.view().Select(0, 0), x, 0), "i8");
  EXPECT_INVALID(ops::Softmax(stream(), floats, floats, {1, x}), "i8");
  EXPECT_INVALID(ops::Argsort(stream(), indices, x), "i8");
  EXPECT_INVALID(ops::Matmul(stream(), floats, x, x), "i8");
  EXPECT_INVALID(ops::Linear(stream(), floats, x, weight), "i8");
  EXPECT_INVALID(ops::Embed(stream(), y, pair, weight), "i8");
  EXPECT_INVALID(ops::FillNormal(stream(), y, 0, 0, 1), "i8");
  EXPECT_TRUE(Matches(y.Read(), Numbers(4, 7)));
}

TEST_F(Int8Operators, PagesOfI8AreCopiedAsBytes) {
  const Matrix cache = MatrixOf(DType::kI8, 3, {1, 2, -3, 4, 5, 6, 7, 8, 9}, kMisaligned);
  ASSERT_OK(ops::CopyPages(stream(), cache, Integers({0, 2})));
  EXPECT_TRUE(Matches(cache.Read(), {1, 2, -3, 4, 5, 6, 1, 2, -3}));
}

}  // namespace
}  // namespace reprise::test
