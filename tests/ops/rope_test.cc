#include "reprise/ops/rope.h"

#include <cmath>

#include "ops/harness.h"

namespace reprise::test {
namespace {

class RopeTest : public OpTest {
 protected:
  static ops::RopeConfig Scaled(ops::RopeKind kind, double factor) {
    ops::RopeConfig config;
    config.kind = kind;
    config.theta = 500;
    config.factor = factor;
    config.original_context = 256;
    return config;
  }

  Numbers RowOf(const ops::RopeConfig& config, int64_t position) {
    const ops::Weight table = ValueOf(ops::MakeRopeTable(stream(), config, position + 1, 8));
    const Matrix row(stream(), DType::kF32, 1, 8);
    EXPECT_OK(Copy(stream(), row.view().memory(), table.view().Select(0, position).memory()));
    return row.Read();
  }
};

// The values are from LlamaRotaryEmbedding of transformers 5.27, for a head of 8 at position 1,000.
TEST_F(RopeTest, TablesMatchTransformersPastTheOriginalContext) {
  using Kind = ops::RopeKind;
  const auto matches = [&](const ops::RopeConfig& config, const Numbers& expected) {
    return Matches(RowOf(config, 1000), expected, {5e-5, 0});
  };
  EXPECT_TRUE(matches(Scaled(Kind::kDefault, 1), {0.56238, -0.55075, 0.73910, -0.99947, 0.82688,
                                                  -0.83467, 0.67360, -0.03263}));
  EXPECT_TRUE(matches(Scaled(Kind::kLinear, 4), {0.24099, -0.85847, 0.18372, -0.71285, -0.97053,
                                                 0.51286, -0.98298, 0.70131}));

  ops::RopeConfig config = Scaled(Kind::kLlama3, 8);
  config.high_frequency_factor = 8;
  EXPECT_TRUE(matches(
      config, {0.56238, -0.55075, -0.72405, 0.37891, 0.82688, -0.83467, -0.68975, 0.92543}));

  config = Scaled(Kind::kYarn, 4);
  EXPECT_TRUE(
      matches(config, {0.64034, 0.05093, -1.06177, -0.81168, 0.94151, 1.13749, -0.41125, 0.79854}));
  config.attention_factor = 0.75;
  EXPECT_TRUE(
      matches(config, {0.42178, 0.03355, -0.69937, -0.53464, 0.62016, 0.74925, -0.27088, 0.52599}));
  config = Scaled(Kind::kYarn, 4);
  config.beta_fast = 16;
  config.beta_slow = 2;
  config.truncate = false;
  config.mscale = 1;
  config.mscale_all_dim = 0.5;
  EXPECT_TRUE(
      matches(config, {0.59883, 0.65952, 0.19563, -0.75906, 0.88048, 0.83599, -1.04670, 0.74677}));

  config = Scaled(Kind::kLongRope, 4);
  config.pair_factors = {1, 1.5, 2.5, 4};
  EXPECT_TRUE(
      matches(config, {0.62876, -1.03457, 0.64029, -0.79699, 0.92448, 0.42387, -0.91653, 0.78409}));
}

TEST_F(RopeTest, ALongTableIsRightToItsEnd) {
  const Numbers row = RowOf({}, 300000);
  EXPECT_TRUE(Matches({row[0], row[4]}, {std::cos(300000), std::sin(300000)}, {1e-6, 0}));
}

TEST_F(RopeTest, RefusesBadSettings) {
  const auto make = [&](ops::RopeKind kind, auto change, int64_t rotary_size = 8) {
    ops::RopeConfig config = Scaled(kind, 2);
    change(config);
    return ops::MakeRopeTable(stream(), config, 4, rotary_size).status();
  };
  using Kind = ops::RopeKind;
  EXPECT_INVALID(make(
                     Kind::kDefault, [](auto&) {}, 7),
                 "even");
  EXPECT_INVALID(make(Kind::kDefault, [](auto& c) { c.theta = 0; }), "theta");
  EXPECT_INVALID(make(Kind::kLinear, [](auto& c) { c.factor = kNan; }), "factor");
  EXPECT_INVALID(make(Kind::kLinear, [](auto& c) { c.factor = 1e-60; }), "not finite");
  EXPECT_INVALID(make(Kind::kYarn, [](auto& c) { c.original_context = 0; }), "original_context");
  EXPECT_INVALID(make(Kind::kYarn, [](auto& c) { c.attention_factor = 0; }), "attention_factor");
  EXPECT_INVALID(make(Kind::kLlama3, [](auto& c) { c.low_frequency_factor = 5; }), "at least");
  EXPECT_INVALID(make(Kind::kLongRope, [](auto&) {}), "needs 4");
  EXPECT_INVALID(make(Kind::kLongRope, [](auto& c) { c.pair_factors = {1, 1, 0, 1}; }), "pair");
}

TEST_F(RopeTest, RefusesBadArguments) {
  const Matrix rows = MatrixOf(DType::kF32, 3, Numbers(48, 7));
  const TensorView all = rows.view().Reshape({3, 2, 8});
  const TensorView x = all.Slice(0, 0, 2);
  const Matrix positions = Integers({1, 1});
  const auto with_table = [&](int64_t width) {
    return ops::Rope(stream(), x, x, positions.Vector(),
                     WeightOf(DType::kF32, {2, width}, Numbers(2 * width, 1)));
  };
  EXPECT_INVALID(with_table(10), "at most the head size");
  EXPECT_INVALID(with_table(3), "even");
  EXPECT_INVALID(with_table(0), "table is");
  const ops::Weight table = ValueOf(ops::MakeRopeTable(stream(), {}, 2, 8));
  EXPECT_INVALID(ops::Rope(stream(), all.Slice(0, 1, 2), x, positions.Vector(), table), "overlaps");
  EXPECT_INVALID(ops::Rope(stream(), x.Transpose(0, 1), x, positions.Vector(), table), "overlaps");
  EXPECT_INVALID(ops::Rope(stream(), all, all, positions.Vector(), table), "positions is");
  EXPECT_INVALID(ops::Rope(stream(), rows, rows, positions.Vector(), table), "x is");
  EXPECT_TRUE(Matches(rows.Read(), Numbers(48, 7)));
}

}  // namespace
}  // namespace reprise::test
