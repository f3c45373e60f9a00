// Attention from the few queries of one row that share a KV head. It reads keys and values where
// they lie, once, while it prefetches those that come next.
#if defined(REPRISE_CPU_KERNELS_ATTENTION_HEADS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ATTENTION_HEADS_INL_H_
#undef REPRISE_CPU_KERNELS_ATTENTION_HEADS_INL_H_
#else
#define REPRISE_CPU_KERNELS_ATTENTION_HEADS_INL_H_
#endif

#include "cpu/kernels/attention_part-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr int64_t kStepKeys = 64;
constexpr int64_t kHeadsAtOnce = 16;
using StepRows = EntryRows<kStepKeys>;

// kHeads queries and their running softmax. A vector of scores holds [kKeys, kHeads].
template <class Product, int kHeads>
class HeadTile {
 public:
  // An implicit constructor would lack the instruction set that NEON's vectors need.
  HeadTile() {}

  void Start(DType dtype, int64_t head_size, float scale, PartialAttention* results) {
    dtype_ = dtype;
    head_size_ = head_size;
    scale_ = scale;
    results_ = results;
    peaks_ = Splat(kLowestScore);
    totals_ = Splat(0);
    for (int h = 0; h < kHeads; ++h) {
      std::fill_n(results[h].weighted, RoundUp(head_size, kLanes), 0.0F);
    }
  }

  float* query(int head) { return queries_[head]; }

  // How many steps of a fetcher each half of a block takes.
  static int64_t ScoreSteps(int64_t keys) { return Padded(keys) / kKeys; }
  static int64_t ValueSteps(int64_t keys, int64_t head_size) {
    constexpr int64_t kGroup = kVectors * kLanes;
    return (head_size / kGroup + DivideUp(head_size % kGroup, kLanes)) * Padded(keys) /
           (kBurst * Product::kPerLane);
  }

  HWY_NOINLINE void Score(const StepRows& keys, EntryFetcher& shared_fetcher) {
    EntryFetcher fetcher = shared_fetcher;
    const int64_t count = keys.count;
    const int64_t length = head_size_ / Product::kPerLane;
    const Floats scale = Splat(scale_);
    Floats peaks = peaks_;
    WithProductType([&](DType dtype) REPRISE_INLINED {
      for (int64_t first = 0; first < Padded(count); first += kKeys) {
        fetcher.Step();
        Floats sums[kLanes];
        for (Floats& sum : sums) sum = Splat(0);
        ForEachVector(length, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
          HWY_UNROLL(16)
          for (int k = 0; k < kKeys; ++k) {
            const Floats key = KeyLanes<Product>(dtype, keys.rows[first + k], i, lanes);
            for (int h = 0; h < kHeads; ++h) {
              sums[k * kHeads + h] =
                  Product::MulAdd(key, hn::Load(kFloats, queries_[h] + i), sums[k * kHeads + h]);
            }
          }
        });
        HWY_ALIGN float dots[kLanes];
        StoreTotals(kFloats, sums, dots);
        const Floats scores =
            KeepFirst(hn::Load(kFloats, dots) * scale, (count - first) * kHeads, -kInfinity);
        hn::Store(scores, kFloats, weights_ + first * kHeads);
        peaks = hn::Max(peaks, scores);
      }
    });
    shared_fetcher = fetcher;
    Weigh(peaks, Padded(count) * kHeads);
  }

  HWY_NOINLINE void AddValues(const StepRows& values, EntryFetcher& shared_fetcher) {
    EntryFetcher fetcher = shared_fetcher;
    const int64_t steps = Padded(values.count) / Product::kPerLane;
    PartialAttention* const results = results_;
    WithProductType([&](DType dtype) REPRISE_INLINED {
      ForEachGroup<kVectors>(head_size_, [&](int64_t i, int vectors,
                                             int64_t lanes) REPRISE_INLINED {
        Floats sums[kHeads][kVectors] = {};
        for (int h = 0; h < kHeads; ++h) {
          for (int v = 0; v < vectors; ++v) {
            sums[h][v] = hn::Load(kFloats, results[h].weighted + i + v * kLanes) * Splat(fades_[h]);
          }
        }
        for (int64_t step = 0; step < steps; ++step) {
          if (step % kBurst == 0) fetcher.Step();
          const int64_t key = Product::kPerLane == 2 ? step + (step & -kKeys) : step;
          for (int v = 0; v < vectors; ++v) {
            const Floats value =
                ValueLanes<Product>(dtype, values.rows + key, kKeys, i + v * kLanes, lanes);
            for (int h = 0; h < kHeads; ++h) {
              sums[h][v] = Product::MulAdd(Splat(weights_[step * kHeads + h]), value, sums[h][v]);
            }
          }
        }
        for (int h = 0; h < kHeads; ++h) {
          for (int v = 0; v < vectors; ++v) {
            hn::Store(sums[h][v], kFloats, results[h].weighted + i + v * kLanes);
          }
        }
      });
    });
    shared_fetcher = fetcher;
  }

  void Finish() const {
    HWY_ALIGN float peaks[kLanes];
    HWY_ALIGN float totals[kLanes];
    hn::Store(peaks_, kFloats, peaks);
    hn::Store(OverKeys(totals_, [](Floats a, Floats b) HWY_ATTR { return a + b; }), kFloats,
              totals);
    for (int h = 0; h < kHeads; ++h) {
      results_[h].peak = peaks[h];
      results_[h].total = totals[h];
    }
  }

 private:
  static constexpr int64_t kKeys = kLanes / kHeads;
  static constexpr int kVectors = kHas32Registers || kHeads < 4 ? 4 : 2;
  static constexpr int64_t kBurst = 4;

  static int64_t Padded(int64_t keys) {
    return RoundUp(keys, std::max(kKeys, kBurst) * Product::kPerLane);
  }

  template <class Body>
  HWY_INLINE void WithProductType(const Body& body) const {
    if constexpr (Product::kPerLane == 2) {
      body(DType::kBf16);
    } else {
      WithType(dtype_, body);
    }
  }

  // Combines the lanes of each head, and leaves the result in all of them.
  template <class Combine>
  static HWY_INLINE Floats OverKeys(Floats v, const Combine& combine) {
    for (int32_t distance = kHeads; distance < kLanes; distance *= 2) {
      const Ints others = hn::Xor(hn::Iota(kInts, 0), SplatInt(distance));
      v = combine(v, hn::TableLookupLanes(v, hn::IndicesFromVec(kFloats, others)));
    }
    return v;
  }

  // Turns `count` scores into weights. With pairs, two vectors become one.
  HWY_INLINE void Weigh(Floats highest, int64_t count) {
    const Floats peaks =
        OverKeys(highest, [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); });
    const Floats fades = BoundedExp(peaks_ - peaks);
    hn::Store(fades, kFloats, fades_);
    Floats totals = Splat(0);
    const auto weigh = [&](int64_t i) REPRISE_INLINED {
      const Floats weight = BoundedExp(hn::Load(kFloats, weights_ + i) - peaks);
      totals = totals + weight;
      return weight;
    };
    for (int64_t i = 0; i < count; i += kLanes * Product::kPerLane) {
      Floats weight = weigh(i);
      if constexpr (Product::kPerLane == 2) weight = PairedWeights(weight, weigh(i + kLanes));
      hn::Store(weight, kFloats, weights_ + i / Product::kPerLane);
    }
    peaks_ = peaks;
    totals_ = hn::MulAdd(totals_, fades, totals);
  }

  Floats peaks_, totals_;
  HWY_ALIGN float queries_[kHeads][backend::kMaxHeadSize];
  HWY_ALIGN float weights_[kStepKeys * kHeads];
  HWY_ALIGN float fades_[kLanes];
  PartialAttention* results_;
  int64_t head_size_;
  float scale_;
  DType dtype_;
};

template <class Product, int kHeads, class Params>
HWY_NOINLINE void AttendInTiles(const Params& p, const QueryRow& row, int64_t first_head,
                                int64_t heads, PartialAttention* results) {
  using Tile = HeadTile<Product, kHeads>;
  const int64_t kv_head = first_head / GroupOf(p);
  const int64_t count = DivideUp(heads, kHeads);
  StepRows keys, values;
  keys.Find(p, Entry::kKey, row.sequence, kv_head, row.keys.begin, row.keys.end);
  EntryFetcher first_keys(keys, count * kHeads);
  Tile tiles[kHeadsAtOnce / kHeads];
  for (int64_t t = 0; t < count; ++t) {
    tiles[t].Start(p.dtype, p.head_size, p.scale, results + t * kHeads);
    for (int h = 0; h < kHeads; ++h) {
      first_keys.Step();
      PackQuery<Product>(p, row.index, first_head + std::min(t * kHeads + h, heads - 1),
                         tiles[t].query(h));
    }
  }
  for (int64_t first = row.keys.begin; first < row.keys.end; first += kStepKeys) {
    values.Find(p, Entry::kValue, row.sequence, kv_head, first, row.keys.end);
    EntryFetcher these_values(values, count * Tile::ScoreSteps(keys.count));
    for (int64_t t = 0; t < count; ++t) tiles[t].Score(keys, these_values);
    keys.Find(p, Entry::kKey, row.sequence, kv_head, first + kStepKeys, row.keys.end);
    EntryFetcher next_keys(keys, count * Tile::ValueSteps(values.count, p.head_size));
    for (int64_t t = 0; t < count; ++t) tiles[t].AddValues(values, next_keys);
  }
  for (int64_t t = 0; t < count; ++t) tiles[t].Finish();
}

// Attends from up to kHeadsAtOnce heads to `row.keys`. Beyond one head, `results` has room for a
// multiple of 4.
template <class Product, class Params>
void AttendFromHeads(const Params& p, const QueryRow& row, int64_t first_head, int64_t heads,
                     PartialAttention* results) {
  if constexpr (kLanes > 1) {
    if (heads > 2) return AttendInTiles<Product, 4>(p, row, first_head, heads, results);
    if (heads == 2) return AttendInTiles<Product, 2>(p, row, first_head, heads, results);
  }
  AttendInTiles<Product, 1>(p, row, first_head, heads, results);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ATTENTION_HEADS_INL_H_
