#include <algorithm>
#include <cstdint>
#include <utility>

#include "ops/table/attention_shapes.h"
#include "ops/table/case.h"
#include "reprise/copy.h"
#include "reprise/ops/cache.h"
#include "reprise/ops/rope.h"

namespace reprise::test {
namespace {

REPRISE_CASES(Rope, 250) {
  const DType dtype = c.FloatType();
  const int64_t heads = c.Size("heads", 1, 9, 40);
  const bool usual = c.Flag("usual heads", 0.6);
  const int64_t size =
      usual ? c.OneOf("head size", {32, 64, 72, 80, 128, 256}) : c.Size("head size", 2, 600);
  const int64_t rotary_size = !usual              ? 2 * c.Size("pairs", 1, size / 2)
                              : c.Flag("partial") ? c.OneOf("rotary size", {16, 32})
                                                  : size;
  const int64_t rows = c.Size("rows", 0, 6, 100000 / (heads * size));
  const int64_t table_rows = c.Size("table rows", 1, 50);
  const bool interleaved = c.Flag("interleaved");
  const WeightOperand& table = RandomRopeTable(c, table_rows, rotary_size);
  const Operand& positions = c.Indices("positions", c.Integers(rows, -2, table_rows + 1));
  const Operand& x = c.Input("x", dtype, {rows, heads, size});
  const Operand& y = c.Flag("in place") ? x : c.Output("y", dtype, {rows, heads, size});
  c.Run([&] {
    return ops::Rope(c.stream(), y, x, positions, table,
                     interleaved ? ops::RopeLayout::kInterleaved : ops::RopeLayout::kHalfSplit);
  });

  Numbers expected = x.values;
  for (int64_t head = 0; head < rows * heads; ++head) {
    const auto position = static_cast<int64_t>(positions.values[head / heads]);
    if (position >= table_rows) {
      std::fill_n(&expected[head * size], rotary_size, kNan);
    } else if (position >= 0) {
      ReferenceRope(&expected[head * size], &table.values[position * rotary_size], rotary_size,
                    interleaved);
    }
  }
  c.Check(y, expected, Computed(dtype, 2));
}

REPRISE_CASES(WriteCache, 120) {
  HeadShape shape = PickHeads(c, 2);
  shape.most_keys = std::min<int64_t>(shape.most_keys, 200);
  const int64_t sequences = c.Size("sequences", 1, 9);
  const Batch batch = PickBatch(c, "rows", sequences, shape.most_rows, c.Flag("ragged"));
  const PagedCache cache(c, shape, batch, 0);
  const Operand& keys = c.Input("new keys", shape.dtype, {batch.rows, shape.kv_heads, shape.size});
  const Operand& values = c.Input("new values", shape.dtype, keys.view().shape());
  ops::WriteCacheArgs args;
  cache.Fill(args);
  args.new_keys = keys;
  args.new_values = values;
  c.Run([&] { return ops::WriteCache(c.stream(), args); });

  Numbers expected = cache.pages().values;
  for (int64_t head = 0; head < batch.rows * shape.kv_heads; ++head) {
    const int64_t row = head / shape.kv_heads;
    const int64_t at = cache.KeyAt(row, head % shape.kv_heads, cache.PositionOf(row));
    if (at < 0) continue;
    std::copy_n(&keys.values[head * shape.size], shape.size, &expected[at]);
    std::copy_n(&values.values[head * shape.size], shape.size,
                &expected[at + cache.key_to_value()]);
  }
  c.Check(cache.pages(), expected);
}

// A cache of random pages, and their numbers in any order, with some out of range.
struct ShuffledPages {
  explicit ShuffledPages(Case& c)
      : dtype(c.Flag("integers", 0.2) ? DType::kI32 : c.FloatType()),
        count(c.Size("pages", 1, 12)),
        parts(c.OneOf("parts of a page", {1, 2, 3})),
        size(parts * c.Width("width", 3000, 12000)),
        cache(c.Input("cache", dtype, {count, parts, size / parts}, Strides::kOuter)),
        numbers(c.Permutation(count)) {
    const double strays[] = {-1, INT32_MIN, INT32_MAX, static_cast<double>(count)};
    for (double& number : numbers) {
      if (c.Uniform() < 0.15) number = strays[c.Integer(0, 3)];
    }
  }

  // Where the page that `number` names starts, or -1.
  int64_t StartOf(double number) const {
    const auto page = static_cast<int64_t>(number);
    return page >= 0 && page < count ? page * size : -1;
  }

  DType dtype;
  int64_t count, parts, size;
  const Operand& cache;
  Numbers numbers;
};

REPRISE_CASES(CopyPages, 80) {
  const ShuffledPages pages(c);
  const int64_t count = c.Size("pairs", 0, pages.count / 2);
  Numbers numbers(pages.numbers.begin(), pages.numbers.begin() + 2 * count);
  if (count > 1 && c.Flag("one page to two")) numbers[2] = numbers[0];
  const Operand& pairs = c.Input("pairs", DType::kI32, {count, 2}, numbers, Strides::kContiguous);
  c.Run([&] { return ops::CopyPages(c.stream(), pages.cache, pairs); });

  Numbers expected = pages.cache.values;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t from = pages.StartOf(numbers[2 * i]);
    const int64_t to = pages.StartOf(numbers[2 * i + 1]);
    if (from >= 0 && to >= 0) std::copy_n(&pages.cache.values[from], pages.size, &expected[to]);
  }
  c.Check(pages.cache, expected);
}

// Pinned memory shaped like `twin`, which stands for it on the device.
Tensor PinnedLike(Case& c, const TensorView& twin) {
  absl::StatusOr<Buffer> buffer = Buffer::AllocatePinned(c.stream().device(), twin.memory().size());
  if (!c.Expect(buffer.ok(), buffer.status().message())) return {};
  return {*std::move(buffer), twin.dtype(), twin.shape()};
}

REPRISE_CASES(SwapPagesOut, 60) {
  const ShuffledPages pages(c);
  const int64_t count = c.Size("count", 0, pages.count);
  const Operand& numbers =
      c.Indices("numbers", Numbers(pages.numbers.begin(), pages.numbers.begin() + count));
  const Operand& seen = c.Output(
      "host", pages.dtype, {count, pages.parts, pages.size / pages.parts}, Strides::kContiguous);
  const Tensor host = PinnedLike(c, seen);
  c.Run([&] {
    REPRISE_RETURN_IF_ERROR(Copy(c.stream(), host.memory(), seen.view().memory()));
    REPRISE_RETURN_IF_ERROR(ops::SwapPagesOut(c.stream(), host, pages.cache, numbers));
    return Copy(c.stream(), seen.view().memory(), host.memory());
  });

  Numbers expected(count * pages.size);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t from = pages.StartOf(numbers.values[i]);
    if (from >= 0) std::copy_n(&pages.cache.values[from], pages.size, &expected[i * pages.size]);
  }
  c.Check(seen, expected);
}

REPRISE_CASES(SwapPagesIn, 60) {
  const ShuffledPages pages(c);
  const int64_t count = c.Size("count", 0, pages.count);
  const Operand& numbers =
      c.Indices("numbers", Numbers(pages.numbers.begin(), pages.numbers.begin() + count));
  const Operand& saved = c.Input(
      "host", pages.dtype, {count, pages.parts, pages.size / pages.parts}, Strides::kContiguous);
  const Tensor host = PinnedLike(c, saved);
  c.Run([&] {
    REPRISE_RETURN_IF_ERROR(Copy(c.stream(), host.memory(), saved.view().memory()));
    return ops::SwapPagesIn(c.stream(), pages.cache, host, numbers);
  });

  Numbers expected = pages.cache.values;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t to = pages.StartOf(numbers.values[i]);
    if (to >= 0) std::copy_n(&saved.values[i * pages.size], pages.size, &expected[to]);
  }
  c.Check(pages.cache, expected);
}

}  // namespace
}  // namespace reprise::test
