// Reading attention's queries, keys and values, and writing and copying a paged cache.
#if defined(REPRISE_CPU_KERNELS_KV_CACHE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_KV_CACHE_INL_H_
#undef REPRISE_CPU_KERNELS_KV_CACHE_INL_H_
#else
#define REPRISE_CPU_KERNELS_KV_CACHE_INL_H_
#endif

#include <array>

#include "cpu/kernels/norm-inl.h"
#include "cpu/kernels/rope-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

using backend::Entry;

// One head of a key or value, or null if it has no valid place.
template <class Params>
char* EntryAt(const Params& p, Entry entry, int64_t sequence, int64_t kv_head, int64_t key) {
  const int64_t offset =
      backend::EntryOffset(p, entry, static_cast<int32_t>(sequence), static_cast<int32_t>(kv_head),
                           static_cast<int32_t>(std::min<int64_t>(key, INT32_MAX)));
  return offset < 0 ? nullptr : ElementAt(p.dtype, backend::EntryData(p, entry), offset);
}

inline const char* QkvHeadAt(const backend::AttentionParams& p, int64_t row, int64_t head) {
  return ElementAt(p.dtype, RowAt(p.dtype, p.qkv, row), head * p.head_size);
}

inline const char* QueryAt(const backend::AttentionParams& p, int64_t row, int64_t head) {
  return QkvHeadAt(p, row, head);
}

inline const char* QueryAt(const backend::FlashAttentionParams& p, int64_t row, int64_t head) {
  return HeadAt(p.dtype, p.queries, row, head);
}

// A query or key head of qkv after its norm and rotation. The rest of its last vector is zeroed.
// `norm_weight` may be null.
inline HWY_NOINLINE void PrepareHead(const backend::AttentionParams& p, int64_t row, int64_t head,
                                     const void* norm_weight, float* out) {
  const ops::NormKind kind = norm_weight != nullptr ? ops::NormKind::kRms : ops::NormKind::kNone;
  const NormedRow x(p.dtype, QkvHeadAt(p, row, head), p.head_size,
                    {kind, p.norm_epsilon, norm_weight, nullptr, p.norm_weight_offset});
  WithType(p.dtype, [&](DType dtype) REPRISE_INLINED {
    ForEachVector(p.head_size, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      hn::StoreU(x.At(dtype, i, lanes), kFloats, out + i);
    });
  });
  if (p.rope == nullptr) return;
  RotateHalves(p.rope + int64_t{p.positions[row]} * p.rotary_size, p.rotary_size / 2, DType::kF32,
               out, out);
}

// A query as it meets the keys, with the rest of its last vector zeroed.
inline void PrepareQuery(const backend::AttentionParams& p, int64_t row, int64_t head, float* out) {
  PrepareHead(p, row, head, p.query_norm, out);
}

inline void PrepareQuery(const backend::FlashAttentionParams& p, int64_t row, int64_t head,
                         float* out) {
  Widen(p.dtype, QueryAt(p, row, head), p.head_size, out);
}

// Entries come in runs of `length`, a power of two, within which they lie `stride` elements apart.
struct EntryRuns {
  int64_t length, stride;
};

inline EntryRuns RunsOf(const backend::AttentionParams& p, Entry /*entry*/) {
  return {p.page_size, p.head_size};
}

inline EntryRuns RunsOf(const backend::FlashAttentionParams& p, Entry entry) {
  return {16, (entry == Entry::kKey ? p.keys : p.values).row_stride};
}

// Where the keys or the values of a block lie.
template <int64_t kMost>
struct EntryRows {
  // Those of keys [first, end), or the first kMost of them. One with no valid place is NaN, which
  // reaches just the queries that see it. The rest of the block is zeros.
  template <class Params>
  void Find(const Params& p, Entry kind, int64_t sequence, int64_t kv_head, int64_t first,
            int64_t end) {
    static constexpr auto kZeros = Filled(0);
    static constexpr auto kNans = Filled(-1);
    const EntryRuns runs = RunsOf(p, kind);
    const int64_t stride = runs.stride * static_cast<int64_t>(SizeOf(p.dtype));
    bytes = p.head_size * static_cast<int64_t>(SizeOf(p.dtype));
    count = std::clamp<int64_t>(end - first, 0, kMost);
    for (int64_t k = 0; k < count;) {
      const int64_t length = std::min(count, ((first + k) | (runs.length - 1)) + 1 - first) - k;
      const char* const run = EntryAt(p, kind, sequence, kv_head, first + k);
      for (int64_t i = 0; i < length; ++i, ++k) {
        rows[k] = run == nullptr ? static_cast<const void*>(kNans.data()) : run + i * stride;
      }
    }
    std::fill(rows + count, rows + kMost, kZeros.data());
  }

  static constexpr std::array<int32_t, backend::kMaxHeadSize> Filled(int32_t bits) {
    std::array<int32_t, backend::kMaxHeadSize> row = {};
    for (int32_t& word : row) word = bits;
    return row;
  }

  const void* rows[kMost];
  int64_t count, bytes;
};

// Prefetches a block evenly over some steps of other work. Pages are scattered, so the hardware
// cannot guess the next one.
class EntryFetcher {
 public:
  template <int64_t kMost>
  EntryFetcher(const EntryRows<kMost>& block, int64_t steps)
      : next_(block.rows), count_(block.count), bytes_(block.bytes), steps_(steps) {}

  // At most `steps` times.
  HWY_INLINE void Step() {
    for (credit_ += count_; credit_ >= steps_; credit_ -= steps_, ++next_) {
      for (int64_t at = 0; at < bytes_; at += kCacheLine) Prefetch(*next_, at);
    }
  }

 private:
  const void* const* next_;
  int64_t count_, bytes_, steps_;
  int64_t credit_ = 0;
};

// Calls write(row, kv_head, key, value) with the places of each new entry that has them.
template <class Write>
void ForEachNewEntry(const backend::AttentionParams& p, Team& team, const Write& write) {
  ForEach(team, p.rows.rows, int64_t{2} * p.kv_heads * p.head_size, [&](int64_t row) HWY_ATTR {
    const int32_t sequence = backend::SequenceOfRow(p.rows, p.sequences, static_cast<int32_t>(row));
    for (int64_t head = 0; head < p.kv_heads; ++head) {
      char* const key = EntryAt(p, Entry::kKey, sequence, head, p.positions[row]);
      if (key == nullptr) return;
      write(row, head, key, EntryAt(p, Entry::kValue, sequence, head, p.positions[row]));
    }
  });
}

inline void RunStoreKv(const backend::AttentionParams& p, void* /*scratch*/, Team& team) {
  ForEachNewEntry(p, team, [&](int64_t row, int64_t head, char* key, char* value) HWY_ATTR {
    HWY_ALIGN float prepared[backend::kMaxHeadSize];
    PrepareHead(p, row, p.heads + head, p.key_norm, prepared);
    ConvertRun(DType::kF32, prepared, p.dtype, key, p.head_size);
    std::memcpy(value, QkvHeadAt(p, row, p.heads + p.kv_heads + head),
                p.head_size * SizeOf(p.dtype));
  });
}

inline void RunWriteCache(const backend::WriteCacheParams& p, void* /*scratch*/, Team& team) {
  const DType dtype = p.cache.dtype;
  const size_t bytes = p.cache.head_size * SizeOf(dtype);
  ForEachNewEntry(p.cache, team, [&](int64_t row, int64_t head, char* key, char* value) HWY_ATTR {
    std::memcpy(key, HeadAt(dtype, p.new_keys, row, head), bytes);
    std::memcpy(value, HeadAt(dtype, p.new_values, row, head), bytes);
  });
}

inline void RunCopyPages(const backend::CopyPagesParams& p, void* /*scratch*/, Team& team) {
  const int64_t piece = std::min<int64_t>(p.page_bytes, 1 << 16);
  const int64_t pieces = DivideUp(p.page_bytes, piece);
  ForEach(team, p.count * pieces, piece / 8, [&](int64_t task) HWY_ATTR {
    const char* const from = backend::PageAt(p.from, task / pieces);
    char* const to = backend::PageAt(p.to, task / pieces);
    const int64_t first = task % pieces * piece;
    const int64_t bytes = std::min(piece, p.page_bytes - first);
    if (to == nullptr || to == from) return;
    if (from != nullptr) {
      CopyBytes(to + first, from + first, bytes);
    } else if (p.to.numbers == nullptr) {
      std::memset(to + first, 0, bytes);
    }
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_KV_CACHE_INL_H_
