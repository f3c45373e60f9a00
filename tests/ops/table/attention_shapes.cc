#include "ops/table/attention_shapes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"

namespace reprise::test {

HeadShape PickHeads(Case& c, int64_t size_step) {
  HeadShape shape = {};
  const bool usual = c.Flag("usual heads", 0.75);
  shape.dtype =
      usual && c.Uniform() < 0.85 ? c.OneOf("dtype", {DType::kF16, DType::kBf16}) : c.FloatType();
  c.Note("which is", DTypeName(shape.dtype));
  shape.size = usual ? c.OneOf("head size", {64, 64, 64, 128, 128, 128, 256, 256, 32, 80, 96, 192})
                     : size_step * c.Size("head size steps", 1, 256 / size_step);
  shape.group = c.Flag("any group", 0.4) ? c.Size("group", 1, 16)
                                         : c.OneOf("group", {1, 1, 2, 4, 4, 7, 8, 8, 16, 32});
  shape.kv_heads = c.on_standin() && shape.group > 4 ? 1 : c.OneOf("kv heads", {1, 1, 2, 3});
  const bool large = !c.on_standin() && c.Flag("large", 0.15);
  const int64_t elements = c.on_standin() ? 12000 : large ? 400000 : 50000;
  shape.most_rows = std::clamp<int64_t>(elements / (shape.heads() * shape.size), 4, 600);
  shape.most_keys = std::clamp<int64_t>(2 * elements / (shape.kv_heads * shape.size), 8,
                                        c.on_standin() ? 200 : 3000);
  return shape;
}

int64_t Batch::SequenceOf(int64_t row) const {
  const int64_t after = std::upper_bound(starts.begin(), starts.end(), row) - starts.begin();
  return after > sequences() ? -1 : after - 1;
}

Batch PickBatch(Case& c, const char* name, int64_t sequences, int64_t most_rows, bool ragged) {
  const int64_t longest = std::max<int64_t>(most_rows / sequences, 1);
  const auto length = [&] {
    return c.Uniform() < 0.5 ? c.Integer(longest / 2, longest) : c.Size("length", 0, longest);
  };
  const auto spare = [&] { return ragged && c.Uniform() < 0.3 ? c.Integer(1, 3) : 0; };
  const int64_t equal = length();
  Batch batch = {ragged, 0, {spare()}};
  for (int64_t s = 0; s < sequences; ++s) {
    batch.starts.push_back(batch.starts.back() + (!ragged             ? equal
                                                  : c.Uniform() < 0.2 ? c.Integer(0, 1)
                                                                      : length()));
  }
  batch.rows = batch.starts.back() + spare();
  c.Note(name, absl::StrJoin(batch.starts, " "));
  return batch;
}

TensorView StartsOf(Case& c, const char* name, const Batch& batch) {
  if (!batch.ragged) return {};
  return c.Indices(name, Numbers(batch.starts.begin(), batch.starts.end()));
}

PagedCache::PagedCache(Case& c, const HeadShape& heads, const Batch& batch, int64_t window)
    : heads_(heads), batch_(batch) {
  const int64_t sequences = batch.sequences();
  const int64_t longest = std::max<int64_t>(heads.most_keys / sequences, 1);
  page_size_ = c.OneOf("page size", {1, 2, 4, 8, 16, 16, 16, 16, 32, 64, 128, 256});
  while (page_size_ > 2 * longest) page_size_ /= 2;
  c.Note("cut to", page_size_);

  // Each sequence's rows see the positions [oldest, end), and those before `history` are cached.
  struct Span {
    int64_t oldest, history, end;
  };
  std::vector<Span> spans;
  Numbers positions = c.Integers(batch.rows, 0, 3);  // A row of no sequence keeps a valid one.
  const bool padded = c.Flag("padding rows", 0.25);
  const bool shuffled = c.Flag("rows in any order", 0.1);
  for (int64_t s = 0; s < sequences; ++s) {
    const int64_t history = c.Uniform() < 0.4   ? c.Integer(longest / 2, longest)
                            : c.Uniform() < 0.3 ? 0
                                                : c.Size("history", 0, longest);
    const int64_t real = padded ? c.Integer(0, batch.length(s)) : batch.length(s);
    Numbers order = c.Permutation(batch.length(s));
    if (!shuffled) std::sort(order.begin(), order.end());
    for (int64_t i = 0; i < batch.length(s); ++i) {
      const auto place = static_cast<int64_t>(order[i]);
      positions[batch.starts[s] + i] = static_cast<double>(place < real ? history + place : -1 - i);
    }
    const int64_t oldest = window == 0 ? 0 : std::max<int64_t>(history - window + 1, 0);
    spans.push_back(real == 0 ? Span{} : Span{oldest, history, history + real});
    c.Note("positions", absl::StrCat(history, "+", real));
    reach_ = std::max(reach_, spans.back().end);
    if (real > 0) page_count_ += (history + real - 1) / page_size_ - oldest / page_size_ + 1;
  }

  // Kernels plan for the table's reach, which may be far beyond any sequence.
  table_width_ = (reach_ - 1 + c.OneOf("spare reach", {0, 0, 40, 2000, 20000})) / page_size_ + 1;
  limit_ = table_width_ * page_size_;
  const Numbers free_pages = c.Permutation(page_count_);  // The last one stays unused.
  const double strays[] = {-1, INT32_MIN, INT32_MAX, static_cast<double>(page_count_)};
  Numbers table(sequences * table_width_,
                c.Flag("unused entries are valid") ? free_pages.back() : strays[c.Integer(0, 3)]);
  Numbers pages(page_count_ * 2 * key_to_value(), kNan);
  const bool faulty = c.Flag("pages and positions out of range", 0.08);
  int64_t used = 0;
  for (int64_t s = 0; s < sequences; ++s) {
    const Span span = spans[s];
    for (int64_t first = span.oldest / page_size_ * page_size_; first < span.end;
         first += page_size_) {
      const double page = free_pages[used++];
      table[s * table_width_ + first / page_size_] = page;
      const int64_t begin = std::max(span.oldest - first, int64_t{0});
      const int64_t count = std::min(span.history - first, page_size_) - begin;
      for (int64_t head = 0; head < 2 * heads.kv_heads && count > 0; ++head) {
        const Numbers entries = c.Normal(heads.dtype, count * heads.size);
        const int64_t slot = (static_cast<int64_t>(page) * 2 * heads.kv_heads + head) * page_size_;
        std::copy(entries.begin(), entries.end(), &pages[(slot + begin) * heads.size]);
      }
    }
    if (!faulty || span.end == 0) continue;
    if (c.Uniform() < 0.5) {
      table[s * table_width_ + c.Integer(span.oldest, span.end - 1) / page_size_] =
          strays[c.Integer(0, 3)];
    } else {
      *std::max_element(&positions[batch.starts[s]], positions.data() + batch.starts[s + 1]) =
          c.Uniform() < 0.5 ? static_cast<double>(limit_) : INT32_MAX;
    }
  }
  positions_ = &c.Indices("positions", positions);
  table_ = &c.Input("page table", DType::kI32, {sequences, table_width_}, std::move(table),
                    Strides::kContiguous);
  pages_ = &c.Input("pages", heads.dtype, {page_count_, 2, heads.kv_heads, page_size_, heads.size},
                    std::move(pages), Strides::kOuter);
  starts_ = StartsOf(c, "row starts", batch);
}

int64_t PagedCache::PositionOf(int64_t row) const {
  return batch_.SequenceOf(row) < 0 ? -1 : static_cast<int64_t>(positions_->values[row]);
}

int64_t PagedCache::KeyAt(int64_t row, int64_t kv_head, int64_t position) const {
  if (position < 0 || position >= limit_) return -1;
  const auto page = static_cast<int64_t>(
      table_->values[batch_.SequenceOf(row) * table_width_ + position / page_size_]);
  if (page < 0 || page >= page_count_) return -1;
  return page * 2 * key_to_value() + (kv_head * page_size_ + position % page_size_) * heads_.size;
}

void PagedCache::LimitPositions(int64_t limit) { limit_ = std::min(limit_, limit); }

void ReferenceRope(double* head, const double* angles, int64_t rotary_size, bool interleaved) {
  const int64_t half = rotary_size / 2;
  for (int64_t i = 0; i < half; ++i) {
    double& low = head[interleaved ? 2 * i : i];
    double& high = head[interleaved ? 2 * i + 1 : half + i];
    const double before = std::exchange(low, low * angles[i] - high * angles[half + i]);
    high = high * angles[i] + before * angles[half + i];
  }
}

const WeightOperand& RandomRopeTable(Case& c, int64_t positions, int64_t rotary_size) {
  Numbers table(positions * rotary_size);
  for (int64_t position = 0; position < positions; ++position) {
    for (int64_t i = 0; i < rotary_size / 2; ++i) {
      // A point on the circle, without the cost of a sine.
      const double t = c.Uniform(-3, 3);
      table[position * rotary_size + i] = (1 - t * t) / (1 + t * t);
      table[position * rotary_size + rotary_size / 2 + i] = 2 * t / (1 + t * t);
    }
  }
  return c.WeightOf(DType::kF32, {positions, rotary_size}, std::move(table));
}

}  // namespace reprise::test
