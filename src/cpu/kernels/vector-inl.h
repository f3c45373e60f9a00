// Vectors of f32, and their loads and stores in each dtype. Like every -inl.h file here, it is
// compiled once for each instruction set.
#if defined(REPRISE_CPU_KERNELS_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_VECTOR_INL_H_
#undef REPRISE_CPU_KERNELS_VECTOR_INL_H_
#else
#define REPRISE_CPU_KERNELS_VECTOR_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#include "cpu/team.h"
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "reprise/backend/kernels.h"
#include "reprise/backend/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr hn::ScalableTag<uint32_t> kWords;
constexpr hn::Rebind<uint16_t, hn::ScalableTag<float>> kHalves;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;

constexpr int64_t kLanes = HWY_LANES(float);
constexpr int64_t kCacheLine = 64;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

// An address past the end of the data is harmless.
HWY_INLINE void Prefetch(const void* data, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) + offset));
}

// How far ahead of a sequential read to prefetch: a little more than memory's latency covers.
constexpr int64_t kReadAhead = 4096;

HWY_INLINE Words BitsOf(Floats v) { return hn::BitCast(kWords, v); }
HWY_INLINE Floats FloatsOf(Words v) { return hn::BitCast(kFloats, v); }

inline char* ElementAt(DType dtype, const void* data, int64_t index) {
  return static_cast<char*>(const_cast<void*>(data)) + index * static_cast<int64_t>(SizeOf(dtype));
}

inline char* RowAt(DType dtype, const backend::Rows& rows, int64_t row) {
  return ElementAt(dtype, rows.data, row * rows.stride);
}

// Calls body(begin, end, thread) for spans that cover [0, count) and are large enough to be worth
// sharing. `cost` is about how many elements one index touches.
template <class Body>
void ForEachSpan(Team& team, int64_t count, int64_t cost, const Body& body) {
  const int64_t batch = DivideUp(16384, std::max<int64_t>(cost, 1));
  team.Run(DivideUp(count, batch), [&](int64_t begin, int64_t end, int thread) HWY_ATTR {
    body(begin * batch, std::min(end * batch, count), thread);
  });
}

// Calls body(index) for [0, count), in spans of half the size.
template <class Body>
void ForEach(Team& team, int64_t count, int64_t cost, const Body& body) {
  ForEachSpan(team, count, 2 * cost, [&](int64_t begin, int64_t end, int) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Ints SplatInt(int32_t value) { return hn::Set(kInts, value); }
HWY_INLINE float SumOf(Floats v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

// Highway 1.0's emulated MaxOfLanes never gives -infinity.
HWY_INLINE float MaxOf(Floats v) {
  if (hn::AllTrue(kFloats, v == Splat(-kInfinity))) return -kInfinity;
  return hn::GetLane(hn::MaxOfLanes(kFloats, v));
}

// The first `count` lanes of `v`, which may be more than it has, and `filler` in the rest.
HWY_INLINE Floats KeepFirst(Floats v, int64_t count, float filler) {
  if (count >= kLanes) return v;
  return hn::IfThenElse(hn::FirstN(kFloats, std::max<int64_t>(count, 0)), v, Splat(filler));
}

// Highway 1.0 truncates to bf16, and without F16C or NEON it also truncates to f16 and loses
// infinity and NaN both ways. Hence these conversions.

// The nearest bf16, ties to even, in the low half of each lane.
HWY_INLINE Words ToBf16Bits(Floats v) {
  const Words bits = hn::BitCast(kWords, v);
  const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const Words rounded = hn::ShiftRight<16>(bits + odd + hn::Set(kWords, 0x7fff));
  return hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(v)), hn::Set(kWords, 0x7fc0), rounded);
}

HWY_INLINE Floats FromBf16Bits(Words bits) { return hn::BitCast(kFloats, hn::ShiftLeft<16>(bits)); }

using Halves = hn::Vec<hn::Rebind<uint16_t, hn::ScalableTag<float>>>;

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128)

constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kF16s;
HWY_INLINE Halves ToF16(Floats v) { return hn::BitCast(kHalves, hn::DemoteTo(kF16s, v)); }
HWY_INLINE Floats FromF16(Halves v) { return hn::PromoteTo(kFloats, hn::BitCast(kF16s, v)); }

#else

HWY_INLINE Halves ToF16(Floats v) {
  const Ints size = hn::BitCast(kInts, hn::Abs(v));
  const Ints odd = hn::And(hn::ShiftRight<13>(size), SplatInt(1));
  const Ints normal = hn::ShiftRight<13>(size - SplatInt((112 << 23) - 0xfff) + odd);
  // The last bit of 0.5 is worth 2^-24, so the sum rounds as an f16 subnormal does.
  const Ints subnormal = hn::BitCast(kInts, hn::Abs(v) + Splat(0.5F)) - SplatInt(0x3f000000);
  Ints bits = hn::IfThenElse(size < SplatInt(113 << 23), subnormal, normal);
  bits = hn::IfThenElse(size > SplatInt(0x7f800000), SplatInt(0x7e00),
                        hn::Min(bits, SplatInt(0x7c00)));
  const Ints sign = hn::And(hn::ShiftRight<16>(hn::BitCast(kInts, v)), SplatInt(0x8000));
  return hn::DemoteTo(kHalves, hn::Or(bits, sign));
}

HWY_INLINE Floats FromF16(Halves v) {
  const Ints bits = hn::BitCast(kInts, hn::PromoteTo(kWords, v));
  const Ints size = hn::And(bits, SplatInt(0x7fff));
  const Ints bias = hn::IfThenElse(size < SplatInt(0x7c00), SplatInt(112), SplatInt(224));
  const Ints normal = hn::ShiftLeft<13>(size) + hn::ShiftLeft<23>(bias);
  const Ints subnormal = hn::BitCast(kInts, hn::ConvertTo(kFloats, size) * Splat(0x1p-24F));
  return hn::BitCast(kFloats, hn::Or(hn::IfThenElse(size < SplatInt(0x400), subnormal, normal),
                                     hn::ShiftLeft<16>(bits - size)));
}

#endif

HWY_INLINE Floats LoadWhole(DType dtype, const void* data) {
  if (dtype == DType::kF32) return hn::LoadU(kFloats, static_cast<const float*>(data));
  const Halves halves = hn::LoadU(kHalves, static_cast<const uint16_t*>(data));
  return dtype == DType::kF16 ? FromF16(halves) : FromBf16Bits(hn::PromoteTo(kWords, halves));
}

HWY_INLINE void StoreWhole(Floats v, DType dtype, void* data) {
  if (dtype == DType::kF32) return hn::StoreU(v, kFloats, static_cast<float*>(data));
  const Halves halves =
      dtype == DType::kF16 ? ToF16(v) : hn::DemoteTo(kHalves, hn::BitCast(kInts, ToBf16Bits(v)));
  hn::StoreU(halves, kHalves, static_cast<uint16_t*>(data));
}

inline HWY_NOINLINE void CopyPadded(const void* data, size_t bytes, void* padded) {
  std::memset(padded, 0, kLanes * sizeof(float));
  std::memcpy(padded, data, bytes);
}

// The vector at `index` of an array of `size` elements. Lanes past its end are zero.
HWY_INLINE Floats LoadAt(DType dtype, const void* data, int64_t index, int64_t size) {
  const void* source = ElementAt(dtype, data, index);
  HWY_ALIGN unsigned char padded[kLanes * sizeof(float)];
  if (HWY_UNLIKELY(size - index < kLanes)) {
    CopyPadded(source, std::max<int64_t>(size - index, 0) * SizeOf(dtype), padded);
    source = padded;
  }
  return LoadWhole(dtype, source);
}

// Stores the lanes that fall within the array. `index` is below `size`.
HWY_INLINE void StoreAt(Floats v, DType dtype, void* data, int64_t index, int64_t size) {
  HWY_ALIGN unsigned char padded[kLanes * sizeof(float)];
  char* const target = ElementAt(dtype, data, index);
  const bool whole = size - index >= kLanes;
  StoreWhole(v, dtype, whole ? static_cast<void*>(target) : padded);
  if (HWY_UNLIKELY(!whole)) std::memcpy(target, padded, (size - index) * SizeOf(dtype));
}

// The nearest values that `dtype` holds.
HWY_INLINE Floats RoundTo(DType dtype, Floats v) {
  if (dtype == DType::kF32) return v;
  return dtype == DType::kF16 ? FromF16(ToF16(v)) : FromBf16Bits(ToBf16Bits(v));
}

// Converts `size` elements to f32, and zeroes the rest of the last vector.
HWY_INLINE void Widen(DType dtype, const void* data, int64_t size, float* out) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    hn::StoreU(LoadWhole(dtype, ElementAt(dtype, data, i)), kFloats, out + i);
  }
  if (i < size) hn::StoreU(LoadAt(dtype, data, i, size), kFloats, out + i);
}

inline void ConvertRun(DType from, const void* src, DType to, void* dst, int64_t size) {
  for (int64_t i = 0; i < size; i += kLanes) StoreAt(LoadAt(from, src, i, size), to, dst, i, size);
}

inline void FillRun(float value, DType dtype, void* data, int64_t size) {
  for (int64_t i = 0; i < size; i += kLanes) StoreAt(Splat(value), dtype, data, i, size);
}

// Rotates the bits of each element's index among all the vectors, right by log2(kTurn).
template <int64_t kTurn, size_t kCount>
HWY_INLINE void RotateIndices([[maybe_unused]] Floats (&vectors)[kCount]) {
#if HWY_TARGET != HWY_SCALAR
  for (int64_t round = 1; round < kTurn; round *= 2) {
    Floats next[kCount];
    for (size_t i = 0; i < kCount / 2; ++i) {
      next[i] = hn::ConcatEven(kFloats, vectors[2 * i + 1], vectors[2 * i]);
      next[i + kCount / 2] = hn::ConcatOdd(kFloats, vectors[2 * i + 1], vectors[2 * i]);
    }
    for (size_t i = 0; i < kCount; ++i) vectors[i] = next[i];
  }
#endif
}

// Writes the sum of each vector's lanes, and fills up the last vector of `totals`. Each round adds
// neighbouring lanes, which halves the vectors.
template <int64_t kPartials = kLanes, class Tag, size_t kCount>
HWY_INLINE void StoreTotals(Tag tag, const hn::Vec<Tag> (&sums)[kCount], hn::TFromD<Tag>* totals) {
  if constexpr (kPartials == 1) {
    for (size_t i = 0; i < kCount; ++i) hn::StoreU(sums[i], tag, totals + i * kLanes);
  } else {
#if HWY_TARGET != HWY_SCALAR
    hn::Vec<Tag> halved[(kCount + 1) / 2];
    for (size_t i = 0; i < kCount; i += 2) {
      const auto next = sums[std::min(i + 1, kCount - 1)];
      halved[i / 2] = hn::ConcatEven(tag, next, sums[i]) + hn::ConcatOdd(tag, next, sums[i]);
    }
    StoreTotals<kPartials / 2>(tag, halved, totals);
#endif
  }
}

// Transposes a square of kLanes rows.
inline void TransposeSquare(const float* src, int64_t src_stride, float* dst, int64_t dst_stride) {
  Floats rows[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) rows[i] = hn::LoadU(kFloats, src + i * src_stride);
  RotateIndices<kLanes>(rows);
  for (int64_t i = 0; i < kLanes; ++i) hn::StoreU(rows[i], kFloats, dst + i * dst_stride);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_VECTOR_INL_H_
