#include "ops/harness.h"

namespace reprise::test {
namespace {

class EmbedTest : public OpTest {
 protected:
  static constexpr int64_t kWords = 11;
  static constexpr int64_t kPlaces = 5;

  void Check(DType dtype, int64_t width, Layout layout, bool learned) {
    SCOPED_TRACE(absl::StrCat(DTypeName(dtype), " width ", width, " gap ", layout.gap, " learned ",
                              learned));
    const Numbers tokens = {0, 10, 3, 3, -1, kWords, INT32_MAX, 4, 5, INT32_MIN};
    const Numbers positions = {4, 0, 1, 2, 0, 0, 0, -1, kPlaces, 0};
    const auto rows = static_cast<int64_t>(tokens.size());
    const Numbers words = Random(dtype, kWords * width);
    const Numbers places = Random(dtype, learned ? kPlaces * width : 0);
    Numbers expected;
    for (int64_t row = 0; row < rows; ++row) {
      const auto token = static_cast<int64_t>(tokens[row]);
      const auto place = static_cast<int64_t>(learned ? positions[row] : 0);
      for (int64_t i = 0; i < width; ++i) {
        if (token < 0 || place < 0) {
          expected.push_back(0);
        } else if (token >= kWords || place >= kPlaces) {
          expected.push_back(kNan);
        } else {
          expected.push_back(words[token * width + i] + (learned ? places[place * width + i] : 0));
        }
      }
    }
    const ops::Weight table = WeightOf(dtype, {kWords, width}, words);
    const ops::Weight place_table = WeightOf(dtype, {kPlaces, width}, places);
    const Matrix token_ids = Integers(tokens);
    const Matrix place_ids = Integers(positions);
    const Matrix out = MatrixOf(dtype, rows, Numbers(rows * width, 7), layout);
    RunAndReplay({&out}, [&] {
      return ops::Embed(stream(), out, token_ids.Vector(), table,
                        {&place_table, place_ids.Vector()});
    });
    EXPECT_TRUE(Matches(out.Read(), expected, {0, learned ? 1.01 * RoundingError(dtype) : 0}));
  }
};

TEST_F(EmbedTest, LooksUpPadsAndMarksRowsOutOfRange) {
  for (const DType dtype : kFloatTypes) {
    for (const bool learned : {false, true}) {
      Check(dtype, 1, kDense, learned);
      Check(dtype, 67, kStrided, learned);
      Check(dtype, 576, kMisaligned, learned);
      Check(dtype, 2048, kDense, learned);
    }
  }
}

TEST_F(EmbedTest, AcceptsZeroRowsAndRefusesBadArguments) {
  const ops::Weight table = WeightOf(DType::kF32, {2, 4}, Numbers(8, 1));
  const Matrix ids = Integers({0, 1});
  const Matrix out = MatrixOf(DType::kF32, 2, Numbers(8, 7));
  const TensorView tokens = ids.Vector();
  EXPECT_OK(ops::Embed(stream(), out.view().Slice(0, 0, 0), tokens.Slice(0, 0, 0), table));
  EXPECT_INVALID(ops::Embed(stream(), out, tokens.Slice(0, 0, 1), table), "out is");
  EXPECT_INVALID(ops::Embed(stream(), out, out.Vector(), table), "tokens is");
  EXPECT_INVALID(ops::Embed(stream(), out, tokens, ops::Weight()), "the table");
  EXPECT_INVALID(ops::Embed(stream(), out, tokens, table, {&table, {}}), "positions is");
  EXPECT_INVALID(ops::Embed(stream(), table.view(), tokens, table), "read-only");
  EXPECT_TRUE(Matches(out.Read(), Numbers(8, 7)));
}

}  // namespace
}  // namespace reprise::test
