#include "reprise/tensor.h"

#include <array>
#include <cstdint>

#include "support/test_support.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;

class TensorViews : public testing::Test {
 protected:
  // The index of the view's first element.
  ptrdiff_t Start(const TensorView& view) {
    return static_cast<float*>(view.data()) - floats_.data();
  }

  std::array<float, 30> floats_ = {};
  const BufferView memory_ = BufferView::Foreign(TestDevice(), floats_.data(), sizeof(floats_));
  const TensorView cube_{memory_, DType::kF32, {2, 3, 4}};
};

TEST_F(TensorViews, PermuteTakesEachAxisOnce) {
  const TensorView permuted = cube_.Permute({2, 0, 1});
  EXPECT_THAT(permuted.shape(), ElementsAre(4, 2, 3));
  EXPECT_THAT(permuted.strides(), ElementsAre(1, 12, 4));
  EXPECT_FALSE(cube_.Permute({0, 1}).valid());
  EXPECT_FALSE(cube_.Permute({0, 1, 1}).valid());
  EXPECT_FALSE(cube_.Permute({0, 1, 3}).valid());
}

TEST_F(TensorViews, BroadcastRepeatsMissingAndSingleAxes) {
  const TensorView repeated = cube_.InsertAxis(2).Broadcast({5, 2, 3, 7, 4});
  EXPECT_THAT(repeated.strides(), ElementsAre(0, 12, 4, 0, 1));
  EXPECT_EQ(repeated.memory().size(), cube_.memory().size());
  EXPECT_TRUE(cube_.InsertAxis(3).contiguous());
  EXPECT_FALSE(cube_.InsertAxis(4).valid());
  EXPECT_FALSE(cube_.Broadcast({3, 4}).valid());
  EXPECT_FALSE(cube_.Broadcast({2, 6, 4}).valid());
  EXPECT_FALSE(cube_.Broadcast({-1, 2, 3, 4}).valid());
  EXPECT_FALSE(cube_.Broadcast({1, 1, 1, 1, 2, 3, 4}).valid());
  EXPECT_FALSE(cube_.Slice(0, 0, 9).Broadcast({2}).valid());
}

TEST_F(TensorViews, ADefaultOneIsAbsentAndAScalarIsNot) {
  const TensorView absent;
  EXPECT_FALSE(absent.present());
  EXPECT_EQ(absent.elements(), 0);
  EXPECT_EQ(absent.ToString(), "nothing");
  const TensorView scalar(memory_, DType::kF16, {});
  EXPECT_TRUE(scalar.present() && scalar.valid());
  EXPECT_EQ(scalar.elements(), 1);
  EXPECT_EQ(scalar.memory().size(), 2U);
}

TEST_F(TensorViews, AContiguousOneIsRowMajorAndCoversOnlyItsElements) {
  EXPECT_THAT(cube_.strides(), ElementsAre(12, 4, 1));
  EXPECT_TRUE(cube_.contiguous());
  EXPECT_EQ(cube_.memory().size(), 96U);
  EXPECT_EQ(cube_.dim(3), 0);
  EXPECT_EQ(cube_.stride(-1), 0);
  EXPECT_EQ(cube_.ToString(), "f32[2, 3, 4]");
}

TEST_F(TensorViews, SliceSelectAndTransposeKeepTheElementsInPlace) {
  const TensorView slice = cube_.Slice(2, 1, 2);
  EXPECT_EQ(Start(slice), 1);
  EXPECT_EQ(slice.memory().size(), 22 * sizeof(float));
  EXPECT_EQ(slice.ToString(), "f32[2, 3, 2] with strides 12, 4, 1");
  const TensorView selected = cube_.Select(1, 2);
  EXPECT_EQ(Start(selected), 8);
  EXPECT_EQ(selected.ToString(), "f32[2, 4] with strides 12, 1");
  EXPECT_EQ(Start(selected.Select(0, 1).Select(0, 3)), 23);
  EXPECT_EQ(cube_.Transpose(0, 2).ToString(), "f32[4, 3, 2] with strides 1, 4, 12");
  EXPECT_TRUE(cube_.Slice(0, 1, 1).Slice(1, 1, 2).contiguous());
}

TEST_F(TensorViews, ReshapeNeedsTheSameContiguousElements) {
  EXPECT_EQ(cube_.Reshape({6, 4}).ToString(), "f32[6, 4]");
  EXPECT_FALSE(cube_.Reshape({5, 4}).valid());
  EXPECT_FALSE(cube_.Reshape({7, 4}).valid());
  EXPECT_FALSE(cube_.Transpose(0, 1).Reshape({24}).valid());
}

TEST_F(TensorViews, EmptyAndBroadcastOnesAreValid) {
  for (const TensorView& empty : {cube_.Slice(0, 2, 0), TensorView({}, DType::kF32, {0, 8})}) {
    EXPECT_TRUE(empty.valid());
    EXPECT_EQ(empty.memory().size(), 0U);
  }
  const TensorView broadcast(memory_, DType::kF32, {1000, 4}, {0, 1});
  EXPECT_EQ(broadcast.elements(), 4000);
  EXPECT_EQ(broadcast.memory().size(), 16U);
}

TEST_F(TensorViews, OneThatDoesNotFitIsInvalidAndStaysSo) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  int index = 0;
  for (const TensorView& view :
       {TensorView(memory_, DType::kF32, {31}), TensorView(memory_, DType::kF32, {-1, -1}),
        TensorView(memory_, DType::kF32, {kHuge, 4}), TensorView(memory_, DType::kF32, {kHuge + 1}),
        TensorView(memory_, DType::kF32, {1, 1, 1, 1, 1, 1, 1}),
        TensorView(memory_, DType::kF32, {2}, {30}), TensorView(memory_, DType::kF32, {2}, {-1}),
        TensorView(memory_, DType::kF32, {5}, {kHuge}),
        TensorView(memory_, DType::kF32, {2, 2}, {1}),
        TensorView(memory_.Slice(2, 8), DType::kF32, {1}), cube_.Slice(0, 1, 2),
        cube_.Slice(0, -1, 1), cube_.Slice(0, INT64_MAX, 1), cube_.Slice(3, 0, 0),
        cube_.Select(1, 3), cube_.Transpose(0, 3)}) {
    EXPECT_TRUE(view.present() && !view.valid()) << index;
    EXPECT_FALSE(view.Slice(0, 0, 1).valid() || view.Reshape({0}).valid()) << index;
    ++index;
  }
}

TEST(ByteSizes, AreExactOrRefused) {
  EXPECT_EQ(ValueOf(ByteSize(DType::kBf16, {3, 5})), 30U);
  EXPECT_EQ(ValueOf(ByteSize(DType::kI32, {3, 0})), 0U);
  EXPECT_ERROR(ByteSize(DType::kF32, {int64_t{1} << 62}), Code::kInvalidArgument, "shape");
  EXPECT_ERROR(ByteSize(DType::kF32, {1, 1, 1, 1, 1, 1, 1}), Code::kInvalidArgument, "shape");
}

}  // namespace
}  // namespace reprise::test
