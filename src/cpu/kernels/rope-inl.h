// Rotary position embedding.
#if defined(REPRISE_CPU_KERNELS_ROPE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ROPE_INL_H_
#undef REPRISE_CPU_KERNELS_ROPE_INL_H_
#else
#define REPRISE_CPU_KERNELS_ROPE_INL_H_
#endif

#include "cpu/kernels/loops-inl.h"
#include "reprise/backend/attention_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline char* HeadAt(DType dtype, const backend::HeadRows& rows, int64_t row, int64_t head) {
  return ElementAt(dtype, rows.data, backend::OffsetOfHead(rows, row, head));
}

// Turns `lanes` pairs from `pair` by a table's row of `half` cosines and `half` sines.
HWY_INLINE void RotatePairs(const float* angles, int64_t pair, int64_t lanes, int64_t half,
                            Floats& low, Floats& high) {
  const Floats cosine = LoadLanes(DType::kF32, angles, pair, lanes);
  const Floats sine = LoadLanes(DType::kF32, angles + half, pair, lanes);
  const Floats rotated_low = low * cosine - high * sine;
  high = high * cosine + low * sine;
  low = rotated_low;
}

// In both, y may be x.

HWY_INLINE void RotateHalves(const float* angles, int64_t half, DType dtype, const void* x,
                             void* y) {
  ForEachVector(half, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    Floats low = StreamLanes(dtype, x, i, lanes);
    Floats high = StreamLanes(dtype, x, half + i, lanes);
    RotatePairs(angles, i, lanes, half, low, high);
    StoreLanes(low, dtype, y, i, lanes);
    StoreLanes(high, dtype, y, half + i, lanes);
  });
}

HWY_INLINE void RotateNeighbours(const float* angles, int64_t half, DType dtype, const void* x,
                                 void* y) {
  ForEachVector(half, [&](int64_t i, int64_t pairs) REPRISE_INLINED {
    HWY_ALIGN float elements[2 * kLanes] = {};
    ForEachVector(2 * pairs, [&](int64_t at, int64_t lanes) REPRISE_INLINED {
      hn::Store(StreamLanes(dtype, x, 2 * i + at, lanes), kFloats, elements + at);
    });
    Floats low, high;
    hn::LoadInterleaved2(kFloats, elements, low, high);
    RotatePairs(angles, i, pairs, half, low, high);
    hn::StoreInterleaved2(low, high, kFloats, elements);
    ForEachVector(2 * pairs, [&](int64_t at, int64_t lanes) REPRISE_INLINED {
      StoreLanes(hn::Load(kFloats, elements + at), dtype, y, 2 * i + at, lanes);
    });
  });
}

HWY_INLINE void RotateRow(const backend::RopeParams& p, DType dtype, int64_t row) {
  const int64_t position = p.positions[row];
  const int64_t kept = position < 0 ? 0 : p.rotary_size;  // The first that does not rotate.
  for (int64_t head = 0; head < p.heads; ++head) {
    const char* const x = HeadAt(dtype, p.x, row, head);
    char* const y = HeadAt(dtype, p.y, row, head);
    if (position >= p.table_rows) {
      FillRun(kNan, dtype, y, p.rotary_size);
    } else if (position >= 0 && p.interleaved) {
      RotateNeighbours(p.table + position * p.rotary_size, p.rotary_size / 2, dtype, x, y);
    } else if (position >= 0) {
      RotateHalves(p.table + position * p.rotary_size, p.rotary_size / 2, dtype, x, y);
    }
    if (x == y) continue;
    CopyBytes(ElementAt(dtype, y, kept), ElementAt(dtype, x, kept),
              (p.head_size - kept) * static_cast<int64_t>(SizeOf(dtype)));
  }
}

inline void RunRope(const backend::RopeParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.heads * p.head_size, [&](int64_t row) HWY_ATTR {
    WithType(p.dtype, [&](DType dtype) REPRISE_INLINED { RotateRow(p, dtype, row); });
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ROPE_INL_H_
