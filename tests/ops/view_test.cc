// Views that the table's cases never have: repeated by a zero stride, or interleaved with an
// output.
#include "ops/harness.h"

namespace reprise::test {
namespace {

class ViewTest : public OpTest {
 protected:
  Tensor Filled(DType dtype, Dims shape) {
    Tensor tensor = ValueOf(Tensor::Allocate(stream(), dtype, shape));
    const Matrix values = MatrixOf(DType::kF32, 1, Random(dtype, tensor.view().elements()));
    EXPECT_OK(ops::Convert(stream(), tensor.view(), values.view().Reshape(shape)));
    return tensor;
  }

  Numbers ValuesOf(const TensorView& view) const {
    const Matrix values(stream(), DType::kF32, 1, view.elements());
    EXPECT_OK(ops::Convert(stream(), values.view().Reshape(view.shape()), view));
    return values.Read();
  }

  // `call` must write to y what it writes to a tensor of its own from a contiguous copy of x.
  template <class Call>
  void ExpectAsIfDense(const char* name, const TensorView& y, const TensorView& x,
                       const Call& call) {
    SCOPED_TRACE(name);
    const Tensor dense_x = Filled(x.dtype(), x.shape());
    const Tensor dense_y = Filled(y.dtype(), y.shape());
    ASSERT_OK(ops::Convert(stream(), dense_x.view(), x));
    ASSERT_OK(call(dense_y.view(), dense_x.view()));
    ASSERT_OK(call(y, x));
    // The layout may choose another kernel.
    const double error = 1e-5 + 4 * RoundingError(y.dtype());
    EXPECT_TRUE(Matches(ValuesOf(y), ValuesOf(dense_y.view()), {error, error}));
    EXPECT_EQ(ValuesOf(x), ValuesOf(dense_x.view()));
  }

  // For y and x [rows, heads, 64].
  void ExpectHeadOperators(const TensorView& y, const TensorView& x) {
    const ops::Weight table = ValueOf(ops::MakeRopeTable(stream(), {}, 8, 32));
    const Matrix positions = Integers(Numbers(x.dim(0), 5));
    const Tensor other = Filled(x.dtype(), x.shape());
    const Tensor square = Filled(x.dtype(), {64, 64});
    ExpectAsIfDense("Rope", y, x, [&](const TensorView& out, const TensorView& in) {
      return ops::Rope(stream(), out, in, positions.Vector(), table);
    });
    ExpectAsIfDense("queries", y, x, [&](const TensorView& out, const TensorView& in) {
      return ops::FlashAttention(stream(), out, {in, other.view(), other.view()});
    });
    ExpectAsIfDense("keys and values", y, x, [&](const TensorView& out, const TensorView& in) {
      return ops::FlashAttention(stream(), out, {other.view(), in, in});
    });
    ExpectAsIfDense("Matmul", y, x, [&](const TensorView& out, const TensorView& in) {
      return ops::Matmul(stream(), out, in, square.view(), {0.125F});
    });
    ExpectAsIfDense("Softmax", y, x, [&](const TensorView& out, const TensorView& in) {
      return ops::Softmax(stream(), out, in);
    });
  }
};

TEST_F(ViewTest, AnOutputMayInterleaveWithAnInputOnAnInnerAxis) {
  for (const DType dtype : {DType::kF32, DType::kBf16}) {
    const Tensor both = Filled(dtype, {20, 2, 128});
    ExpectHeadOperators(both.view().Slice(2, 64, 64), both.view().Slice(2, 0, 64));
  }
}

TEST_F(ViewTest, AnOutputThatSharesOneElementIsRefused) {
  const Tensor both = Filled(DType::kF32, {3, 2, 16});
  const TensorView x = both.view().Slice(2, 0, 8);
  const TensorView y = both.view().Slice(2, 7, 8);
  const Tensor square = Filled(DType::kF32, {8, 8});
  EXPECT_INVALID(ops::FlashAttention(stream(), y, {x, x, x}), "out overlaps");
  EXPECT_INVALID(ops::Matmul(stream(), y, x, square.view()), "c overlaps");
  EXPECT_INVALID(ops::Matmul(stream(), x, x, square.view()), "c overlaps");
}

TEST_F(ViewTest, HeadsAndRowsMayBeRepeated) {
  for (const DType dtype : {DType::kF32, DType::kBf16}) {
    const Tensor y = Filled(dtype, {20, 2, 64});
    for (const Tensor& x : {Filled(dtype, {20, 1, 64}), Filled(dtype, {1, 2, 64})}) {
      ExpectHeadOperators(y.view(), x.view().Broadcast(y.view().shape()));
    }
  }
}

TEST_F(ViewTest, RowWiseOperatorsTakeARepeatedRow) {
  for (const DType dtype : {DType::kF32, DType::kBf16}) {
    const Tensor row = Filled(dtype, {1, 64});
    const TensorView x = row.view().Broadcast({5, 64});
    const Tensor y = Filled(dtype, {5, 64});
    const Tensor other = Filled(dtype, {5, 64});
    const ops::Weight gains = WeightOf(dtype, {64}, Random(dtype, 64));
    const ops::Weight square = WeightOf(dtype, {64, 64}, Random(dtype, 4096, 0.125));
    const ops::NormArgs norm = {ops::NormKind::kRms, &gains};
    const Matrix places = MatrixOf(DType::kI32, 5, {4, 2, 0, 1, 3});
    const Matrix weights = MatrixOf(DType::kF32, 5, {1, 2, 3, 4, 5});
    using View = const TensorView&;
    ExpectAsIfDense("Norm", y.view(), x,
                    [&](View out, View in) { return ops::Norm(stream(), out, in, norm); });
    ExpectAsIfDense("AddNorm", y.view(), x, [&](View out, View in) {
      return ops::AddNorm(stream(), out, {}, other.view(), in, norm);
    });
    ExpectAsIfDense("Linear", y.view(), x, [&](View out, View in) {
      ops::LinearOptions options;
      options.residual = in;
      return ops::Linear(stream(), out, other.view(), square, options);
    });
    ExpectAsIfDense("ExpandTokens", y.view(), x, [&](View out, View in) {
      return ops::ExpandTokens(stream(), out, in, places);
    });
    ExpectAsIfDense("ReduceExperts", y.view(), x, [&](View out, View in) {
      return ops::ReduceExperts(stream(), out, in, places, weights, {in, {}, in});
    });
    const Matrix order(stream(), DType::kI32, 5, 64);
    ExpectAsIfDense("TopK", y.view(), x,
                    [&](View out, View in) { return ops::TopK(stream(), out, order, in); });
  }
}

TEST_F(ViewTest, ProductsWithAWeightSayHowToPassARepeatedRow) {
  const Tensor row = Filled(DType::kF32, {1, 4});
  const TensorView x = row.view().Broadcast({3, 4});
  const Tensor y = Filled(DType::kF32, {3, 4});
  const ops::Weight one = WeightOf(DType::kF32, {4, 4}, Numbers(16, 1));
  const ops::Weight each = WeightOf(DType::kF32, {1, 4, 4}, Numbers(16, 1));
  constexpr char kAdvice[] = "whose rows overlap; Convert it";
  EXPECT_INVALID(ops::Linear(stream(), y.view(), x, one), kAdvice);
  EXPECT_INVALID(ops::GroupedLinear(stream(), y.view(), x, each, Integers({0, 3}).Vector()),
                 kAdvice);
  EXPECT_INVALID(ops::MixtureOfExperts(stream(), y.view(), x, {}), kAdvice);
}

}  // namespace
}  // namespace reprise::test
