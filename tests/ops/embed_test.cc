#include "ops/harness.h"

namespace reprise::test {
namespace {

using EmbedTest = OpTest;

TEST_F(EmbedTest, RefusesBadArguments) {
  const ops::Weight table = WeightOf(DType::kF32, {2, 4}, Numbers(8, 1));
  const Matrix ids = Integers({0, 1});
  const Matrix out = MatrixOf(DType::kF32, 2, Numbers(8, 7));
  const TensorView tokens = ids.Vector();
  EXPECT_INVALID(ops::Embed(stream(), out, tokens.Slice(0, 0, 1), table), "out is");
  EXPECT_INVALID(ops::Embed(stream(), out, out.Vector(), table), "tokens is");
  EXPECT_INVALID(ops::Embed(stream(), out, tokens, ops::Weight()), "the table");
  EXPECT_INVALID(ops::Embed(stream(), out, tokens, table, {&table, {}}), "positions is");
  EXPECT_INVALID(ops::Embed(stream(), table.view(), tokens, table), "read-only");
  EXPECT_TRUE(Matches(out.Read(), Numbers(8, 7)));
}

}  // namespace
}  // namespace reprise::test
