// Attention from a panel of many queries, a block of keys at a time, as two matrix products.
#if defined(REPRISE_CPU_KERNELS_ATTENTION_PANEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ATTENTION_PANEL_INL_H_
#undef REPRISE_CPU_KERNELS_ATTENTION_PANEL_INL_H_
#else
#define REPRISE_CPU_KERNELS_ATTENTION_PANEL_INL_H_
#endif

#include "cpu/kernels/attention_heads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr int64_t kKeyBlock = 96;
static_assert(kKeyBlock % kOuterRows == 0 && kKeyBlock % 2 == 0);

// A tile of up to kPanelWidth queries of one sequence and KV head, one to a column.
template <class Product, class Params>
class QueryPanel {
 public:
  QueryPanel(const Params& p, const backend::SequenceTiles::Tile& tile, int64_t kv_head)
      : p_(p),
        tile_(tile),
        kv_head_(kv_head),
        count_(tile.items),
        width_(RoundUp(p.head_size, kLanes)),
        stride_(width_ + kLanes) {}

  // Attends to one of `parts` equal parts of the keys, and calls deliver(row, head, result).
  template <class Deliver>
  void Attend(int64_t part, int64_t parts, const Deliver& deliver) {
    const backend::RowRange all = FindKeys();
    const int64_t size = RoundUp(DivideUp(all.size(), parts), kKeyBlock);
    begin_ = std::min<int64_t>(all.begin + part * size, all.end);
    end_ = std::min<int64_t>(begin_ + size, all.end);
    keys_.Find(p_, Entry::kKey, tile_.sequence, kv_head_, begin_, end_);
    PrefetchHeads([&](int32_t row, int32_t head) { return QueryAt(p_, row, head); });
    PackQueries();
    PrefetchHeads([&](int32_t row, int32_t head) {
      return HeadAt(p_.dtype, backend::OutputHeads(p_), row, head);
    });
    std::fill_n(peaks_, kPanelWidth, kLowestScore);
    std::fill_n(totals_, kPanelWidth, 0.0F);
    std::fill_n(&weighted_[0][0], (width_ + kOuterRows) * kPanelWidth, 0.0F);
    for (int64_t first = begin_; first < end_; first += kKeyBlock) {
      const int64_t count = keys_.count;
      values_.Find(p_, Entry::kValue, tile_.sequence, kv_head_, first, end_);
      Score();
      for (int64_t column = 0; column < count_; column += kLanes) Weigh(column, first, count);
      keys_.Find(p_, Entry::kKey, tile_.sequence, kv_head_, first + kKeyBlock, end_);
      AddValues();
    }
    for (int64_t column = 0; column < count_; column += kLanes) DeliverColumns(column, deliver);
  }

 private:
  static constexpr int64_t kPerLane = Product::kPerLane;
  static constexpr int64_t kLaneBytes = sizeof(float);

  // Sets each column's row, head and keys, and returns a range that holds all the keys.
  backend::RowRange FindKeys() {
    const auto group = static_cast<int32_t>(GroupOf(p_));
    backend::RowRange all = {INT32_MAX, 0};
    for (int32_t column = 0; column < kPanelWidth; ++column) {
      backend::RowRange keys = {0, 0};
      if (column < count_) {
        rows_[column] = tile_.rows.begin + (tile_.first_item + column) / group;
        heads_[column] =
            static_cast<int32_t>(kv_head_) * group + (tile_.first_item + column) % group;
        keys = backend::KeysSeen(p_, tile_.sequence, rows_[column]);
      }
      first_[column] = keys.begin;
      last_[column] = keys.end - 1;
      if (keys.size() > 0) all = {std::min(all.begin, keys.begin), std::max(all.end, keys.end)};
    }
    return {std::min(all.begin, all.end), all.end};
  }

  // Rows lie too far apart for the hardware to follow. GCC drops a call that only prefetches.
  template <class Place>
  HWY_INLINE void PrefetchHeads(const Place& place) const {
    for (int64_t c = 0; c < count_; ++c) {
      const char* const head = place(rows_[c], heads_[c]);
      for (int64_t at = 0; at < keys_.bytes; at += kCacheLine) Prefetch(head, at);
    }
  }

  void PackQueries() {
    EntryFetcher fetcher(keys_, RoundUp(count_, kLanes));
    for (int64_t column = 0; column < count_; column += kLanes) {
      for (int64_t c = column; c < column + kLanes; ++c) {
        float* const query = entries_ + (c - column) * stride_;
        fetcher.Step();
        if (last_[c] >= 0) {
          PackQuery<Product>(p_, rows_[c], heads_[c], query);
        } else {
          std::fill_n(query, width_, 0.0F);
        }
      }
      for (int64_t i = 0; i < p_.head_size / kPerLane; i += kLanes) {
        TransposeSquare(entries_ + i, stride_, &queries_[i][column], kPanelWidth);
      }
    }
  }

  // Fills `count` rows of entries_ with read(dtype, row, index, lanes).
  template <class Read>
  HWY_INLINE void Stage(int64_t count, int64_t length, const Read& read) {
    const int64_t stride = stride_;
    WithType(kPerLane == 2 ? DType::kBf16 : p_.dtype, [&](DType dtype) REPRISE_INLINED {
      for (int64_t k = 0; k < count; ++k) {
        ForEachVector(length, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
          hn::Store(read(dtype, k, i, lanes), kFloats, entries_ + k * stride + i);
        });
      }
    });
  }

  void Score() {
    const int64_t count = keys_.count;
    const int64_t steps = p_.head_size / kPerLane;
    Stage(count, steps, [&](DType dtype, int64_t k, int64_t i, int64_t lanes) REPRISE_INLINED {
      return KeyLanes<Product>(dtype, keys_.rows[k], i, lanes);
    });
    EntryFetcher fetcher(values_, DivideUp(count, kOuterRows));
    for (int64_t k = 0; k < count; k += kOuterRows) {
      fetcher.Step();
      OuterTile tile{{},          kLaneBytes, steps,       queries_[0],
                     kPanelWidth, scores_[k], kPanelWidth, false};
      PointAtRows(entries_, stride_ * kLaneBytes, k, count, tile.rows);
      MultiplyOuter<Product>(tile, count_);
    }
  }

  void AddValues() {
    const int64_t steps = DivideUp(values_.count, kPerLane);
    Stage(steps, p_.head_size,
          [&](DType dtype, int64_t k, int64_t i, int64_t lanes) REPRISE_INLINED {
            return ValueLanes<Product>(dtype, values_.rows + k * kPerLane, 1, i, lanes);
          });
    EntryFetcher fetcher(keys_, DivideUp(p_.head_size, kOuterRows));
    for (int64_t i = 0; i < p_.head_size; i += kOuterRows) {
      fetcher.Step();
      OuterTile tile{{},          stride_ * kLaneBytes, steps,       scores_[0],
                     kPanelWidth, weighted_[i],         kPanelWidth, true};
      PointAtRows(entries_, kLaneBytes, i, p_.head_size, tile.rows);
      MultiplyOuter<Product>(tile, count_);
    }
  }

  // Scales a vector of queries' scores, masks each outside its own keys, and returns their peaks.
  HWY_INLINE Floats ScaleAndMask(int64_t column, int64_t first, int64_t count) {
    const Floats scale = Splat(p_.scale);
    const Ints oldest = hn::Load(kInts, first_ + column);
    const Ints last = hn::Load(kInts, last_ + column);
    const auto hidden = [&](int64_t k) REPRISE_INLINED {
      const Ints key = SplatInt(static_cast<int32_t>(first + k));
      return hn::RebindMask(kFloats, hn::Or(oldest > key, key > last));
    };
    const bool masks = !hn::AllFalse(kFloats, hn::Or(hidden(0), hidden(count - 1)));
    Floats peaks = hn::Load(kFloats, peaks_ + column);
    for (int64_t k = 0; k < count; ++k) {
      Floats score = hn::Load(kFloats, &scores_[k][column]) * scale;
      if (masks) score = hn::IfThenElse(hidden(k), Splat(-kInfinity), score);
      hn::Store(score, kFloats, &scores_[k][column]);
      peaks = hn::Max(peaks, score);
    }
    return peaks;
  }

  // Turns a vector of queries' scores into weights, and rescales what they have gathered to their
  // new peaks. With pairs, two rows become one.
  void Weigh(int64_t column, int64_t first, int64_t count) {
    const Floats old_peaks = hn::Load(kFloats, peaks_ + column);
    const Floats peaks = ScaleAndMask(column, first, count);
    if (count % kPerLane != 0) hn::Store(Splat(-kInfinity), kFloats, &scores_[count][column]);
    Floats totals = Splat(0);
    const auto weigh = [&](int64_t k) REPRISE_INLINED {
      const Floats weight = BoundedExp(hn::Load(kFloats, &scores_[k][column]) - peaks);
      totals = totals + weight;
      return weight;
    };
    for (int64_t k = 0; k < count; k += kPerLane) {
      Floats weight = weigh(k);
      if constexpr (kPerLane == 2) weight = PairedWeights(weight, weigh(k + 1));
      hn::Store(weight, kFloats, &scores_[k / kPerLane][column]);
    }
    const Floats fade = BoundedExp(old_peaks - peaks);
    hn::Store(peaks, kFloats, peaks_ + column);
    hn::Store(hn::MulAdd(hn::Load(kFloats, totals_ + column), fade, totals), kFloats,
              totals_ + column);
    if (first == begin_ || hn::AllTrue(kFloats, peaks == old_peaks)) return;
    for (int64_t i = 0, size = p_.head_size; i < size; ++i) {
      hn::Store(hn::Load(kFloats, &weighted_[i][column]) * fade, kFloats, &weighted_[i][column]);
    }
  }

  template <class Deliver>
  void DeliverColumns(int64_t column, const Deliver& deliver) {
    PartialAttention results[kLanes];
    for (int64_t i = 0; i < width_; i += kLanes) {
      TransposeSquare(&weighted_[i][column], kPanelWidth, results[0].weighted + i,
                      sizeof(PartialAttention) / sizeof(float));
    }
    for (int64_t c = column; c < std::min(count_, column + kLanes); ++c) {
      const QueryRow row = {rows_[c], tile_.sequence, {first_[c], last_[c] + 1}};
      PartialAttention& result = results[c - column];
      result.peak = peaks_[c];
      result.total = totals_[c];
      // A masked value that is not finite spoils its zero weight, so such a query goes again alone.
      if (row.keys.size() > 0 && HasNan(result)) {
        const auto within = [&](int64_t key) {
          return static_cast<int32_t>(std::clamp(key, begin_, end_));
        };
        AttendFromHeads<Product>(
            p_, {row.index, row.sequence, {within(row.keys.begin), within(row.keys.end)}},
            heads_[c], 1, &result);
      }
      deliver(row, heads_[c], result);
    }
  }

  bool HasNan(const PartialAttention& result) const {
    for (int64_t i = 0; i < width_; i += kLanes) {
      if (!hn::AllFalse(kFloats, hn::IsNaN(hn::Load(kFloats, result.weighted + i)))) return true;
    }
    return false;
  }

  const Params& p_;
  const backend::SequenceTiles::Tile tile_;
  const int64_t kv_head_;
  const int64_t count_;
  const int64_t width_;
  const int64_t stride_;  // Of entries_. A power of two would crowd a few of the cache's sets.
  int64_t begin_ = 0, end_ = 0;
  EntryRows<kKeyBlock> keys_, values_;
  int32_t rows_[kPanelWidth];
  int32_t heads_[kPanelWidth];
  HWY_ALIGN int32_t first_[kPanelWidth];
  HWY_ALIGN int32_t last_[kPanelWidth];
  HWY_ALIGN float peaks_[kPanelWidth];
  HWY_ALIGN float totals_[kPanelWidth];
  HWY_ALIGN float queries_[backend::kMaxHeadSize][kPanelWidth];
  HWY_ALIGN float weighted_[backend::kMaxHeadSize + kOuterRows][kPanelWidth];
  HWY_ALIGN float scores_[kKeyBlock][kPanelWidth];
  HWY_ALIGN float entries_[kKeyBlock * (backend::kMaxHeadSize + kLanes)];
};

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ATTENTION_PANEL_INL_H_
