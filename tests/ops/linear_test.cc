#include <cmath>
#include <string>

#include "ops/harness.h"

namespace reprise::test {
namespace {

using ops::Activation;
using ops::NormKind;

enum class Residual : uint8_t { kNone, kSeparate, kInPlace };

struct Fusion {
  const char* name;
  NormKind norm = NormKind::kNone;
  bool biased = false;  // The product, and a layer norm too.
  Activation activation = Activation::kNone;
  bool gated = false;
  Residual residual = Residual::kNone;
  bool f32_output = false;
};

// Those that models use come first.
constexpr Fusion kFusions[] = {
    {"qkv", NormKind::kRms},
    {"down", NormKind::kNone, false, Activation::kNone, false, Residual::kInPlace},
    {"gate", NormKind::kRms, false, Activation::kSilu, true},
    {"logits", NormKind::kRms, false, Activation::kNone, false, Residual::kNone, true},
    {"gelu", NormKind::kLayer, true, Activation::kGeluTanh},
    {"biased down", NormKind::kNone, true, Activation::kNone, false, Residual::kInPlace},
    {"biased qkv", NormKind::kRms, true},
    {"plain"},
    {"sums", NormKind::kNone, false, Activation::kNone, false, Residual::kNone, true},
    {"erf", NormKind::kNone, true, Activation::kGeluErf, false, Residual::kSeparate, true},
    {"bare gate", NormKind::kNone, true, Activation::kNone, true, Residual::kSeparate},
    {"everything", NormKind::kLayer, true, Activation::kGeluErf, true, Residual::kInPlace},
    {"unbiased layer", NormKind::kLayer, false, Activation::kSilu},
};
constexpr const Fusion& kPlainSums = kFusions[8];

struct LinearShape {
  int64_t rows, inputs, width;
  Layout layout = kDense;
};

// The parameters of one Linear call, on the host and on the device. Its sums are about 1 in size.
class LinearLayer {
 public:
  LinearLayer(OpTest& test, DType dtype, const Fusion& fusion, int64_t inputs, int64_t width)
      : fusion_(fusion), inputs_(inputs), width_(width) {
    const int64_t outputs = fusion.gated ? 2 * width : width;
    const auto make = [&](Parameter& parameter, bool wanted, Dims shape, double deviation,
                          double mean) {
      const int64_t count = shape[0] * (shape.size() == 2 ? shape[1] : 1);
      parameter.host = test.Random(dtype, wanted ? count : 0, deviation, mean);
      parameter.device = test.WeightOf(dtype, shape, parameter.host);
    };
    make(weight_, true, {outputs, inputs}, 1 / std::sqrt(inputs), 0);
    make(bias_, fusion.biased, {outputs}, 0.5, 0);
    make(scale_, fusion.norm != NormKind::kNone, {inputs}, 0.3, 1);
    make(shift_, fusion.norm == NormKind::kLayer && fusion.biased, {inputs}, 0.3, 0);
  }

  absl::Status Run(StreamView stream, const TensorView& y, const TensorView& x,
                   const TensorView& residual) const {
    return ops::Linear(stream, y, x, weight_.device,
                       {{fusion_.norm, &scale_.device, &shift_.device, kEpsilon},
                        &bias_.device,
                        fusion_.activation,
                        fusion_.gated,
                        fusion_.residual == Residual::kNone ? TensorView() : residual});
  }

  Numbers Reference(const Numbers& x, const Numbers& residual) const {
    const Numbers normed = ReferenceNorm(fusion_.norm, x, scale_.host, shift_.host, kEpsilon);
    Numbers y;
    for (size_t start = 0; start < x.size(); start += inputs_) {
      const auto sum = [&](int64_t output) {
        double total = fusion_.biased ? bias_.host[output] : 0;
        for (int64_t i = 0; i < inputs_; ++i) {
          total += normed[start + i] * weight_.host[output * inputs_ + i];
        }
        return total;
      };
      for (int64_t j = 0; j < width_; ++j) {
        y.push_back(ReferenceActivation(fusion_.activation, sum(j)) *
                        (fusion_.gated ? sum(width_ + j) : 1) +
                    (fusion_.residual == Residual::kNone ? 0 : residual[y.size()]));
      }
    }
    return y;
  }

 private:
  static constexpr float kEpsilon = 0.05F;  // Large enough to show if it is left out.

  struct Parameter {
    Numbers host;
    ops::Weight device;
  };

  Fusion fusion_;
  int64_t inputs_, width_;
  Parameter weight_, bias_, scale_, shift_;
};

class LinearTest : public OpTest {
 protected:
  void Check(DType dtype, const Fusion& fusion, const LinearShape& shape, bool replay = false) {
    SCOPED_TRACE(absl::StrCat(DTypeName(dtype), " ", fusion.name, ": ", shape.rows, " rows, ",
                              shape.inputs, " inputs, width ", shape.width, ", gap ",
                              shape.layout.gap));
    const LinearLayer layer(*this, dtype, fusion, shape.inputs, shape.width);
    const Numbers inputs =
        Random(dtype, shape.rows * shape.inputs, fusion.norm == NormKind::kNone ? 1 : 2, 0.25);
    const Numbers added = Random(dtype, shape.rows * shape.width);
    const DType y_dtype = fusion.f32_output ? DType::kF32 : dtype;
    const Matrix x = MatrixOf(dtype, shape.rows, inputs, shape.layout);
    const Matrix residual = MatrixOf(dtype, shape.rows, added, shape.layout);
    const Matrix separate(stream(), y_dtype, shape.rows, shape.width,
                          {2 * shape.layout.gap, shape.layout.offset});
    const Matrix& y = fusion.residual == Residual::kInPlace ? residual : separate;
    const auto run = [&] { return layer.Run(stream(), y, x, residual); };
    if (replay) {
      RunAndReplay({&y}, run);
    } else {
      ASSERT_OK(run());
    }
    // Sums are fp32 and y is rounded once. A norm's result may be rounded to the dtype as well,
    // and a gate magnifies that.
    const double slack =
        1e-4 + (fusion.norm == NormKind::kNone ? 0 : (fusion.gated ? 8 : 4) * RoundingError(dtype));
    EXPECT_TRUE(
        Matches(y.Read(), layer.Reference(inputs, added), {slack, slack + RoundingError(y_dtype)}));
  }
};

TEST_F(LinearTest, EveryOptionAtEveryRowCount) {
  int turn = 0;
  for (const DType dtype : kFloatTypes) {
    for (const Fusion& fusion : kFusions) {
      for (const int64_t rows : {1, 2, 3, 4, 5, 17}) {
        Check(dtype, fusion, {rows, 576, 10});
        Check(dtype, fusion, {rows, 67, 7, kLayouts[++turn % 3]});
      }
      ++turn;
    }
  }
}

// Kernels choose their paths by shape. Each size meets every row count and every model's fusion.
TEST_F(LinearTest, EveryInputSize) {
  constexpr int64_t kRows[] = {1, 2, 3, 4, 5, 17};
  constexpr int64_t kWidths[] = {1, 3, 8, 13, 18};
  int turn = 0;
  for (const DType dtype : kFloatTypes) {
    for (const int64_t inputs :
         {1, 8, 66, 768, 1024, 1536, 2048, 2560, 3072, 4096, 8192, 14336, 18944}) {
      Check(dtype, kPlainSums, {1, inputs, 5});
      for (int i = 0; i < 7; ++i, ++turn) {
        Check(dtype, kFusions[i], {1, inputs, kWidths[turn % 5]});
        Check(dtype, kFusions[i], {kRows[turn % 6], inputs, kWidths[turn % 3]});
      }
    }
  }
}

TEST_F(LinearTest, StridedAndMisalignedViews) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : {kStrided, kMisaligned}) {
      for (const int64_t rows : {1, 3, 19}) {
        for (int i = 0; i < 5; ++i) Check(dtype, kFusions[i], {rows, 1024, 9, layout});
      }
    }
  }
}

TEST_F(LinearTest, ManyRowsAndManyOutputs) {
  const LinearShape shapes[] = {{1, 64, 1031},
                                {4, 128, 259},
                                {9, 96, 37},
                                {16, 256, 50},
                                {33, 1100, 17},
                                {64, 64, 96},
                                {131, 40, 53, kMisaligned},
                                {300, 24, 7, kStrided}};
  for (const DType dtype : kFloatTypes) {
    for (const LinearShape& shape : shapes) {
      for (const Fusion& fusion : {kFusions[1], kFusions[2], kPlainSums}) {
        Check(dtype, fusion, shape);
      }
    }
  }
}

TEST_F(LinearTest, ReplayEqualsEager) {
  for (const Fusion& fusion : kFusions) {
    for (const int64_t rows : {1, 4, 17}) {
      Check(kFloatTypes[rows % 3], fusion, {rows, 576, 21}, /*replay=*/true);
    }
  }
}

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

// Kernels may overlap their neighbours, so each link reads what the last one wrote and overwrites
// what it read. Waiting after every call gives the bits to expect.
TEST_F(LinearTest, ChainOfDependentCalls) {
  constexpr int64_t kHidden = 64;
  constexpr int64_t kInner = 96;
  for (const DType dtype : kFloatTypes) {
    for (const int64_t rows : {1, 3, 17}) {
      const LinearLayer up(*this, dtype, kFusions[2], kHidden, kInner);
      const LinearLayer down(*this, dtype, kFusions[1], kInner, kHidden);
      const Numbers start = Random(dtype, rows * kHidden);
      const Matrix hidden = MatrixOf(dtype, rows, start);
      const Matrix inner(stream(), dtype, rows, kInner);
      const auto chain = [&](bool wait) {
        for (int link = 0; link < 8; ++link) {
          REPRISE_RETURN_IF_ERROR(link % 2 == 0 ? up.Run(stream(), inner, hidden, {})
                                                : down.Run(stream(), hidden, inner, hidden));
          if (wait) REPRISE_RETURN_IF_ERROR(stream().Synchronize());
        }
        return absl::OkStatus();
      };
      ASSERT_OK(chain(true));
      const Numbers stepped = hidden.Read();
      hidden.Write(start);
      RunAndReplay({&hidden, &inner}, [&] { return chain(false); });
      EXPECT_TRUE(Matches(hidden.Read(), stepped)) << hidden.view().ToString();
      Numbers expected = start;
      for (int i = 0; i < 4; ++i) expected = down.Reference(up.Reference(expected, {}), expected);
      const double slack = 1e-4 + 16 * RoundingError(dtype);
      EXPECT_TRUE(Matches(stepped, expected, {slack, slack})) << hidden.view().ToString();
    }
  }
}

TEST_F(LinearTest, AcceptsZeroRowsAndRefusesBadArguments) {
  const Matrix x = MatrixOf(DType::kF32, 2, Numbers(6, 1));
  const Matrix y = MatrixOf(DType::kF32, 2, Numbers(6, 7));
  const ops::Weight weight = WeightOf(DType::kF32, {3, 3}, Numbers(9, 1));
  const auto with = [&](auto change) {
    ops::LinearOptions options;
    change(options);
    return ops::Linear(stream(), y, x, weight, options);
  };
  EXPECT_OK(ops::Linear(stream(), y.view().Slice(0, 0, 0), x.view().Slice(0, 0, 0), weight));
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
