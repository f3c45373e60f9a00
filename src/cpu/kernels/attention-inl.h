// Attention, a block of keys at a time with a running softmax. A prefill puts many queries in the
// lanes of a panel. A decode step has few, so it shares out parts of the context instead.
#if defined(REPRISE_CPU_KERNELS_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#undef REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#else
#define REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/exponential-inl.h"
#include "cpu/kernels/kv_cache-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr int64_t kKeyBlock = 48;
static_assert(kKeyBlock % kOuterRows == 0 && kKeyBlock % kDotRows == 0 && kKeyBlock % kLanes == 0);
constexpr int64_t kHeadsAtOnce = 2 * int64_t{kOuterRows};

// A context is cut by its length alone, so that the number of threads changes no sum.
constexpr int64_t kMostParts = 8;
constexpr int64_t kLeastPartSize = 2 * kKeyBlock;

// A finite start for a running maximum: subtracting it from a masked score gives no NaN.
constexpr float kLowestScore = std::numeric_limits<float>::lowest();

// One query's attention to part of its context.
struct PartialAttention {
  float peak;   // The highest score.
  float total;  // Of the weights, which are exp(score - peak).
  HWY_ALIGN float weighted[backend::kMaxHeadSize];
};

template <class Params>
int64_t GroupOf(const Params& p) {
  return p.heads / p.kv_heads;
}

template <class Params>
bool UsesPanels(const Params& p) {
  const int64_t rows = backend::QueryRows(p).rows;
  return rows > p.sequences && rows * GroupOf(p) >= int64_t{16} * p.sequences;
}

template <class Params>
size_t AttendScratch(const Params& p, const DeviceProperties& /*device*/) {
  if (UsesPanels(p)) return 0;
  return sizeof(PartialAttention) * kMostParts * backend::QueryRows(p).rows * p.heads;
}

// A row of queries, and the keys that it sees.
struct QueryRow {
  template <class Params>
  static QueryRow Of(const Params& p, int64_t row) {
    const auto index = static_cast<int32_t>(row);
    const int32_t sequence = backend::SequenceOfRow(backend::QueryRows(p), p.sequences, index);
    return {index, sequence, backend::KeysSeen(p, sequence, index)};
  }

  int32_t index, sequence;
  backend::RowRange keys;
};

// Turns `count` scores into weights, and rescales what `partial` has gathered to the new peak.
inline void WeighScores(float* scores, int64_t count, int64_t head_size,
                        PartialAttention& partial) {
  Floats peaks = Splat(partial.peak);
  for (int64_t k = 0; k < count; k += kLanes) {
    const Floats score = KeepFirst(hn::Load(kFloats, scores + k), count - k, -kInfinity);
    hn::Store(score, kFloats, scores + k);
    peaks = hn::Max(peaks, score);
  }
  const float peak = MaxOf(peaks);
  Floats total = Splat(0);
  for (int64_t k = 0; k < count; k += kLanes) {
    const Floats weight = SafeExp(hn::Load(kFloats, scores + k) - Splat(peak));
    hn::Store(weight, kFloats, scores + k);
    total = total + weight;
  }
  const Floats fade = SafeExp(Splat(partial.peak - peak));
  partial.peak = peak;
  partial.total = partial.total * hn::GetLane(fade) + SumOf(total);
  for (int64_t i = 0; i < head_size; i += kLanes) {
    hn::Store(hn::Load(kFloats, partial.weighted + i) * fade, kFloats, partial.weighted + i);
  }
}

// Attends from `heads` query heads that share a KV head to the keys [begin, end).
template <class Params>
void AttendPart(const Params& p, const QueryRow& row, int64_t first_head, int64_t heads,
                int64_t begin, int64_t end, PartialAttention* results) {
  const int64_t kv_head = first_head / GroupOf(p);
  const int64_t width = RoundUp(p.head_size, kLanes);
  HWY_ALIGN float queries[kHeadsAtOnce * backend::kMaxHeadSize];
  HWY_ALIGN float entries[kKeyBlock * backend::kMaxHeadSize];
  HWY_ALIGN float scores[kHeadsAtOnce][kKeyBlock] = {};
  PartialAttention partials[kHeadsAtOnce];
  for (int64_t h = 0; h < RoundUp(heads, kOuterRows); ++h) {
    if (h < heads) PrepareQuery(p, row.index, first_head + h, queries + h * width);
    partials[h].peak = kLowestScore;
    partials[h].total = 0;
    std::fill_n(partials[h].weighted, width, 0.0F);
  }
  for (int64_t first = begin; first < end; first += kKeyBlock) {
    const int64_t count = std::min(kKeyBlock, end - first);
    ReadEntries(p, Entry::kKey, row.sequence, kv_head, first, count, entries);
    MultiplyDots<F32Product>(
        {reinterpret_cast<const char*>(entries), width * int64_t{sizeof(float)}, count, queries,
         width, scores[0], kKeyBlock},
        heads);
    for (int64_t h = 0; h < heads; ++h) WeighScores(scores[h], count, width, partials[h]);
    ReadEntries(p, Entry::kValue, row.sequence, kv_head, first, count, entries);
    for (int64_t h = 0; h < heads; h += kOuterRows) {
      OuterTile tile{{},
                     sizeof(float),
                     count,
                     entries,
                     width,
                     partials[h].weighted,
                     sizeof(PartialAttention) / sizeof(float),
                     true};
      PointAtRows(scores, sizeof(scores[0]), h, heads, tile.rows);
      MultiplyOuter<F32Product>(tile, width);
    }
  }
  for (int64_t h = 0; h < heads; ++h) {
    results[h].peak = partials[h].peak;
    results[h].total = partials[h].total;
    std::copy_n(partials[h].weighted, width, results[h].weighted);
  }
}

// Writes one head's output from its `count` parts, which lie `stride` apart.
template <class Params>
void MergeParts(const Params& p, const QueryRow& row, int64_t head, const PartialAttention* parts,
                int64_t count, int64_t stride) {
  char* const out = HeadAt(p.dtype, backend::OutputHeads(p), row.index, head);
  if (row.keys.size() == 0) {
    const float blank = backend::IsOutOfReach(p, row.sequence, row.index) ? kNan : 0.0F;
    return FillRun(blank, p.dtype, out, p.head_size);
  }
  const backend::HeadRows gate = backend::GateHeads(p);
  float peak = kLowestScore;
  for (int64_t i = 0; i < count; ++i) peak = std::max(peak, parts[i * stride].peak);
  float shares[kMostParts];
  float total = 0;
  for (int64_t i = 0; i < count; ++i) {
    shares[i] = std::exp(parts[i * stride].peak - peak);
    total += shares[i] * parts[i * stride].total;
  }
  for (int64_t at = 0; at < p.head_size; at += kLanes) {
    Floats sum = Splat(0);
    for (int64_t i = 0; i < count; ++i) {
      sum = hn::MulAdd(Splat(shares[i]), hn::Load(kFloats, parts[i * stride].weighted + at), sum);
    }
    sum = sum / Splat(total);
    if (gate.data != nullptr) {
      const Floats logit = LoadAt(p.dtype, HeadAt(p.dtype, gate, row.index, head), at, p.head_size);
      sum = sum / (Splat(1) + SafeExp(hn::Neg(logit)));
    }
    StoreAt(sum, p.dtype, out, at, p.head_size);
  }
}

inline int64_t PartSizeOf(int64_t context) {
  return std::max(kLeastPartSize, RoundUp(CeilDiv(context, kMostParts), kKeyBlock));
}

// `partials` is [rows, kMostParts, heads].
template <class Params>
void AttendInParts(const Params& p, PartialAttention* partials, Team& team) {
  const int64_t rows = backend::QueryRows(p).rows;
  const int64_t group = GroupOf(p);
  int64_t longest = 1;
  for (int64_t row = 0; row < rows; ++row) {
    longest = std::max<int64_t>(longest, QueryRow::Of(p, row).keys.size());
  }
  const int64_t parts = std::min(kMostParts, CeilDiv(longest, kLeastPartSize));
  const int64_t cost = std::min(longest, kLeastPartSize) * group * p.head_size;
  ForEach(team, rows * p.kv_heads * parts, cost, [&](int64_t task) HWY_ATTR {
    const int64_t part = task % parts;
    const int64_t first_head = task / parts % p.kv_heads * group;
    const QueryRow row = QueryRow::Of(p, task / parts / p.kv_heads);
    const int64_t begin = row.keys.begin + part * PartSizeOf(row.keys.size());
    const int64_t end = std::min<int64_t>(row.keys.end, begin + PartSizeOf(row.keys.size()));
    for (int64_t h = 0; h < group && begin < end; h += kHeadsAtOnce) {
      AttendPart(p, row, first_head + h, std::min(kHeadsAtOnce, group - h), begin, end,
                 partials + (row.index * kMostParts + part) * p.heads + first_head + h);
    }
  });
  ForEach(team, rows, parts * p.heads * p.head_size, [&](int64_t index) HWY_ATTR {
    const QueryRow row = QueryRow::Of(p, index);
    for (int64_t head = 0; head < p.heads; ++head) {
      MergeParts(p, row, head, partials + index * kMostParts * p.heads + head,
                 CeilDiv(row.keys.size(), PartSizeOf(row.keys.size())), p.heads);
    }
  });
}

// A tile of up to kPanelWidth queries of one sequence and KV head, one to a column.
template <class Params>
class QueryPanel {
 public:
  QueryPanel(const Params& p, const backend::SequenceTiles::Tile& tile, int64_t kv_head)
      : p_(p),
        tile_(tile),
        kv_head_(kv_head),
        count_(tile.items),
        width_(RoundUp(p.head_size, kLanes)) {}

  void Attend() {
    const backend::RowRange keys = FindKeys();
    PackQueries();
    std::fill_n(peaks_, kPanelWidth, kLowestScore);
    std::fill_n(totals_, kPanelWidth, 0.0F);
    std::fill_n(&weighted_[0][0], (width_ + kOuterRows) * kPanelWidth, 0.0F);
    for (int64_t key = keys.begin; key < keys.end; key += kKeyBlock) {
      AddKeys(key, std::min(kKeyBlock, keys.end - key));
    }
    for (int64_t column = 0; column < count_; column += kLanes) WriteOutputs(column);
  }

 private:
  int32_t RowOf(int64_t column) const {
    return tile_.rows.begin + static_cast<int32_t>((tile_.first_item + column) / GroupOf(p_));
  }
  int64_t HeadOf(int64_t column) const {
    return kv_head_ * GroupOf(p_) + (tile_.first_item + column) % GroupOf(p_);
  }

  // Sets the keys that each column sees, and returns a range that holds them all.
  backend::RowRange FindKeys() {
    backend::RowRange all = {INT32_MAX, 0};
    for (int64_t column = 0; column < kPanelWidth; ++column) {
      backend::RowRange keys = {0, 0};
      if (column < count_) keys = backend::KeysSeen(p_, tile_.sequence, RowOf(column));
      first_[column] = keys.begin;
      last_[column] = keys.end - 1;
      if (keys.size() > 0) all = {std::min(all.begin, keys.begin), std::max(all.end, keys.end)};
    }
    return all;
  }

  void PackQueries() {
    for (int64_t column = 0; column < count_; column += kLanes) {
      for (int64_t c = column; c < column + kLanes; ++c) {
        float* const query = entries_ + (c - column) * width_;
        if (last_[c] >= 0) {
          PrepareQuery(p_, RowOf(c), HeadOf(c), query);
        } else {
          std::fill_n(query, width_, 0.0F);
        }
      }
      for (int64_t i = 0; i < width_; i += kLanes) {
        TransposeSquare(entries_ + i, width_, &queries_[i][column], kPanelWidth);
      }
    }
  }

  void AddKeys(int64_t first, int64_t count) {
    const int64_t entry_bytes = width_ * int64_t{sizeof(float)};
    ReadEntries(p_, Entry::kKey, tile_.sequence, kv_head_, first, count, entries_);
    for (int64_t k = 0; k < count; k += kOuterRows) {
      OuterTile tile{{},          sizeof(float), p_.head_size, queries_[0],
                     kPanelWidth, scores_[k],    kPanelWidth,  false};
      PointAtRows(entries_, entry_bytes, k, count, tile.rows);
      MultiplyOuter<F32Product>(tile, count_);
    }
    for (int64_t column = 0; column < count_; column += kLanes) Weigh(column, first, count);
    ReadEntries(p_, Entry::kValue, tile_.sequence, kv_head_, first, count, entries_);
    for (int64_t i = 0; i < p_.head_size; i += kOuterRows) {
      OuterTile tile{{},          entry_bytes,  count,       scores_[0],
                     kPanelWidth, weighted_[i], kPanelWidth, true};
      PointAtRows(entries_, sizeof(float), i, p_.head_size, tile.rows);
      MultiplyOuter<F32Product>(tile, count_);
    }
  }

  // WeighScores for a vector of queries, each masked outside its own keys.
  void Weigh(int64_t column, int64_t first, int64_t count) {
    const Ints oldest = hn::Load(kInts, first_ + column);
    const Ints last = hn::Load(kInts, last_ + column);
    const Floats old_peak = hn::Load(kFloats, peaks_ + column);
    Floats peak = old_peak;
    for (int64_t k = 0; k < count; ++k) {
      const Ints key = SplatInt(static_cast<int32_t>(first + k));
      const auto masked = hn::RebindMask(kFloats, hn::Or(oldest > key, key > last));
      const Floats score =
          hn::IfThenElse(masked, Splat(-kInfinity), hn::Load(kFloats, &scores_[k][column]));
      hn::Store(score, kFloats, &scores_[k][column]);
      peak = hn::Max(peak, score);
    }
    const Floats fade = SafeExp(old_peak - peak);
    Floats total = hn::Load(kFloats, totals_ + column) * fade;
    for (int64_t k = 0; k < count; ++k) {
      const Floats weight = SafeExp(hn::Load(kFloats, &scores_[k][column]) - peak);
      hn::Store(weight, kFloats, &scores_[k][column]);
      total = total + weight;
    }
    hn::Store(peak, kFloats, peaks_ + column);
    hn::Store(total, kFloats, totals_ + column);
    for (int64_t i = 0; i < width_; ++i) {
      hn::Store(hn::Load(kFloats, &weighted_[i][column]) * fade, kFloats, &weighted_[i][column]);
    }
  }

  void WriteOutputs(int64_t column) {
    PartialAttention results[kLanes];
    for (int64_t i = 0; i < width_; i += kLanes) {
      TransposeSquare(&weighted_[i][column], kPanelWidth, results[0].weighted + i,
                      sizeof(PartialAttention) / sizeof(float));
    }
    for (int64_t c = column; c < std::min(count_, column + kLanes); ++c) {
      const QueryRow row = {RowOf(c), tile_.sequence, {first_[c], last_[c] + 1}};
      PartialAttention& result = results[c - column];
      result.peak = peaks_[c];
      result.total = totals_[c];
      // A masked value that is not finite spoils its zero weight, so such a query goes again alone.
      if (row.keys.size() > 0 && HasNan(result)) {
        AttendPart(p_, row, HeadOf(c), 1, row.keys.begin, row.keys.end, &result);
      }
      MergeParts(p_, row, HeadOf(c), &result, 1, 1);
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
  HWY_ALIGN int32_t first_[kPanelWidth];
  HWY_ALIGN int32_t last_[kPanelWidth];
  HWY_ALIGN float peaks_[kPanelWidth];
  HWY_ALIGN float totals_[kPanelWidth];
  HWY_ALIGN float queries_[backend::kMaxHeadSize][kPanelWidth];
  HWY_ALIGN float weighted_[backend::kMaxHeadSize + kOuterRows][kPanelWidth];
  HWY_ALIGN float scores_[kKeyBlock][kPanelWidth];
  HWY_ALIGN float entries_[kKeyBlock * backend::kMaxHeadSize];
};

template <class Params>
void RunAttend(const Params& p, void* scratch, Team& team) {
  if (!UsesPanels(p)) return AttendInParts(p, static_cast<PartialAttention*>(scratch), team);
  const backend::SequenceRows rows = backend::QueryRows(p);
  if (rows.starts != nullptr) {
    ForEach(team, rows.rows, p.head_size, [&](int64_t index) HWY_ATTR {
      const QueryRow row = QueryRow::Of(p, index);
      for (int64_t head = 0; head < p.heads && row.sequence < 0; ++head) {
        FillRun(0, p.dtype, HeadAt(p.dtype, backend::OutputHeads(p), index, head), p.head_size);
      }
    });
  }
  const backend::SequenceTiles tiles = backend::QueryTiles(p, kPanelWidth);
  const int64_t panels = tiles.count();
  ForEach(team, panels * p.kv_heads, kPanelWidth * kKeyBlock * p.head_size,
          [&](int64_t task) HWY_ATTR {
            // Late rows cost the most, so they go first and the team finishes together.
            const backend::SequenceTiles::Tile tile = tiles.Find(panels - 1 - task % panels);
            if (tile.items > 0) QueryPanel<Params>(p, tile, task / panels).Attend();
          });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ATTENTION_INL_H_
