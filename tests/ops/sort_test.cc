#include "reprise/ops/sort.h"

#include <cmath>

#include "ops/harness.h"

namespace reprise::test {
namespace {

using SortTest = OpTest;

// The expected indices are those of torch.sort with stable=True.
TEST_F(SortTest, OrdersSpecialValuesAsPyTorchDoes) {
  for (const DType dtype : kFloatTypes) {
    const Matrix x = MatrixOf(dtype, 1, {0.0, kNan, -kInfinity, -0.0, kInfinity, -kNan, -1, 0.0});
    const Matrix indices(stream(), DType::kI32, 1, 8);
    const Matrix values(stream(), dtype, 1, 8);
    ASSERT_OK(ops::Argsort(stream(), indices, x));
    EXPECT_TRUE(Matches(indices.Read(), {2, 6, 0, 3, 7, 4, 1, 5}));
    ASSERT_OK(ops::TopK(stream(), values, indices, x));
    EXPECT_TRUE(Matches(indices.Read(), {1, 5, 4, 0, 3, 7, 6, 2}));
    const Numbers sorted = values.Read();
    EXPECT_TRUE(!std::signbit(sorted[3]) && std::signbit(sorted[4]));
  }
}

TEST_F(SortTest, RefusesBadArguments) {
  const Matrix x(stream(), DType::kF32, 2, 4);
  const Matrix values(stream(), DType::kF32, 2, 3);
  const Matrix wide(stream(), DType::kI32, 2, 5);
  const TensorView indices = wide.view().Slice(1, 0, 3);
  EXPECT_INVALID(ops::TopK(stream(), {}, wide, x), "asks for 5 elements");
  EXPECT_INVALID(ops::TopK(stream(), {}, indices, wide), "f32, f16 or bf16");
  EXPECT_INVALID(ops::TopK(stream(), {}, indices, x.Vector()), "x is");
  EXPECT_INVALID(ops::TopK(stream(), {}, indices, x.view().Transpose(0, 1)), "contiguous");
  EXPECT_INVALID(ops::TopK(stream(), values, {}, x), "indices is");
  EXPECT_INVALID(ops::TopK(stream(), values.view().Slice(1, 0, 2), indices, x), "values is");
  EXPECT_INVALID(ops::TopK(stream(), x.view().Slice(1, 0, 3), indices, x), "overlaps");
  EXPECT_INVALID(ops::Argsort(stream(), indices, x), "i32[2, 4]");
}

}  // namespace
}  // namespace reprise::test
