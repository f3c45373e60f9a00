// From floats to eight bits, and from integers back.
#if defined(REPRISE_CPU_KERNELS_QUANTISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_QUANTISE_INL_H_
#undef REPRISE_CPU_KERNELS_QUANTISE_INL_H_
#else
#define REPRISE_CPU_KERNELS_QUANTISE_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/norm-inl.h"
#include "cpu/kernels/row_rooms.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr hn::Rebind<int8_t, hn::ScalableTag<float>> kInt8Codes;

// A row in f32, and then its sum with the residual where the caller keeps none.
inline RowRooms<float> QuantiseRooms(const backend::QuantiseParams& p) {
  return {p.rows, 2 * RoundUp(p.width, kLanes)};
}

inline size_t QuantiseScratch(const backend::QuantiseParams& p, const DeviceProperties& device) {
  return QuantiseRooms(p).Bytes(device);
}

// Writes the values that are to be rounded. Returns their largest magnitude, or NaN unless they are
// all finite.
HWY_INLINE float PrepareToQuantise(const backend::QuantiseParams& p, DType dtype, int64_t row,
                                   float* values) {
  const void* input = RowAt(dtype, p.x, row);
  if (p.residual.data != nullptr) {
    const char* const residual = RowAt(dtype, p.residual, row);
    void* const sum = p.sum.data != nullptr ? static_cast<void*>(RowAt(dtype, p.sum, row))
                                            : values + RoundUp(p.width, kLanes);
    ForEachVector(p.width, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      StoreLanes(StreamLanes(dtype, input, i, lanes) + StreamLanes(dtype, residual, i, lanes),
                 dtype, sum, i, lanes);
    });
    input = sum;
  }
  const NormedRow x(dtype, input, p.width, p.norm);
  const float* const smoothing = p.smoothing;
  // Compared as bits, which puts NaN above infinity.
  Ints largest = hn::Zero(kInts);
  ForEachVector(p.width, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    Prefetch(ElementAt(dtype, input, i), kReadAhead);
    Floats value = x.At(dtype, i, lanes);
    if (smoothing != nullptr) value = value * LoadLanes(DType::kF32, smoothing, i, lanes);
    hn::StoreU(value, kFloats, values + i);
    largest = hn::Max(largest, hn::BitCast(kInts, hn::Abs(value)));
  });
  const float most = backend::FloatOfBits(hn::GetLane(hn::MaxOfLanes(kInts, largest)));
  return std::isfinite(most) ? most : kNan;
}

inline void QuantiseOneRow(const backend::QuantiseParams& p, int64_t row, float* values) {
  float largest = 0;
  WithType(p.dtype, [&](DType dtype)
                        REPRISE_INLINED { largest = PrepareToQuantise(p, dtype, row, values); });
  auto* const codes = reinterpret_cast<int8_t*>(RowAt(DType::kI8, p.codes, row));
  if (std::isnan(largest)) {
    p.scales[row] = kNan;
    std::fill_n(codes, p.width, 0);
    return;
  }
  p.scales[row] = backend::Int8Scale(largest, p.static_scale);
  const Floats inverse = Splat(1 / p.scales[row]);
  const Floats top = Splat(backend::kLargestInt8Code);
  ForEachVector(p.width, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    const Floats steps = hn::Clamp(hn::LoadU(kFloats, values + i) * inverse, hn::Neg(top), top);
    const Ints rounded = hn::BitCast(kInts, steps + Splat(backend::kRoundingShift)) -
                         hn::BitCast(kInts, Splat(backend::kRoundingShift));
    int8_t padded[kLanes];
    const bool whole = lanes == kLanes;
    hn::StoreU(hn::DemoteTo(kInt8Codes, rounded), kInt8Codes, whole ? codes + i : padded);
    if (!whole) std::memcpy(codes + i, padded, lanes);
  });
}

inline void RunQuantise(const backend::QuantiseParams& p, void* scratch, Team& team) {
  QuantiseRooms(p).Run(team, scratch, p.width,
                       [&](int64_t row, float* room) { QuantiseOneRow(p, row, room); });
}

template <class Integer>
HWY_INLINE Floats LoadIntegers(const Integer* integers, int64_t lanes) {
  Integer padded[kLanes];
  if (lanes != kLanes) {
    std::fill(std::copy_n(integers, lanes, padded), padded + kLanes, 0);
    integers = padded;
  }
  if constexpr (sizeof(Integer) == 1) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kInt8Codes, integers)));
  } else {
    return hn::ConvertTo(kFloats, hn::LoadU(kInts, integers));
  }
}

// Scales `count` integers into a row of y, from its column `first`.
template <class Integer>
HWY_NOINLINE void ScaleIntegers(const Integer* integers, const backend::ScalingSpec scaling,
                                DType y_dtype, const backend::Rows& y, int64_t row, int64_t first,
                                int64_t count) {
  const Floats row_scale = Splat(scaling.row_scales == nullptr ? 1 : scaling.row_scales[row]);
  char* const target = RowAt(y_dtype, y, row);
  WithType(y_dtype, [&](DType dtype) REPRISE_INLINED {
    ForEachVector(count, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      Floats value = LoadIntegers(integers + i, lanes) * row_scale;
      if (scaling.column_scales != nullptr) {
        value = value * LoadLanes(DType::kF32, scaling.column_scales, first + i, lanes);
      }
      if (scaling.bias != nullptr) value = value + LoadLanes(dtype, scaling.bias, first + i, lanes);
      StoreLanes(value, dtype, target, first + i, lanes);
    });
  });
}

inline void RunDequantise(const backend::DequantiseParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.width, [&](int64_t row) HWY_ATTR {
    const void* const x = RowAt(p.dtype, p.x, row);
    if (p.dtype == DType::kI8) {
      ScaleIntegers(static_cast<const int8_t*>(x), p.scaling, p.y_dtype, p.y, row, 0, p.width);
    } else {
      ScaleIntegers(static_cast<const int32_t*>(x), p.scaling, p.y_dtype, p.y, row, 0, p.width);
    }
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_QUANTISE_INL_H_
