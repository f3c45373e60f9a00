#include "ops/harness.h"
#include "reprise/ops/conv2d.h"
#include "reprise/ops/gemm.h"

namespace reprise::test {
namespace {

using MatmulTest = OpTest;

TEST_F(MatmulTest, SeesAnOperandThatTheKernelBeforeWrote) {
  constexpr int64_t kSide = 256;
  const Matrix ones = MatrixOf(DType::kF32, 1, Numbers(kSide, 1));
  const ops::Weight weight =
      WeightOf(DType::kF32, {4 * kSide, kSide}, Numbers(4 * kSide * kSide, 1));
  const Matrix b = MatrixOf(DType::kF32, 1, Numbers(4 * kSide, 0));
  const Matrix c(stream(), DType::kF32, 1, 4);
  RunAndReplay({&b, &c}, [&]() -> absl::Status {
    REPRISE_RETURN_IF_ERROR(ops::Linear(stream(), b, ones, weight));
    return ops::Matmul(stream(), c, ones, b.view().Reshape({4, kSide}).Transpose(0, 1));
  });
  EXPECT_TRUE(Matches(c.Read(), Numbers(4, kSide * kSide)));
}

// Some libraries replay a product wrongly if the rows of its output are far apart.
TEST_F(MatmulTest, WideOutputsReplayAsTheyRun) {
  for (const int64_t columns : {16, 70001}) {
    const Numbers row = Random(DType::kF16, columns);
    const Matrix a = MatrixOf(DType::kF16, 3, {1, 2, 4});
    const Matrix b = MatrixOf(DType::kF16, 1, row);
    const Matrix c = MatrixOf(DType::kF32, 3, Numbers(3 * columns, 1), {70016 - columns, 0});
    RunAndReplay({&c}, [&] { return ops::Matmul(stream(), c, a, b, {2, -3}); });
    Numbers expected;
    for (const double factor : {2, 4, 8}) {
      for (const double value : row) expected.push_back(factor * value - 3);
    }
    EXPECT_TRUE(Matches(c.Read(), expected, {1e-6, 1e-6}));
  }
}

// A GPU multiplies padded copies of these. Each row of a picks one row of b.
TEST_F(MatmulTest, LargeOperandsOfOddSizes) {
  constexpr int64_t kM = 613, kN = 707, kK = 929;
  const Numbers b_values = Random(DType::kF16, kK * kN);
  const Numbers c_values = Random(DType::kF16, kM * kN);
  Numbers a_values(kM * kK, 0);
  for (int64_t row = 0; row < kM; ++row) a_values[row * kK + kK - 1 - row] = 1;
  const Matrix a = MatrixOf(DType::kF16, kM, a_values);
  const Matrix b = MatrixOf(DType::kF16, kK, b_values, kMisaligned);
  const Matrix c = MatrixOf(DType::kF16, kM, c_values, kMisaligned);
  RunAndReplay({&c}, [&] { return ops::Matmul(stream(), c, a, b, {1, 2}); });
  Numbers expected;
  for (int64_t i = 0; i < kM * kN; ++i) {
    expected.push_back(b_values[(kK - 1 - i / kN) * kN + i % kN] + 2 * c_values[i]);
  }
  EXPECT_TRUE(Matches(c.Read(), expected, {1e-6, RoundingError(DType::kF16)}));
}

TEST_F(MatmulTest, RefusesBadArguments) {
  const Matrix a(stream(), DType::kF16, 4, 6);
  const Matrix b(stream(), DType::kF16, 6, 4);
  const Matrix c(stream(), DType::kF16, 4, 4);
  const Matrix other(stream(), DType::kBf16, 6, 4);
  const Matrix spread(stream(), DType::kF16, {4, 4}, {8, 2}, 0);
  const TensorView pair = a.view().Reshape({2, 2, 6});
  EXPECT_INVALID(ops::Matmul(stream(), c, {}, b), "a is");
  EXPECT_INVALID(ops::Matmul(stream(), c, a, b.Vector()), "two axes");
  EXPECT_INVALID(ops::Matmul(stream(), {}, a, b), "two axes");
  EXPECT_INVALID(ops::Matmul(stream(), c, a, other), "a's dtype");
  EXPECT_INVALID(ops::Matmul(stream(), other.view().Slice(0, 0, 4), a, b), "a's dtype");
  EXPECT_INVALID(ops::Matmul(stream(), c, a, a), "[m, k]");
  EXPECT_INVALID(ops::Matmul(stream(), c.view().Slice(0, 0, 2), pair, b), "broadcast");
  EXPECT_INVALID(ops::Matmul(stream(), c.view().Slice(0, 0, 2).Reshape({1, 2, 4}), pair, b),
                 "broadcast");
  EXPECT_INVALID(ops::Matmul(stream(), spread, a, b), "contiguous");
  EXPECT_INVALID(ops::Matmul(stream(), c, a, b, {static_cast<float>(kNan), 0}), "finite");
  EXPECT_INVALID(ops::Matmul(stream(), c, c, c), "overlaps");
}

using Conv2dTest = OpTest;

// One image has 36 MiB of patches, which is more than are made at once.
TEST_F(Conv2dTest, LargeImagesGoInParts) {
  constexpr int64_t kSide = 96;
  constexpr int64_t kTaps = 32;
  constexpr int64_t kInput = kSide + kTaps - 1;
  const Numbers pixels = Random(DType::kF32, 2 * kInput * kInput);
  Numbers taps(kTaps * kTaps, 0);
  taps.back() = 1;
  const ops::Weight weight = WeightOf(DType::kF32, {1, 1, kTaps, kTaps}, taps);
  const ops::Weight bias = WeightOf(DType::kF32, {1}, {3});
  const Matrix x = MatrixOf(DType::kF32, 1, pixels);
  const Matrix y(stream(), DType::kF32, 1, 2 * kSide * kSide);
  ops::Conv2dOptions options;
  options.bias = &bias;
  ASSERT_OK(ops::Conv2d(stream(), y.view().Reshape({2, 1, kSide, kSide}),
                        x.view().Reshape({2, 1, kInput, kInput}), weight, options));
  Numbers expected;
  for (int64_t i = 0; i < 2 * kInput * kInput; ++i) {
    if (i % kInput >= kTaps - 1 && i / kInput % kInput >= kTaps - 1) {
      expected.push_back(pixels[i] + 3);
    }
  }
  EXPECT_TRUE(Matches(y.Read(), expected, {1e-6, 1e-6}));
}

TEST_F(Conv2dTest, RefusesBadArguments) {
  const Matrix input(stream(), DType::kF32, 1, 100);
  const Matrix output(stream(), DType::kF32, 1, 18);
  const TensorView x = input.view().Reshape({1, 4, 5, 5});
  const TensorView y = output.view().Reshape({1, 2, 3, 3});
  const ops::Weight weight = WeightOf(DType::kF32, {2, 4, 3, 3}, Numbers(72, 0));
  const auto with = [&](auto change) {
    ops::Conv2dOptions options;
    change(options);
    return ops::Conv2d(stream(), y, x, weight, options);
  };
  EXPECT_OK(with([](auto& /*options*/) {}));
  EXPECT_INVALID(with([](auto& options) { options.groups = 0; }), "must divide");
  EXPECT_INVALID(with([](auto& options) { options.groups = 4; }), "must divide");
  EXPECT_INVALID(with([](auto& options) { options.groups = 2; }), "the weight is");
  EXPECT_INVALID(with([](auto& options) { options.stride[1] = 0; }), "the stride is 0");
  EXPECT_INVALID(with([](auto& options) { options.padding[0] = -1; }), "the padding -1");
  EXPECT_INVALID(with([](auto& options) { options.padding[0] = INT64_MAX; }), "below 2^31");
  EXPECT_INVALID(with([](auto& options) { options.dilation[0] = 3; }), "does not fit");
  EXPECT_INVALID(with([](auto& options) { options.padding[1] = 1; }), "f32[1, 2, 3, 5]");
  EXPECT_INVALID(with([&](auto& options) { options.bias = &weight; }), "the bias is");
  EXPECT_INVALID(ops::Conv2d(stream(), y, input, weight), "x is");
  EXPECT_INVALID(ops::Conv2d(stream(), y, x, ops::Weight()), "the weight is");
  EXPECT_INVALID(ops::Conv2d(stream(), y.Transpose(2, 3), x, weight), "channels first");
  EXPECT_INVALID(
      ops::Conv2d(stream(), input.Vector().Slice(0, 0, 18).Reshape(y.shape()), x, weight),
      "overlaps");
}

}  // namespace
}  // namespace reprise::test
