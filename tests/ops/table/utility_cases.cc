#include <cstdint>

#include "ops/table/case.h"
#include "ops/table/encodings.h"
#include "reprise/backend/kernel_math.h"
#include "reprise/ops/checksum.h"
#include "reprise/ops/embed.h"
#include "reprise/ops/fill_normal.h"

namespace reprise::test {
namespace {

// Rows of a table, among them some that mark padding or lie past its end.
Numbers TableRows(Case& c, int64_t count, int64_t table_rows) {
  const double strays[] = {-1, INT32_MIN, static_cast<double>(table_rows), INT32_MAX};
  Numbers rows = c.Integers(count, 0, table_rows - 1);
  for (double& row : rows) {
    if (c.Uniform() < 0.15) row = strays[c.Integer(0, 3)];
  }
  return rows;
}

void CheckEmbed(Case& c, const Encoding& encoding, int64_t rows, int64_t width) {
  const DType dtype = encoding.PickDType(c);
  const int64_t words = c.Size("words", 1, 40);
  const int64_t places = c.Size("places", 1, 9);
  const bool learned = c.Flag("learned positions");
  const WeightOperand& table = encoding.plain() ? c.Weight(dtype, {words, width})
                                                : encoding.MatrixOf(c, dtype, {words, width});
  const WeightOperand& place_table = learned ? c.Weight(dtype, {places, width}) : c.NoWeight();
  const Operand& tokens = c.Indices("tokens", TableRows(c, rows, words));
  const Operand& positions = c.Indices("positions", TableRows(c, rows, places));
  const Operand& out = c.Output("out", dtype, {rows, width});
  c.Run([&] { return ops::Embed(c.stream(), out, tokens, table, {&place_table, positions}); });

  const auto reference = [&](const Numbers& values) {
    Numbers expected;
    for (int64_t row = 0; row < rows; ++row) {
      const auto token = static_cast<int64_t>(tokens.values[row]);
      const auto place = static_cast<int64_t>(learned ? positions.values[row] : 0);
      for (int64_t i = 0; i < width; ++i) {
        if (token < 0 || place < 0) {
          expected.push_back(0);
        } else if (token >= words || place >= places) {
          expected.push_back(kNan);
        } else {
          expected.push_back(values[token * width + i] +
                             (learned ? place_table.values[place * width + i] : 0));
        }
      }
    }
    return expected;
  };
  const Numbers actual = c.Read(out);
  c.Compare("out", actual, encoding.Expected(actual, table, reference),
            learned ? Computed(dtype, 1, 0) : Tolerance{});
}

REPRISE_CASES(Embed, 150) {
  const int64_t rows = c.Size("rows", 0, 12, 300);
  CheckEmbed(c, {}, rows, c.Width("width", 600, 5000));
}

REPRISE_CASES(EncodedEmbed, 70) {
  Encoding encoding = Encoding::Pick(c);
  encoding.wild_rows = true;
  const int64_t rows = c.Size("rows", 0, 6, 70);
  CheckEmbed(c, encoding, rows, encoding.PickColumns(c, "width", 600, 5000));
}

REPRISE_CASES(EncodedDecodeWeight, 70) {
  const bool stacked = c.Flag("stacked", 0.3);
  Encoding encoding = Encoding::Pick(c, /*takes_column_order=*/!stacked);
  encoding.wild_rows = true;
  const DType dtype = encoding.PickDType(c);
  const int64_t columns = encoding.PickColumns(c, "columns", 600, c.Flag("long") ? 65536 : 1000);
  Shape shape = {c.Size("rows", 1, 9, 140000 / columns), columns};
  if (stacked) shape.insert(shape.begin(), 2);
  const WeightOperand& weight = encoding.MatrixOf(c, dtype, shape);
  const Operand& out = c.Output("out", dtype, shape, Strides::kContiguous);
  c.Run([&] { return ops::DecodeWeight(c.stream(), out, weight); });
  Numbers expected = weight.values;
  for (double& value : expected) value = RoundTo(dtype, value);
  c.Check(out, expected);
}

REPRISE_CASES(FillNormal, 60) {
  const DType dtype = c.FloatType();
  const int64_t rows = c.Size("rows", 0, 5, 60);
  const int64_t width = c.Width("width", 2000, 9000);
  const uint64_t seed = c.OneOf<uint64_t>("seed", {0, 7, 0xfedcba9876543210});
  const float mean = c.OneOf("mean", {0.0F, 3.0F});
  const float deviation = c.OneOf("deviation", {1.0F, 0.02F, 0.0F});
  const Operand& out = c.Output("out", dtype, {rows, width}, Strides::kContiguous);
  c.Run([&] { return ops::FillNormal(c.stream(), out, seed, mean, deviation); });

  Numbers expected(rows * width);
  for (int64_t i = 0; i < rows * width; ++i) {
    expected[i] = mean + double{deviation} * backend::StandardNormal(seed, i);
  }
  // A value is a cosine times a radius, which reaches 5.
  c.Check(out, expected, Computed(dtype, 1, 5 * deviation));
}

REPRISE_CASES(Checksum, 40) {
  const int64_t words = 4 * c.Size("vectors", 0, 5000, 200000);
  const Numbers values = c.Integers(words + 3, INT32_MIN, INT32_MAX);
  const Operand& data = c.Indices("data", values);
  // The operand may be misaligned, and the data must not be.
  const auto address = reinterpret_cast<uintptr_t>(data.view().data());
  const auto first = static_cast<int64_t>((16 - address % 16) % 16 / sizeof(int32_t));
  const Operand& out = c.Output("out", DType::kI32, {1});
  c.Run(
      [&] { return ops::Checksum(c.stream(), out, data.view().Slice(0, first, words).memory()); });

  int32_t expected = 0;
  for (int64_t i = 0; i < words; ++i) expected ^= static_cast<int32_t>(values[first + i]);
  c.Check(out, {static_cast<double>(expected)});
}

}  // namespace
}  // namespace reprise::test
