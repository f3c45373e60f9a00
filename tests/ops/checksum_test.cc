#include "ops/harness.h"

namespace reprise::test {
namespace {

using ChecksumTest = OpTest;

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
