#include <cmath>

#include "ops/harness.h"

namespace reprise::test {
namespace {

class ConvertTest : public OpTest {
 protected:
  static Numbers Rounded(DType dtype, Numbers values) {
    for (double& value : values) value = RoundTo(dtype, value);
    return values;
  }

  Numbers Converted(DType from, DType to, const Numbers& values) {
    const Matrix src = MatrixOf(from, 1, values);
    const Matrix dst = MatrixOf(to, 1, Numbers(values.size(), 7));
    EXPECT_OK(ops::Convert(stream(), dst.Vector(), src.Vector()));
    return dst.Read();
  }

  void CheckLayouts(DType from, DType to, int64_t rows, int64_t columns) {
    SCOPED_TRACE(absl::StrCat(DTypeName(from), " to ", DTypeName(to), ", ", rows, "x", columns));
    const Numbers values = Random(from, rows * columns);
    Numbers transposed(values.size());
    for (int64_t i = 0; i < rows * columns; ++i) {
      transposed[i % columns * rows + i / columns] = RoundTo(to, values[i]);
    }
    const Matrix src = MatrixOf(from, rows, values, kMisaligned);
    const Matrix same(stream(), to, rows, columns, kStrided);
    const Matrix gathered(stream(), to, columns, rows);
    const Matrix scattered(stream(), to, columns, rows, kMisaligned);
    RunAndReplay({&same, &gathered}, [&] {
      REPRISE_RETURN_IF_ERROR(ops::Convert(stream(), same, src));
      return ops::Convert(stream(), gathered, src.view().Transpose(0, 1));
    });
    ASSERT_OK(ops::Convert(stream(), scattered.view().Transpose(0, 1), src));
    EXPECT_TRUE(Matches(same.Read(), Rounded(to, values)));
    EXPECT_TRUE(Matches(gathered.Read(), transposed));
    EXPECT_TRUE(Matches(scattered.Read(), transposed));
  }
};

TEST_F(ConvertTest, ConvertsAndTransposesEveryPairOfTypes) {
  for (const DType from : kFloatTypes) {
    for (const DType to : kFloatTypes) {
      CheckLayouts(from, to, 1, 1);
      CheckLayouts(from, to, 3, 67);
      CheckLayouts(from, to, 70, 1);
      CheckLayouts(from, to, 65, 131);
    }
  }
}

TEST_F(ConvertTest, WidensEveryBitPatternExactly) {
  for (const DType dtype : {DType::kF16, DType::kBf16}) {
    Numbers values(1 << 16);
    for (uint32_t bits = 0; bits < values.size(); ++bits) values[bits] = Decode(dtype, bits);
    EXPECT_TRUE(Matches(Converted(dtype, DType::kF32, values), values)) << DTypeName(dtype);
  }
}

TEST_F(ConvertTest, RoundsToNearestEven) {
  for (const DType dtype : {DType::kF16, DType::kBf16}) {
    Numbers values = {kNan, kInfinity,      -kInfinity, 65504,          65519,   65520,
                      -1e6, 0x1.fffffep127, 0x1p-25,    0x1.000002p-25, 0x1p-149};
    // Midpoints between neighbours, subnormals included, and the f32 values on either side.
    for (uint32_t bits = 0; std::isfinite(Decode(dtype, bits + 1)); bits += 5) {
      const auto middle = static_cast<float>((Decode(dtype, bits) + Decode(dtype, bits + 1)) / 2);
      values.insert(values.end(), {middle, -middle, std::nextafter(middle, 0.0F),
                                   std::nextafter(middle, 2 * middle)});
    }
    EXPECT_TRUE(Matches(Converted(DType::kF32, dtype, values), Rounded(dtype, values)))
        << DTypeName(dtype);
  }
  EXPECT_TRUE(
      Matches(Converted(DType::kF32, DType::kF16, {2049, 2051, 65520}), {2048, 2052, kInfinity}));
  EXPECT_TRUE(Matches(Converted(DType::kF32, DType::kBf16, {257, 259}), {256, 260}));
}

TEST_F(ConvertTest, KeepsNanWhateverItsPayload) {
  const Matrix bits = Integers({0x7f800001, 0x7fffffff, -1});
  for (const DType dtype : kFloatTypes) {
    const Matrix dst = MatrixOf(dtype, 1, {7, 7, 7});
    ASSERT_OK(ops::Convert(stream(), dst, TensorView(bits.view().memory(), DType::kF32, {1, 3})));
    EXPECT_TRUE(Matches(dst.Read(), {kNan, kNan, kNan})) << DTypeName(dtype);
  }
}

TEST_F(ConvertTest, TruncatesAndSaturatesToIntegers) {
  EXPECT_EQ(Converted(DType::kF32, DType::kI32,
                      {2.75, -2.75, kNan, 0x1.fffffep30, 0x1p31, -0x1p31, -0x1p70, kInfinity}),
            (Numbers{2, -2, 0, 0x1.fffffep30, INT32_MAX, INT32_MIN, INT32_MIN, INT32_MAX}));
}

TEST_F(ConvertTest, RoundsAnIntegerOnce) {
  // In f32 the neighbours of this tie between two bf16 values would become the tie itself.
  constexpr double kTie = 0x1.01p30;
  EXPECT_EQ(Converted(DType::kI32, DType::kBf16,
                      {kTie - 1, kTie, kTie + 1, -kTie - 1, -kTie + 1, INT32_MAX}),
            (Numbers{0x1p30, 0x1p30, 0x1.02p30, -0x1.02p30, -0x1p30, 0x1p31}));
}

TEST_F(ConvertTest, KeepsEveryBitWithinADType) {
  Numbers words(1 << 15);
  for (uint32_t i = 0; i < words.size(); ++i) {
    words[i] = static_cast<int32_t>(2 * i | (2 * i + 1) << 16);
  }
  const Matrix src = Integers(words);
  for (const DType dtype : kFloatTypes) {
    const Matrix dst(stream(), DType::kI32, 1, 1 << 15);
    const int64_t count = (1 << 17) / SizeOf(dtype);
    ASSERT_OK(ops::Convert(stream(), TensorView(dst.view().memory(), dtype, {count}),
                           TensorView(src.view().memory(), dtype, {count})));
    EXPECT_EQ(dst.Read(), words) << DTypeName(dtype);
  }
}

TEST_F(ConvertTest, FollowsColumnStridesOnBothSides) {
  const Matrix src = MatrixOf(DType::kF32, 3, {1, 2, 3, 4, 5, 6});
  const Matrix dst = MatrixOf(DType::kBf16, 3, Numbers(9, 0));
  ASSERT_OK(ops::Convert(stream(), dst.view().Select(1, 2), src.view().Select(1, 1)));
  ASSERT_OK(ops::Convert(stream(), dst.view().Select(1, 0),
                         TensorView(src.view().memory(), DType::kF32, {3}, {0})));
  EXPECT_TRUE(Matches(dst.Read(), {1, 0, 2, 1, 0, 4, 1, 0, 6}));
}

TEST_F(ConvertTest, AcceptsZeroRowsAndRefusesBadArguments) {
  const Matrix a(stream(), DType::kF32, 4, 4);
  const Matrix b = MatrixOf(DType::kF16, 4, Numbers(16, 7));
  EXPECT_OK(ops::Convert(stream(), b.view().Slice(0, 0, 0), a.view().Slice(0, 0, 0)));
  EXPECT_INVALID(ops::Convert(stream(), b.view().Slice(0, 0, 3), a), "one shape");
  EXPECT_INVALID(ops::Convert(stream(), b, {}), "src nothing");
  EXPECT_INVALID(ops::Convert(stream(), a, a.view().Transpose(0, 1)), "overlaps");
  EXPECT_INVALID(ops::Convert(stream(), b.view().Select(0, 0).Broadcast({4, 4}), a),
                 "elements overlap");
  EXPECT_TRUE(Matches(b.Read(), Numbers(16, 7)));
}

}  // namespace
}  // namespace reprise::test
