#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <thread>

#include "absl/strings/match.h"
#include "ops/harness.h"

namespace reprise::test {
namespace {

using ops::WeightFormat;
using Halves = std::vector<uint16_t>;

class EncodedWeights : public OpTest {
 protected:
  // Weights that one window holds: sixteen binades from the exponent field `lowest`.
  static Halves InOneWindow(int64_t count, uint32_t lowest, uint32_t seed = 1) {
    std::minstd_rand random(seed);
    Halves bits(count);
    for (uint16_t& half : bits) {
      const uint32_t drawn = random() >> 8;
      half = ((drawn & 0x87ff) + (lowest << 7));
    }
    return bits;
  }

  ops::Weight Plain(const Halves& bits, int64_t columns) const {
    const int64_t rows = static_cast<int64_t>(bits.size()) / columns;
    return ValueOf(ops::Weight::FromHost(stream(), DType::kBf16, {rows, columns}, bits.data()));
  }

  ops::Weight Encoded(const ops::Weight& plain, const ops::WeightEncoding& encoding) const {
    return ValueOf(ops::Weight::Encode(stream(), plain.view(), encoding));
  }

  ops::Weight Encoded(Dims shape, WeightFormat format) {
    const auto count = static_cast<int64_t>(*ByteSize(DType::kBf16, shape) / 2);
    return Encoded(WeightOf(DType::kBf16, shape, Random(DType::kBf16, count)), {format});
  }

  // Of int4 codes and side words that are all zero.
  absl::StatusOr<ops::Weight> Reordered(Dims shape, const std::vector<int32_t>& order) const {
    const auto clear = [&](BufferView codes, BufferView side) {
      REPRISE_RETURN_IF_ERROR(Fill(stream(), codes, 0));
      return Fill(stream(), side, 0);
    };
    return ops::Weight::FromCodes(stream(), DType::kBf16, shape, {WeightFormat::kInt4}, clear,
                                  order);
  }

  Halves BitsOf(const ops::Weight& weight) const {
    const Tensor out = ValueOf(Tensor::Allocate(stream(), weight.dtype(), weight.shape()));
    CheckOk(ops::DecodeWeight(stream(), out, weight));
    Halves bits(out.view().elements());
    CheckOk(Download(stream(), bits.data(), out.memory()));
    return bits;
  }

  Numbers ValuesOf(const ops::Weight& weight) const {
    const Matrix out(stream(), weight.dtype(), weight.shape()[0], weight.shape()[1]);
    CheckOk(ops::DecodeWeight(stream(), out, weight));
    return out.Read();
  }

  static ops::MixtureArgs OneExpert(const ops::Weight& router, const ops::Weight& gate_up,
                                    const ops::Weight& down) {
    ops::MixtureArgs args;
    args.router = &router;
    args.experts_per_token = 1;
    args.gate_up = &gate_up;
    args.down = &down;
    return args;
  }
};

// Any bits, and often a zero, a subnormal, an infinity or a NaN, of either sign.
rc::Gen<uint16_t> AwkwardHalf() {
  return rc::gen::exec([]() -> uint16_t {
    const int bits = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, 1 << 16));
    const int choices[] = {bits, bits & 0x8000, bits & 0x807f, (bits & 0x8000) | 0x7f80,
                           bits | 0x7f80};
    return choices[*rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, 5))];
  });
}

int AnyBelow(int64_t end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, static_cast<int>(end)));
}

// A failure prints the RC_PARAMS that repeat it.
TEST_F(EncodedWeights, PackingGivesBackEveryBit) {
  EXPECT_TRUE(rc::check([&] {
    const int64_t columns = 256 + int64_t{32} * AnyBelow(24);
    Halves bits;
    for (int rows = 1 + AnyBelow(3); rows > 0; --rows) {
      // The lowest and highest windows, and a row of zeros, are a quarter each.
      const int windows[] = {1 + AnyBelow(239), 1, 239, 0};
      const int window = windows[AnyBelow(4)];
      Halves row = InOneWindow(columns, window, AnyBelow(1 << 30));
      if (window == 0) {
        for (uint16_t& half : row) half &= 0x8000;
      }
      // So few always leave a saving of an eighth.
      for (int strays = AnyBelow(columns / 16 - 3); strays > 0; --strays) {
        const int64_t places[] = {AnyBelow(columns), AnyBelow(columns), 0, columns - 1};
        row[places[AnyBelow(4)]] = *AwkwardHalf();
      }
      bits.insert(bits.end(), row.begin(), row.end());
    }
    const ops::Weight packed = Encoded(Plain(bits, columns), {WeightFormat::kPacked});
    RC_ASSERT(packed.format() == WeightFormat::kPacked && !packed.has_plain_copy());
    RC_ASSERT(BitsOf(packed) == bits);
  }));
}

TEST_F(EncodedWeights, EveryPatternSurvivesAsACodeAndAsAnException) {
  Halves in_order(1 << 16);
  std::iota(in_order.begin(), in_order.end(), 0);
  Halves bits;
  // Each row has 512 patterns in a row among weights whose window holds some of them, or none.
  constexpr int64_t kColumns = 8320;
  for (int first = 0; first < 1 << 16; first += OnStandin() ? 63 * 512 : 512) {
    const int exponent = first >> 7 & 0xff;
    for (const int window : {std::clamp(exponent - 6, 1, 239), exponent < 128 ? 200 : 20}) {
      const Halves rest = InOneWindow(kColumns - 512, window);
      bits.insert(bits.end(), in_order.begin() + first, in_order.begin() + first + 512);
      bits.insert(bits.end(), rest.begin(), rest.end());
    }
  }
  const ops::Weight packed = Encoded(Plain(bits, kColumns), {WeightFormat::kPacked});
  ASSERT_EQ(packed.format(), WeightFormat::kPacked);
  EXPECT_TRUE(BitsOf(packed) == bits);
}

TEST_F(EncodedWeights, ASecondPassMakesRoomAndABadTensorStaysPlain) {
  constexpr int64_t kRows = 8;
  constexpr int64_t kColumns = 1024;
  const ops::WeightEncoding packing = {WeightFormat::kPacked};
  const size_t usual = ValueOf(ops::EncodedBytes(DType::kBf16, {kRows, kColumns}, packing));
  for (const int exceptions : {0, 7, 8, 63, 64, 500}) {
    SCOPED_TRACE(exceptions);
    Halves bits = InOneWindow(kRows * kColumns, 110);
    std::fill_n(bits.end() - exceptions, exceptions, 0x7f80);
    int passes = 0;
    const auto fill = [&](int64_t first_row, const TensorView& rows) {
      ++passes;
      return Upload(stream(), rows.memory(), &bits[first_row * kColumns]);
    };
    const ops::Weight weight = ValueOf(
        ops::Weight::CreateEncoded(stream(), DType::kBf16, {kRows, kColumns}, packing, fill));
    const bool packs = exceptions < 64;
    EXPECT_EQ(passes, exceptions < 8 ? 1 : 2);
    EXPECT_EQ(weight.format(), packs ? WeightFormat::kPacked : WeightFormat::kPlain);
    EXPECT_EQ(weight.has_plain_copy(), !packs);
    EXPECT_EQ(weight.bytes() == usual, exceptions < 8);
    EXPECT_LE(weight.bytes(), kRows * kColumns * (packs ? 14 : 16) / 8);
    EXPECT_TRUE(BitsOf(weight) == bits);

    ops::Weight both = Plain(bits, kColumns);
    ASSERT_OK(both.AddPackedCopy(stream()));
    EXPECT_EQ(both.format(), weight.format());
    EXPECT_EQ(both.bytes(), 2 * bits.size() + (packs ? weight.bytes() : 0));
    EXPECT_TRUE(BitsOf(both) == bits);
  }
}

TEST_F(EncodedWeights, ShapesThatAFormatRefusesStayPlain) {
  EXPECT_EQ(Encoded({2, 224}, WeightFormat::kPacked).format(), WeightFormat::kPlain);
  EXPECT_EQ(Encoded({2, 48}, WeightFormat::kInt8).format(), WeightFormat::kPlain);
  EXPECT_FALSE(ops::CanEncode(DType::kF16, {2, 256}, WeightFormat::kPacked));
  EXPECT_FALSE(ops::CanEncode(DType::kBf16, {2, 65568}, WeightFormat::kPacked));
  EXPECT_FALSE(ops::CanEncode(DType::kI32, {2, 256}, WeightFormat::kInt8));
}

TEST_F(EncodedWeights, ALargeMatrixIsEncodedInChunks) {
  // A stand-in would take seconds for the 16 MiB of a chunk.
  Halves bits = InOneWindow(int64_t{4096} * (OnStandin() ? 3 : 2051), 110);
  std::fill_n(bits.end() - 20, 20, 0);
  const ops::Weight packed = Encoded(Plain(bits, 4096), {WeightFormat::kPacked});
  ASSERT_EQ(packed.format(), WeightFormat::kPacked);
  EXPECT_TRUE(BitsOf(packed) == bits);
}

TEST_F(EncodedWeights, QuantisingErrsByHalfAStepAtMost) {
  constexpr int64_t kColumns = 416;
  for (const DType dtype : kFloatTypes) {
    const double huge = dtype == DType::kF16 ? 1e4 : 5e37;
    Numbers values;
    // The last two rows are all alike and all zero.
    for (const auto& [deviation, mean] : std::vector<std::pair<double, double>>{
             {1, 0}, {1e-3, 0}, {huge, 0}, {1, 9}, {1, -9}, {1e-30, 3}}) {
      const Numbers row = Random(dtype, kColumns, deviation, mean);
      values.insert(values.end(), row.begin(), row.end());
    }
    values.resize(7 * kColumns);
    const ops::Weight plain = WeightOf(dtype, {7, kColumns}, values);
    for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt4}) {
      for (const int64_t size : {32, 64, 128, 1024, 0}) {
        SCOPED_TRACE(absl::StrCat(DTypeName(dtype), ", ", backend::CodeBits(format), ", ", size));
        const ops::Weight weight = Encoded(plain, {format, size});
        ASSERT_EQ(weight.format(), format);
        EXPECT_EQ(weight.bytes(), ValueOf(ops::EncodedBytes(dtype, {7, kColumns}, {format, size})));
        const Numbers decoded = ValuesOf(weight);
        for (int64_t first = 0, end = 0; first < 7 * kColumns; first = end) {
          end = std::min(first + (size == 0 ? kColumns : size), (first / kColumns + 1) * kColumns);
          const Numbers group(values.begin() + first, values.begin() + end);
          const auto [least, most] = std::minmax_element(group.begin(), group.end());
          const double range = std::max(*most, 0.0) - std::min(*least, 0.0);
          const double step = range / ((1 << backend::CodeBits(format)) - 1);
          // The scale has 16 significant bits, and the result is rounded to the dtype.
          const double allowed = step / 2 + range * 0x1p-15 + (dtype == DType::kF16 ? 0x1p-25 : 0);
          ASSERT_TRUE(Matches({decoded.begin() + first, decoded.begin() + end}, group,
                              {allowed * (1 + RoundingError(dtype)), RoundingError(dtype)}))
              << "in the group from " << first;
        }
      }
    }
  }
}

TEST_F(EncodedWeights, QuantisingTheLargestValuesLeavesThemFinite) {
  for (const auto& [dtype, largest] : {std::pair(DType::kF16, 65504.0),
                                       {DType::kBf16, 0x1.fep127},
                                       {DType::kF32, 0x1.fffffep127}}) {
    for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt4}) {
      Numbers values(4 * 32);
      const double opposites[] = {0, -0.3, -0.77, -1};
      for (int64_t row = 0; row < 4; ++row) {
        values[row * 32] = (row % 2 == 0 ? 1 : -1) * largest;
        values[row * 32 + 1] = RoundTo(dtype, values[row * 32] * opposites[row]);
      }
      const double step = 2 * largest / ((1 << backend::CodeBits(format)) - 1);
      EXPECT_TRUE(Matches(ValuesOf(Encoded(WeightOf(dtype, {4, 32}, values), {format})), values,
                          {step, RoundingError(dtype)}))
          << DTypeName(dtype) << " in " << backend::CodeBits(format) << " bits";
    }
  }
}

TEST_F(EncodedWeights, AGroupThatIsNotFiniteBecomesNanAlone) {
  for (const WeightFormat format : {WeightFormat::kInt8, WeightFormat::kInt4}) {
    for (const double stray : {kNan, kInfinity, -kInfinity}) {
      Numbers values(2 * 96, 1);
      Numbers expected = values;
      values[63] = stray;
      std::fill_n(expected.begin() + 32, 32, kNan);
      const ops::Weight weight = Encoded(WeightOf(DType::kF16, {2, 96}, values), {format, 32});
      EXPECT_TRUE(Matches(ValuesOf(weight), expected));
      const Matrix y(stream(), DType::kF16, 1, 2);
      ASSERT_OK(ops::Linear(stream(), y, MatrixOf(DType::kF16, 1, Numbers(96, 1)), weight));
      EXPECT_TRUE(Matches(y.Read(), {kNan, 96}));
    }
  }
}

TEST_F(EncodedWeights, PackedInfinitiesAndNansReachOnlyTheirOwnColumn) {
  Numbers values(4 * 256, 1);
  values[255] = kInfinity;
  values[256] = kNan;
  values[2 * 256 + 9] = -kInfinity;
  const ops::Weight weight =
      Encoded(WeightOf(DType::kBf16, {4, 256}, values), {WeightFormat::kPacked});
  ASSERT_EQ(weight.format(), WeightFormat::kPacked);
  for (const int64_t rows : {1, 3, 17, 70}) {
    const Matrix y(stream(), DType::kBf16, rows, 4);
    ASSERT_OK(
        ops::Linear(stream(), y, MatrixOf(DType::kBf16, rows, Numbers(rows * 256, 1)), weight));
    Numbers expected;
    for (int64_t row = 0; row < rows; ++row) {
      expected.insert(expected.end(), {kInfinity, kNan, -kInfinity, 256});
    }
    EXPECT_TRUE(Matches(y.Read(), expected)) << rows << " rows";
  }
}

TEST_F(EncodedWeights, OnlyProductsAndEmbedTakeThem) {
  const ops::Weight weight = Encoded({32, 32}, WeightFormat::kInt8);
  const ops::Weight vector = Encoded({1, 32}, WeightFormat::kInt8);
  const Matrix x = MatrixOf(DType::kBf16, 1, Numbers(32, 1));
  const Matrix y = MatrixOf(DType::kBf16, 1, Numbers(32, 7));
  const Matrix zero = Integers({0});
  ops::LinearOptions biased;
  biased.bias = &vector;
  EXPECT_INVALID(ops::Linear(stream(), y, x, weight, biased), "the bias");
  ops::LinearOptions normed;
  normed.norm = {ops::NormKind::kRms, &vector};
  EXPECT_INVALID(ops::Linear(stream(), y, x, weight, normed), "norm's weight");
  EXPECT_INVALID(ops::Norm(stream(), y, x, {ops::NormKind::kRms, &vector}), "norm's weight");
  EXPECT_INVALID(ops::Embed(stream(), y, zero.Vector(), weight, {&vector, zero.Vector()}),
                 "position table");
  const ops::Weight gate_up = Encoded({1, 64, 32}, WeightFormat::kInt8);
  const ops::Weight down = Encoded({1, 32, 32}, WeightFormat::kInt8);
  EXPECT_INVALID(ops::MixtureOfExperts(stream(), y, x, OneExpert(vector, gate_up, down)),
                 "the router");
  EXPECT_INVALID(ops::DecodeWeight(stream(), y, weight), "out is");
  EXPECT_INVALID(ops::DecodeWeight(stream(), y, ops::Weight()), "absent");
  EXPECT_TRUE(Matches(y.Read(), Numbers(32, 7)));
}

TEST_F(EncodedWeights, AColumnOrderIsAPermutationThatOnlyLinearTakes) {
  std::vector<int32_t> order(32);
  std::iota(order.rbegin(), order.rend(), 0);
  const ops::Weight weight = ValueOf(Reordered({2, 32}, order));
  const Matrix y = MatrixOf(DType::kBf16, 1, Numbers(32, 7));
  EXPECT_INVALID(ops::Embed(stream(), y, Integers({0}).Vector(), weight), "column order");

  const ops::Weight router = WeightOf(DType::kBf16, {1, 32}, Numbers(32, 1));
  const ops::Weight gate_up = Encoded({1, 64, 32}, WeightFormat::kInt4);
  const ops::Weight down = Encoded({1, 32, 32}, WeightFormat::kInt4);
  const ops::Weight shared_down = WeightOf(DType::kBf16, {32, 1}, Numbers(32, 1));
  ops::MixtureArgs args = OneExpert(router, gate_up, down);
  args.shared_gate_up = &weight;
  args.shared_down = &shared_down;
  EXPECT_INVALID(ops::MixtureOfExperts(stream(), y, y, args), "column order");

  EXPECT_INVALID(Reordered({2, 2, 32}, order), "column_order");
  EXPECT_INVALID(Reordered({2, 64}, order), "column_order");
  for (const int32_t wrong : {-1, 3, 32}) {
    order[5] = wrong;
    EXPECT_INVALID(Reordered({2, 32}, order), "column_order");
  }
}

TEST_F(EncodedWeights, FactoriesRefuseBadArguments) {
  const Matrix values = MatrixOf(DType::kBf16, 2, Numbers(2 * 256, 1));
  for (const int64_t size : {-32, 1, 16, 96}) {
    const ops::WeightEncoding encoding = {WeightFormat::kInt4, size};
    EXPECT_INVALID(ops::Weight::Encode(stream(), values, encoding), "group_size");
    EXPECT_INVALID(ops::EncodedBytes(DType::kBf16, {2, 256}, encoding), "group_size");
  }
  const ops::WeightEncoding int8 = {WeightFormat::kInt8};
  EXPECT_INVALID(ops::Weight::Encode(stream(), values.Vector(), int8), "only a matrix");
  EXPECT_INVALID(ops::Weight::Encode(stream(), values.view().Transpose(0, 1), int8), "contiguous");
  EXPECT_INVALID(Reordered({2, 48}, {}), "multiple of 32");
  const auto fail = [](auto...) { return Error(Code::kInternal, "no such tensor"); };
  EXPECT_INVALID(
      ops::Weight::FromCodes(stream(), DType::kBf16, {2, 256}, {WeightFormat::kPacked}, fail),
      "int8 or int4");
  EXPECT_ERROR(ops::Weight::CreateEncoded(stream(), DType::kBf16, {2, 256}, int8, fail),
               Code::kInternal, "no such tensor");
}

TEST_F(EncodedWeights, NoneIsMadeInACapture) {
  SKIP_WITHOUT_GRAPHS();
  ops::Weight plain = Plain(InOneWindow(256, 110), 256);
  const std::function<absl::Status()> makers[] = {
      [&] { return ops::Weight::Encode(stream(), plain.view(), {WeightFormat::kInt8}).status(); },
      [&] {
        return Reordered({1, 32}, {}).status();
      },
      [&] { return plain.AddPackedCopy(stream()); }};
  for (const auto& make : makers) {
    EXPECT_ERROR(Graph::Capture(stream(), make), Code::kNotAllowedInCapture, "beforehand");
  }
  EXPECT_EQ(plain.format(), WeightFormat::kPlain);
}

// On an H100 these two share a kernel, and need different amounts of shared memory.
TEST_F(EncodedWeights, ThreadsMultiplyMatricesOfDifferentSizes) {
  constexpr int64_t kInputs = 2048;
  const bool tuned = TestDevice().Supports(Feature::kDependentLaunch);
  const auto multiply = [&](int64_t outputs) {
    const Stream own = ValueOf(Stream::Create(TestDevice()));
    const Tensor values = ValueOf(Tensor::Allocate(own, DType::kBf16, {outputs, kInputs}));
    ASSERT_OK(Fill(own, values.memory(), 0x3f));  // 0x3f3f is 191 / 256.
    const ops::Weight weight = ValueOf(ops::Weight::Encode(own, values, {WeightFormat::kPacked}));
    const Matrix y(own, DType::kBf16, 1, outputs);
    for (int i = 0; i < (tuned ? 20000 : 2); ++i) {
      ASSERT_OK(ops::Linear(own, y, values.view().Slice(0, 0, 1), weight));
    }
    const double sum = RoundTo(DType::kBf16, kInputs * (191.0 / 256) * (191.0 / 256));
    EXPECT_TRUE(Matches(y.Peek(), Numbers(outputs, sum)));
  };
  std::thread other(multiply, tuned ? 2048 : 4);
  multiply(tuned ? 4096 : 8);
  other.join();
}

TEST_F(EncodedWeights, GraphsSurviveAnAddedCopyAndGoStaleWithTheWeight) {
  SKIP_WITHOUT_GRAPHS();
  const Matrix x = MatrixOf(DType::kBf16, 1, Numbers(256, 1));
  const Matrix y(stream(), DType::kBf16, 1, 256);
  const Matrix pair(stream(), DType::kBf16, 1, 2);
  const Matrix decoded(stream(), DType::kBf16, 2, 256);
  const Matrix starts = Integers({0, 1});
  const ops::Weight router = WeightOf(DType::kBf16, {1, 256}, Numbers(256, 1));
  const ops::Weight down = WeightOf(DType::kBf16, {1, 256, 1}, Numbers(256, 1));
  ops::Weight matrix;
  ops::Weight stack;
  const std::function<absl::Status()> uses[] = {
      [&] { return ops::Linear(stream(), pair, x, matrix); },
      [&] { return ops::Embed(stream(), y, starts.Vector().Slice(0, 0, 1), matrix); },
      [&] { return ops::DecodeWeight(stream(), decoded, matrix); },
      [&] { return ops::GroupedLinear(stream(), pair, x, stack, starts.Vector()); },
      [&] { return ops::MixtureOfExperts(stream(), y, x, OneExpert(router, stack, down)); }};
  for (const WeightFormat format :
       {WeightFormat::kPlain, WeightFormat::kPacked, WeightFormat::kInt4}) {
    for (const auto& use : uses) {
      SCOPED_TRACE(absl::StrCat("format ", static_cast<int>(format), ", use ", &use - uses));
      matrix = Encoded({2, 256}, format);
      stack = Encoded({1, 2, 256}, format);
      const Graph earlier = ValueOf(Graph::Capture(stream(), use));
      ASSERT_OK(matrix.AddPackedCopy(stream()));
      ASSERT_OK(stack.AddPackedCopy(stream()));
      ASSERT_NE(stack.format(), WeightFormat::kPlain);
      const Graph later = ValueOf(Graph::Capture(stream(), use));
      ASSERT_OK(earlier.Launch(stream()));
      ASSERT_OK(later.Launch(stream()));
      matrix = {};
      stack = {};
      EXPECT_ERROR(earlier.Launch(stream()), Code::kStaleGraph, "freed");
      EXPECT_ERROR(later.Launch(stream()), Code::kStaleGraph, "freed");
    }
  }
}

}  // namespace
}  // namespace reprise::test
