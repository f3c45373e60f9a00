// Rotary position embedding.
#if defined(REPRISE_CPU_KERNELS_ROPE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ROPE_INL_H_
#undef REPRISE_CPU_KERNELS_ROPE_INL_H_
#else
#define REPRISE_CPU_KERNELS_ROPE_INL_H_
#endif

#include "cpu/kernels/vector-inl.h"
#include "reprise/backend/attention_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline char* HeadAt(DType dtype, const backend::HeadRows& rows, int64_t row, int64_t head) {
  return ElementAt(dtype, rows.data, backend::OffsetOfHead(rows, row, head));
}

// Turns the vector of pairs from `pair` by a table's row of `half` cosines and `half` sines.
HWY_INLINE void RotatePairs(const float* angles, int64_t pair, int64_t half, Floats& low,
                            Floats& high) {
  const Floats cosine = LoadAt(DType::kF32, angles, pair, half);
  const Floats sine = LoadAt(DType::kF32, angles + half, pair, half);
  const Floats rotated_low = low * cosine - high * sine;
  high = high * cosine + low * sine;
  low = rotated_low;
}

// In both, y may be x.

inline void RotateHalves(const float* angles, int64_t half, DType dtype, const void* x, void* y) {
  for (int64_t i = 0; i < half; i += kLanes) {
    Floats low = LoadAt(dtype, x, i, half);
    Floats high = LoadAt(dtype, ElementAt(dtype, x, half), i, half);
    RotatePairs(angles, i, half, low, high);
    StoreAt(low, dtype, y, i, half);
    StoreAt(high, dtype, ElementAt(dtype, y, half), i, half);
  }
}

inline void RotateNeighbours(const float* angles, int64_t half, DType dtype, const void* x,
                             void* y) {
  for (int64_t i = 0; i < half; i += kLanes) {
    const int64_t count = 2 * std::min(kLanes, half - i);
    HWY_ALIGN float elements[2 * kLanes] = {};
    Widen(dtype, ElementAt(dtype, x, 2 * i), count, elements);
    Floats low, high;
    hn::LoadInterleaved2(kFloats, elements, low, high);
    RotatePairs(angles, i, half, low, high);
    hn::StoreInterleaved2(low, high, kFloats, elements);
    ConvertRun(DType::kF32, elements, dtype, ElementAt(dtype, y, 2 * i), count);
  }
}

inline void RunRope(const backend::RopeParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.heads * p.head_size, [&](int64_t row) HWY_ATTR {
    const int64_t position = p.positions[row];
    const int64_t kept = position < 0 ? 0 : p.rotary_size;  // The first that does not rotate.
    for (int64_t head = 0; head < p.heads; ++head) {
      const char* const x = HeadAt(p.dtype, p.x, row, head);
      char* const y = HeadAt(p.dtype, p.y, row, head);
      if (position >= p.table_rows) {
        FillRun(kNan, p.dtype, y, p.rotary_size);
      } else if (position >= 0) {
        (p.interleaved ? RotateNeighbours : RotateHalves)(p.table + position * p.rotary_size,
                                                          p.rotary_size / 2, p.dtype, x, y);
      }
      if (x == y) continue;
      std::memcpy(ElementAt(p.dtype, y, kept), ElementAt(p.dtype, x, kept),
                  (p.head_size - kept) * SizeOf(p.dtype));
    }
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ROPE_INL_H_
