// The paged KV cache: finding, storing and reading keys and values.
#if defined(REPRISE_CPU_KERNELS_KV_CACHE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_KV_CACHE_INL_H_
#undef REPRISE_CPU_KERNELS_KV_CACHE_INL_H_
#else
#define REPRISE_CPU_KERNELS_KV_CACHE_INL_H_
#endif

#include "cpu/kernels/norm-inl.h"
#include "cpu/kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// The page that holds `position` of `row`'s sequence, or -1 if either is out of range.
inline int64_t PageOf(const backend::AttentionParams& p, int64_t row, int64_t position) {
  if (position < 0 || position >= p.position_limit) return -1;
  const int32_t* const pages = p.page_table + row / (p.rows.rows / p.sequences) * p.table_width;
  const int32_t page = pages[position / p.page_size];
  return page >= 0 && page < p.page_count ? page : -1;
}

// How many positions from 0, up to `wanted`, lie in valid pages.
inline int64_t ReachOf(const backend::AttentionParams& p, int64_t row, int64_t wanted) {
  int64_t reach = 0;
  while (reach < wanted && PageOf(p, row, reach) >= 0) reach += p.page_size;
  return std::min({reach, wanted, int64_t{p.position_limit}});
}

// `cache` is p.keys or p.values.
inline char* CacheEntry(const backend::AttentionParams& p, void* cache, int64_t page,
                        int64_t kv_head, int64_t position) {
  const int64_t entry = kv_head * p.page_size + (position & (p.page_size - 1));
  return ElementAt(p.dtype, cache, page * p.page_stride + entry * p.head_size);
}

inline const char* HeadAt(const backend::AttentionParams& p, int64_t row, int64_t head) {
  return ElementAt(p.dtype, RowAt(p.dtype, p.qkv, row), head * p.head_size);
}

// A query or key head of qkv after its norm and rotation, times `scale`. The rest of its last
// vector is zeroed. `norm_weight` may be null.
inline void PrepareHead(const backend::AttentionParams& p, int64_t row, int64_t head,
                        const void* norm_weight, float scale, float* out) {
  const ops::NormKind kind = norm_weight != nullptr ? ops::NormKind::kRms : ops::NormKind::kNone;
  const NormedRow x(p.dtype, HeadAt(p, row, head), p.head_size,
                    {kind, p.norm_epsilon, norm_weight, nullptr});
  for (int64_t i = 0; i < p.head_size; i += kLanes) {
    hn::StoreU(x.At(i) * Splat(scale), kFloats, out + i);
  }
  if (p.rope == nullptr) return;
  const int64_t half = p.head_size / 2;
  const float* const cosines = p.rope + int64_t{p.positions[row]} * p.head_size;
  for (int64_t i = 0; i < half; i += kLanes) {
    const Floats cosine = LoadAt(DType::kF32, cosines, i, half);
    const Floats sine = LoadAt(DType::kF32, cosines + half, i, half);
    const Floats low = LoadAt(DType::kF32, out, i, half);
    const Floats high = LoadAt(DType::kF32, out + half, i, half);
    StoreAt(low * cosine - high * sine, DType::kF32, out, i, half);
    StoreAt(high * cosine + low * sine, DType::kF32, out + half, i, half);
  }
}

// Widens the entries at positions [first, first + count), all within reach, into rows of `out`.
inline void ReadEntries(const backend::AttentionParams& p, void* cache, int64_t row,
                        int64_t kv_head, int64_t first, int64_t count, float* out) {
  const DType dtype = p.dtype;
  const int64_t size = p.head_size;
  const int64_t entry_bytes = size * static_cast<int64_t>(SizeOf(dtype));
  for (int64_t position = first; position < first + count;) {
    const char* entry = CacheEntry(p, cache, PageOf(p, row, position), kv_head, position);
    const int64_t end = std::min(first + count, (position | (p.page_size - 1)) + 1);
    // Pages are scattered, so the hardware cannot guess the next one.
    const int64_t next = PageOf(p, row, position + p.page_size);
    const int64_t ahead = next < 0 ? 0 : CacheEntry(p, cache, next, kv_head, position) - entry;
    for (; position < end; ++position, entry += entry_bytes, out += RoundUp(size, kLanes)) {
      for (int64_t at = 0; at < entry_bytes; at += kCacheLine) Prefetch(entry + at, ahead);
      Widen(dtype, entry, size, out);
    }
  }
}

inline void RunStoreKv(const backend::AttentionParams& p, void* /*scratch*/, Team& team) {
  const int64_t rows = int64_t{p.sequences} * (p.rows.rows / p.sequences);
  ForEach(team, rows, int64_t{2} * p.kv_heads * p.head_size, [&](int64_t row) HWY_ATTR {
    const int64_t position = p.positions[row];
    const int64_t page = PageOf(p, row, position);
    if (page < 0) return;
    for (int64_t head = 0; head < p.kv_heads; ++head) {
      HWY_ALIGN float key[backend::kMaxHeadSize];
      PrepareHead(p, row, p.heads + head, p.key_norm, 1.0F, key);
      ConvertRun(DType::kF32, key, p.dtype, CacheEntry(p, p.keys, page, head, position),
                 p.head_size);
      std::memcpy(CacheEntry(p, p.values, page, head, position),
                  HeadAt(p, row, p.heads + p.kv_heads + head), p.head_size * SizeOf(p.dtype));
    }
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_KV_CACHE_INL_H_
