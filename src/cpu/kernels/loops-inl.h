// Loops over runs of elements, written once and compiled for each dtype.
#if defined(REPRISE_CPU_KERNELS_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_LOOPS_INL_H_
#undef REPRISE_CPU_KERNELS_LOOPS_INL_H_
#else
#define REPRISE_CPU_KERNELS_LOOPS_INL_H_
#endif

#include "cpu/kernels/vector-inl.h"

// For the lambdas that the loops below take, whose constant arguments must reach their bodies.
#define REPRISE_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// Gives `body` the dtype as a constant, so that its loops do not test it.
template <class Body>
HWY_INLINE void WithType(DType dtype, const Body& body) {
  if (kLanes == 1) return body(dtype);  // Not worth three copies.
  if (dtype == DType::kBf16) return body(DType::kBf16);
  if (dtype == DType::kF16) return body(DType::kF16);
  body(DType::kF32);
}

// Calls body(index, lanes) for each vector of [0, count). Only the last has fewer than kLanes.
template <class Body>
HWY_INLINE void ForEachVector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
}

// The same in groups, as body(index, vectors, lanes): kVectors whole ones, and at the end only one.
template <int kVectors, class Body>
HWY_INLINE void ForEachGroup(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kVectors * kLanes <= count; i += kVectors * kLanes) body(i, kVectors, kLanes);
  for (; i < count; i += kLanes) body(i, 1, std::min(kLanes, count - i));
}

// From 1 to kLanes elements at `index`, and zeros. Unlike LoadAt, it is quick for a short run.
HWY_INLINE Floats LoadLanes(DType dtype, const void* data, int64_t index, int64_t lanes) {
  const void* const source = ElementAt(dtype, data, index);
  if (lanes == kLanes) return LoadWhole(dtype, source);
#if HWY_TARGET == HWY_AVX3
  const auto mask = static_cast<__mmask16>((1U << lanes) - 1);
  if (dtype == DType::kF32) return Floats{_mm512_maskz_loadu_ps(mask, source)};
  const __m256i halves = _mm256_maskz_loadu_epi16(mask, source);
  return LoadWhole(dtype, &halves);
#else
  return LoadAt(dtype, source, 0, lanes);
#endif
}

HWY_INLINE void StoreLanes(Floats v, DType dtype, void* data, int64_t index, int64_t lanes) {
  void* const target = ElementAt(dtype, data, index);
  if (lanes == kLanes) return StoreWhole(v, dtype, target);
#if HWY_TARGET == HWY_AVX3
  const auto mask = static_cast<__mmask16>((1U << lanes) - 1);
  if (dtype == DType::kF32) return _mm512_mask_storeu_ps(target, mask, v.raw);
  __m256i halves;
  StoreWhole(v, dtype, &halves);
  _mm256_mask_storeu_epi16(target, mask, halves);
#else
  StoreAt(v, dtype, target, 0, lanes);
#endif
}

// LoadLanes for a run that comes from memory, and is likely to be followed by its neighbour.
HWY_INLINE Floats StreamLanes(DType dtype, const void* data, int64_t index, int64_t lanes) {
  Prefetch(ElementAt(dtype, data, index), kReadAhead);
  return LoadLanes(dtype, data, index, lanes);
}

HWY_INLINE float ValueAt(DType dtype, const void* data, int64_t index) {
  if (dtype == DType::kF32) return static_cast<const float*>(data)[index];
  HWY_ALIGN uint16_t halves[kLanes];
  hn::Store(hn::Set(kHalves, static_cast<const uint16_t*>(data)[index]), kHalves, halves);
  return hn::GetLane(LoadWhole(dtype, halves));
}

// A bit for each lane, from the lowest.
HWY_INLINE uint32_t BitsOf(hn::Mask<hn::ScalableTag<float>> mask) {
  uint8_t bytes[8] = {};
  hn::StoreMaskBits(kFloats, mask, bytes);
  return bytes[0] | uint32_t{bytes[1]} << 8;
}

// memcpy without a call, for short runs, and with prefetches, for those of a large tensor.
HWY_INLINE void CopyBytes(void* to, const void* from, int64_t bytes) {
#if HWY_TARGET == HWY_AVX3
  const auto* source = static_cast<const char*>(from);
  auto* target = static_cast<char*>(to);
  const auto copy_first = [&](int64_t count) REPRISE_INLINED {
    const __mmask64 mask = (uint64_t{1} << count) - 1;
    if (count > 0) _mm512_mask_storeu_epi8(target, mask, _mm512_maskz_loadu_epi8(mask, source));
    source += count;
    target += count;
    bytes -= count;
  };
  // A store that spans two cache lines costs double.
  if (bytes >= 8 * kCacheLine) {
    copy_first(static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLine));
  }
  for (; bytes >= kCacheLine; bytes -= kCacheLine, source += kCacheLine, target += kCacheLine) {
    // Never past the end, where another thread may be writing.
    Prefetch(source, std::min(bytes - 1, kReadAhead / 2));
    Prefetch(target, std::min(bytes - 1, kReadAhead / 2));
    _mm512_storeu_si512(target, _mm512_loadu_si512(source));
  }
  copy_first(bytes);
#else
  std::memmove(to, from, bytes);
#endif
}

// Independent sums or maxima, enough to cover an addition's latency.
constexpr int kChainsOfRun = kLanes == 1 ? 1 : 4;

// The sum of term(index, lanes) over [0, count), in blocks, so that a long one stays accurate.
template <class Term>
HWY_INLINE double SumOverRun(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 64 * kLanes * kChainsOfRun;
  double total = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    Floats sums[kChainsOfRun];
    for (Floats& sum : sums) sum = Splat(0);
    ForEachGroup<kChainsOfRun>(std::min(kBlock, count - start), [&](int64_t i, int vectors,
                                                                    int64_t lanes) REPRISE_INLINED {
      for (int v = 0; v < vectors; ++v) {
        sums[v] = sums[v] + KeepFirst(term(start + i + v * kLanes, lanes), lanes, 0);
      }
    });
    for (int v = 1; v < kChainsOfRun; ++v) sums[0] = sums[0] + sums[v];
    total += SumOf(sums[0]);
  }
  return total;
}

// The highest of term(index, lanes) over [0, count), or NaN if any is.
template <class Term>
HWY_INLINE float PeakOverRun(int64_t count, const Term& term) {
  Floats peaks[kChainsOfRun];
  for (Floats& peak : peaks) peak = Splat(-kInfinity);
  auto nan = hn::IsNaN(peaks[0]);
  ForEachGroup<kChainsOfRun>(count, [&](int64_t i, int vectors, int64_t lanes) REPRISE_INLINED {
    for (int v = 0; v < vectors; ++v) {
      const Floats x = KeepFirst(term(i + v * kLanes, lanes), lanes, -kInfinity);
      peaks[v] = hn::Max(peaks[v], x);
      nan = hn::Or(nan, hn::IsNaN(x));
    }
  });
  for (int v = 1; v < kChainsOfRun; ++v) peaks[0] = hn::Max(peaks[0], peaks[v]);
  return hn::AllFalse(kFloats, nan) ? MaxOf(peaks[0]) : kNan;
}

inline HWY_NOINLINE float PeakOfRun(DType any, const void* data, int64_t count) {
  float peak = 0;
  WithType(any, [&](DType dtype) REPRISE_INLINED {
    peak = PeakOverRun(count, [&](int64_t i, int64_t lanes)
                                  REPRISE_INLINED { return StreamLanes(dtype, data, i, lanes); });
  });
  return peak;
}

// Where a run first holds `value`, as it must somewhere. NaN counts as a match.
inline HWY_NOINLINE int64_t FindInRun(DType any, const void* data, int64_t count, float value) {
  int64_t i = 0;
  WithType(any, [&](DType dtype) REPRISE_INLINED {
    const auto matches = [&](int64_t lanes) REPRISE_INLINED {
      const Floats x = LoadLanes(dtype, data, i, lanes);
      return hn::Or(x == Splat(value), hn::IsNaN(x));
    };
    while (i + kLanes < count && hn::AllFalse(kFloats, matches(kLanes))) i += kLanes;
    i += hn::FindFirstTrue(kFloats, matches(std::min(kLanes, count - i)));
  });
  return i;
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_LOOPS_INL_H_
