#include "ops/harness.h"

namespace reprise::test {
namespace {

using ChecksumTest = OpTest;

TEST_F(ChecksumTest, XorsEveryWord) {
  for (const int64_t words : {0, 4, 60, 64, 1028, 65540, 300004}) {
    const Numbers values = Random(DType::kI32, words, 3e8);
    int32_t expected = 0;
    for (const double value : values) expected ^= static_cast<int32_t>(value);
    // The data is aligned to 16 bytes only, and the old result plays no part.
    const Matrix data = MatrixOf(DType::kI32, 1, values, {0, 4});
    const Matrix out = Integers({12345});
    RunAndReplay({&out},
                 [&] { return ops::Checksum(stream(), out.Vector(), data.view().memory()); });
    EXPECT_TRUE(Matches(out.Read(), {static_cast<double>(expected)})) << words << " words";
  }
}

TEST_F(ChecksumTest, RefusesBadArguments) {
  const Matrix words(stream(), DType::kI32, 1, 16);
  const Matrix out = Integers({0});
  const BufferView data = words.view().memory();
  EXPECT_INVALID(ops::Checksum(stream(), out.Vector(), data.Slice(4, 16)), "aligned");
  EXPECT_INVALID(ops::Checksum(stream(), out.Vector(), data.Slice(0, 20)), "multiple of 16");
  EXPECT_INVALID(ops::Checksum(stream(), words.Vector(), data), "out is");
  EXPECT_INVALID(ops::Checksum(stream(), words.Vector().Slice(0, 0, 1), data), "overlaps");
}

}  // namespace
}  // namespace reprise::test
