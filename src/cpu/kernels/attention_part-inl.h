// What attention's two forms share: queries in a product's lanes, and partial results.
#if defined(REPRISE_CPU_KERNELS_ATTENTION_PART_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ATTENTION_PART_INL_H_
#undef REPRISE_CPU_KERNELS_ATTENTION_PART_INL_H_
#else
#define REPRISE_CPU_KERNELS_ATTENTION_PART_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/exponential-inl.h"
#include "cpu/kernels/kv_cache-inl.h"
#include "cpu/kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A finite start for a running maximum: subtracting it from a masked score gives no NaN.
constexpr float kLowestScore = std::numeric_limits<float>::lowest();
constexpr int64_t kMostParts = 64;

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

// PrepareQuery in the product's lanes. With pairs, that rounds it to bf16.
template <class Product, class Params>
void PackQuery(const Params& p, int64_t row, int64_t head, float* out) {
  PrepareQuery(p, row, head, out);
  if constexpr (Product::kPerLane == 2) {
    for (int64_t i = 0; i < RoundUp(p.head_size, 2 * kLanes); i += kLanes) {
      StoreLanes(i < p.head_size ? hn::Load(kFloats, out + i) : Splat(0), DType::kBf16, out, i,
                 kLanes);
    }
  }
}

// Some of a key in the product's lanes.
template <class Product>
HWY_INLINE Floats KeyLanes(DType dtype, const void* key, int64_t index, int64_t lanes) {
  return LoadLanes(Product::kPerLane == 2 ? DType::kF32 : dtype, key, index, lanes);
}

// Some elements of values[0]. With pairs, each shares its lane with that of values[partner].
template <class Product>
HWY_INLINE Floats ValueLanes(DType dtype, const void* const* values,
                             [[maybe_unused]] int64_t partner, int64_t index, int64_t lanes) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (Product::kPerLane == 2) {
    const auto load = [&](const void* value) REPRISE_INLINED {
      const auto* const source = static_cast<const uint16_t*>(value) + index;
      return _mm512_castsi256_si512(lanes == kLanes
                                        ? hn::LoadU(kHalves, source).raw
                                        : _mm256_maskz_loadu_epi16((1U << lanes) - 1, source));
    };
    const Ints order = hn::Iota(kInts, 0) * SplatInt(0x10001) + SplatInt(32 << 16);
    return hn::BitCast(kFloats, Ints{_mm512_permutex2var_epi16(load(values[0]), order.raw,
                                                               load(values[partner]))});
  }
#endif
  return LoadLanes(dtype, values[0], index, lanes);
}

// Two vectors of weights, rounded to bf16, in pairs. A NaN may be lost, but the total keeps it.
HWY_INLINE Floats PairedWeights(Floats first, Floats second) {
  const auto rounded = [](Floats v)
                           HWY_ATTR { return hn::BitCast(kWords, v) + hn::Set(kWords, 0x8000); };
  return hn::BitCast(kFloats, hn::OrAnd(hn::ShiftRight<16>(rounded(first)), rounded(second),
                                        hn::Set(kWords, 0xffff0000)));
}

// Writes one head's output from its `count` parts.
template <class Params>
HWY_NOINLINE void MergeParts(const Params& p, const QueryRow& row, int64_t head,
                             const PartialAttention* parts, int64_t count) {
  const DType dtype = p.dtype;
  char* const out = HeadAt(dtype, backend::OutputHeads(p), row.index, head);
  if (row.keys.size() == 0) {
    const float blank = backend::IsOutOfReach(p, row.sequence, row.index) ? kNan : 0.0F;
    return FillRun(blank, dtype, out, p.head_size);
  }
  const backend::HeadRows gates = backend::GateHeads(p);
  const char* const gate = gates.data == nullptr ? nullptr : HeadAt(dtype, gates, row.index, head);
  float peak = kLowestScore;
  for (int64_t i = 0; i < count; ++i) peak = std::max(peak, parts[i].peak);
  float shares[kMostParts];
  float total = 0;
  for (int64_t i = 0; i < count; ++i) {
    shares[i] = parts[i].peak == peak ? 1 : std::exp(parts[i].peak - peak);
    total += shares[i] * parts[i].total;
  }
  const Floats factor = Splat(1 / total);
  ForEachVector(p.head_size, [&](int64_t at, int64_t lanes) REPRISE_INLINED {
    Floats sum = Splat(0);
    for (int64_t i = 0; i < count; ++i) {
      sum = hn::MulAdd(Splat(shares[i]), hn::Load(kFloats, parts[i].weighted + at), sum);
    }
    sum = sum * factor;
    if (gate != nullptr) sum = sum * Sigmoid(LoadLanes(dtype, gate, at, lanes));
    StoreLanes(sum, dtype, out, at, lanes);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ATTENTION_PART_INL_H_
