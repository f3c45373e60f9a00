// Attention, a block of keys at a time with a running softmax. A prefill puts many queries in the
// lanes of a panel. A decode step has few, so it shares out parts of the context instead.
#if defined(REPRISE_CPU_KERNELS_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#undef REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#else
#define REPRISE_CPU_KERNELS_ATTENTION_INL_H_
#endif

#include <cmath>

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

inline int64_t GroupOf(const backend::AttentionParams& p) { return p.heads / p.kv_heads; }

inline bool UsesPanels(const backend::AttentionParams& p) {
  return (p.rows.rows / p.sequences) > 1 && (p.rows.rows / p.sequences) * GroupOf(p) >= 16;
}

inline size_t AttendScratch(const backend::AttentionParams& p, const DeviceProperties& /*device*/) {
  if (UsesPanels(p)) return 0;
  return sizeof(PartialAttention) * kMostParts * p.sequences * (p.rows.rows / p.sequences) *
         p.heads;
}

inline char* OutputAt(const backend::AttentionParams& p, int64_t row, int64_t head) {
  return ElementAt(p.dtype, RowAt(p.dtype, p.out, row), head * p.head_size);
}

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

// Attends from `heads` query heads that share a KV head to positions [begin, end), within reach.
inline void AttendPart(const backend::AttentionParams& p, int64_t row, int64_t first_head,
                       int64_t heads, int64_t begin, int64_t end, PartialAttention* results) {
  const int64_t kv_head = first_head / GroupOf(p);
  const int64_t width = RoundUp(p.head_size, kLanes);
  HWY_ALIGN float queries[kHeadsAtOnce * backend::kMaxHeadSize];
  HWY_ALIGN float entries[kKeyBlock * backend::kMaxHeadSize];
  HWY_ALIGN float scores[kHeadsAtOnce][kKeyBlock] = {};
  PartialAttention partials[kHeadsAtOnce];
  for (int64_t h = 0; h < RoundUp(heads, kOuterRows); ++h) {
    if (h < heads) PrepareHead(p, row, first_head + h, p.query_norm, p.scale, queries + h * width);
    partials[h].peak = kLowestScore;
    partials[h].total = 0;
    std::fill_n(partials[h].weighted, width, 0.0F);
  }
  for (int64_t first = begin; first < end; first += kKeyBlock) {
    const int64_t count = std::min(kKeyBlock, end - first);
    ReadEntries(p, p.keys, row, kv_head, first, count, entries);
    MultiplyDots<F32Product>(
        {reinterpret_cast<const char*>(entries), width * int64_t{sizeof(float)}, count, queries,
         width, scores[0], kKeyBlock},
        heads);
    for (int64_t h = 0; h < heads; ++h) WeighScores(scores[h], count, width, partials[h]);
    ReadEntries(p, p.values, row, kv_head, first, count, entries);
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
inline void MergeParts(const backend::AttentionParams& p, const PartialAttention* parts,
                       int64_t count, int64_t stride, void* out) {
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
    StoreAt(sum / Splat(total), p.dtype, out, at, p.head_size);
  }
}

// The positions that a row attends to: none for padding, or if any is out of reach.
inline int64_t ContextOf(const backend::AttentionParams& p, int64_t row) {
  const int64_t context = int64_t{p.positions[row]} + 1;
  return context > 0 && ReachOf(p, row, context) == context ? context : 0;
}

// The output of a row with no context.
inline float BlankOf(const backend::AttentionParams& p, int64_t row) {
  return p.positions[row] < 0 ? 0.0F : kNan;
}

inline int64_t PartSizeOf(int64_t context) {
  return std::max(kLeastPartSize, RoundUp(CeilDiv(context, kMostParts), kKeyBlock));
}

// `partials` is [rows, kMostParts, heads].
inline void AttendInParts(const backend::AttentionParams& p, PartialAttention* partials,
                          Team& team) {
  const int64_t rows = int64_t{p.sequences} * (p.rows.rows / p.sequences);
  const int64_t group = GroupOf(p);
  const int64_t longest = int64_t{*std::max_element(p.positions, p.positions + rows)} + 1;
  const int64_t parts = std::min(kMostParts, CeilDiv(longest, kLeastPartSize));
  const int64_t cost = std::min(longest, kLeastPartSize) * group * p.head_size;
  ForEach(team, rows * p.kv_heads * parts, cost, [&](int64_t task) HWY_ATTR {
    const int64_t part = task % parts;
    const int64_t first_head = task / parts % p.kv_heads * group;
    const int64_t row = task / parts / p.kv_heads;
    const int64_t context = ContextOf(p, row);
    const int64_t begin = part * PartSizeOf(context);
    const int64_t end = std::min(context, begin + PartSizeOf(context));
    for (int64_t h = 0; h < group && begin < end; h += kHeadsAtOnce) {
      AttendPart(p, row, first_head + h, std::min(kHeadsAtOnce, group - h), begin, end,
                 partials + (row * kMostParts + part) * p.heads + first_head + h);
    }
  });
  ForEach(team, rows, parts * p.heads * p.head_size, [&](int64_t row) HWY_ATTR {
    const int64_t context = ContextOf(p, row);
    if (context == 0) {
      return FillRun(BlankOf(p, row), p.dtype, OutputAt(p, row, 0), int64_t{p.heads} * p.head_size);
    }
    for (int64_t head = 0; head < p.heads; ++head) {
      MergeParts(p, partials + row * kMostParts * p.heads + head,
                 CeilDiv(context, PartSizeOf(context)), p.heads, OutputAt(p, row, head));
    }
  });
}

// Up to kPanelWidth queries of one sequence and KV head, one to a column. Queries are numbered row
// by row, and within a row by head.
class QueryPanel {
 public:
  QueryPanel(const backend::AttentionParams& p, int64_t sequence, int64_t kv_head, int64_t first)
      : p_(p),
        first_row_(sequence * (p.rows.rows / p.sequences)),
        kv_head_(kv_head),
        first_(first),
        count_(std::min(kPanelWidth, (p.rows.rows / p.sequences) * GroupOf(p) - first)),
        width_(RoundUp(p.head_size, kLanes)) {}

  void Attend() {
    const int64_t longest = FindContexts();
    PackQueries();
    std::fill_n(peaks_, kPanelWidth, kLowestScore);
    std::fill_n(totals_, kPanelWidth, 0.0F);
    std::fill_n(&weighted_[0][0], (width_ + kOuterRows) * kPanelWidth, 0.0F);
    for (int64_t key = 0; key < longest; key += kKeyBlock) {
      AddKeys(key, std::min(kKeyBlock, longest - key));
    }
    for (int64_t column = 0; column < count_; column += kLanes) WriteOutputs(column);
  }

 private:
  int64_t RowOf(int64_t column) const { return first_row_ + (first_ + column) / GroupOf(p_); }
  int64_t HeadOf(int64_t column) const {
    return kv_head_ * GroupOf(p_) + (first_ + column) % GroupOf(p_);
  }

  // Sets each column's last position, which is -1 without a context. Returns the longest context.
  int64_t FindContexts() {
    const int32_t highest =
        *std::max_element(p_.positions + RowOf(0), p_.positions + RowOf(count_ - 1) + 1);
    const int64_t reach = ReachOf(p_, first_row_, int64_t{highest} + 1);
    for (int64_t column = 0; column < kPanelWidth; ++column) {
      const int32_t position = column < count_ ? p_.positions[RowOf(column)] : -1;
      last_[column] = position >= 0 && position < reach ? position : -1;
    }
    return int64_t{*std::max_element(last_, last_ + kPanelWidth)} + 1;
  }

  void PackQueries() {
    for (int64_t column = 0; column < count_; column += kLanes) {
      for (int64_t c = column; c < column + kLanes; ++c) {
        float* const query = entries_ + (c - column) * width_;
        if (last_[c] >= 0) {
          PrepareHead(p_, RowOf(c), HeadOf(c), p_.query_norm, p_.scale, query);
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
    ReadEntries(p_, p_.keys, first_row_, kv_head_, first, count, entries_);
    for (int64_t k = 0; k < count; k += kOuterRows) {
      OuterTile tile{{},          sizeof(float), p_.head_size, queries_[0],
                     kPanelWidth, scores_[k],    kPanelWidth,  false};
      PointAtRows(entries_, entry_bytes, k, count, tile.rows);
      MultiplyOuter<F32Product>(tile, count_);
    }
    for (int64_t column = 0; column < count_; column += kLanes) Weigh(column, first, count);
    ReadEntries(p_, p_.values, first_row_, kv_head_, first, count, entries_);
    for (int64_t i = 0; i < p_.head_size; i += kOuterRows) {
      OuterTile tile{{},          entry_bytes,  count,       scores_[0],
                     kPanelWidth, weighted_[i], kPanelWidth, true};
      PointAtRows(entries_, sizeof(float), i, p_.head_size, tile.rows);
      MultiplyOuter<F32Product>(tile, count_);
    }
  }

  // WeighScores for a vector of queries, each masked after its own position.
  void Weigh(int64_t column, int64_t first, int64_t count) {
    const Ints last = hn::Load(kInts, last_ + column);
    const Floats old_peak = hn::Load(kFloats, peaks_ + column);
    Floats peak = old_peak;
    for (int64_t k = 0; k < count; ++k) {
      const auto masked = hn::RebindMask(kFloats, SplatInt(static_cast<int32_t>(first + k)) > last);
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
      const int64_t row = RowOf(c);
      char* const out = OutputAt(p_, row, HeadOf(c));
      if (last_[c] < 0) {
        FillRun(BlankOf(p_, row), p_.dtype, out, p_.head_size);
        continue;
      }
      PartialAttention& result = results[c - column];
      result.peak = peaks_[c];
      result.total = totals_[c];
      // A masked value that is not finite spoils its zero weight, so such a query goes again alone.
      if (HasNan(result)) AttendPart(p_, row, HeadOf(c), 1, 0, int64_t{last_[c]} + 1, &result);
      MergeParts(p_, &result, 1, 1, out);
    }
  }

  bool HasNan(const PartialAttention& result) const {
    for (int64_t i = 0; i < width_; i += kLanes) {
      if (!hn::AllFalse(kFloats, hn::IsNaN(hn::Load(kFloats, result.weighted + i)))) return true;
    }
    return false;
  }

  const backend::AttentionParams& p_;
  const int64_t first_row_;
  const int64_t kv_head_;
  const int64_t first_;
  const int64_t count_;
  const int64_t width_;
  HWY_ALIGN int32_t last_[kPanelWidth];
  HWY_ALIGN float peaks_[kPanelWidth];
  HWY_ALIGN float totals_[kPanelWidth];
  HWY_ALIGN float queries_[backend::kMaxHeadSize][kPanelWidth];
  HWY_ALIGN float weighted_[backend::kMaxHeadSize + kOuterRows][kPanelWidth];
  HWY_ALIGN float scores_[kKeyBlock][kPanelWidth];
  HWY_ALIGN float entries_[kKeyBlock * backend::kMaxHeadSize];
};

inline void RunAttend(const backend::AttentionParams& p, void* scratch, Team& team) {
  if (!UsesPanels(p)) return AttendInParts(p, static_cast<PartialAttention*>(scratch), team);
  const int64_t panels = CeilDiv((p.rows.rows / p.sequences) * GroupOf(p), kPanelWidth);
  ForEach(team, panels * p.kv_heads * p.sequences, kPanelWidth * kKeyBlock * p.head_size,
          [&](int64_t task) HWY_ATTR {
            // Late rows cost the most, so they go first and the team finishes together.
            const int64_t panel = panels - 1 - task % panels;
            QueryPanel(p, task / panels / p.kv_heads, task / panels % p.kv_heads,
                       panel * kPanelWidth)
                .Attend();
          });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ATTENTION_INL_H_
