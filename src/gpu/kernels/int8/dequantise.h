// From integers to floats. A thread takes the same pack of several rows, which share their scales.
#ifndef REPRISE_GPU_KERNELS_INT8_DEQUANTISE_H_
#define REPRISE_GPU_KERNELS_INT8_DEQUANTISE_H_

#include <cstdint>

#include "gpu/kernels/int8/quantise.h"

namespace reprise::gpu::int8 {

inline constexpr int kDequantiseThreads = 256;
inline constexpr int kDequantiseRows = 4;

template <class Integer, int kCount>
class IntegerPack {
 public:
  __device__ __forceinline__ void Load(const Integer* source) {
    if constexpr (kCount == 1) {
      words_.words[0] = static_cast<unsigned>(int{*source});
    } else {
      words_ = Words::Load(source, 0);
    }
  }

  __device__ __forceinline__ float operator[](int e) const {
    if constexpr (sizeof(Integer) == 1) {
      return static_cast<int8_t>(words_.words[e / 4] >> (e % 4 * 8));
    } else {
      return static_cast<float>(static_cast<int>(words_.words[e]));
    }
  }

 private:
  using Words = Pack<uint32_t, DivideUp(kCount * sizeof(Integer), 4)>;
  Words words_ = {};
};

template <class Schedule, class Integer, class Bits, int kCount>
__global__ __launch_bounds__(kDequantiseThreads) void DequantiseRows(
    const backend::DequantiseParams p) {
  using Elements = Pack<Bits, kCount>;
  Schedule::ReleaseNext();
  const int64_t task = int64_t{blockIdx.x} * kDequantiseThreads + threadIdx.x;
  const int64_t packs = p.width / kCount;
  const int64_t first_row = task / packs * kDequantiseRows;
  const int64_t column = task % packs * kCount;
  const backend::ScalingSpec& scaling = p.scaling;
  auto scales = Pack<uint32_t, kCount>::Repeat(__float_as_uint(1));
  if (scaling.column_scales != nullptr) scales = scales.Load(scaling.column_scales, column);
  Elements biases = {};
  if (scaling.bias != nullptr) biases = Elements::Load(scaling.bias, column);

  Schedule::WaitForPrevious();
  IntegerPack<Integer, kCount> integers[kDequantiseRows];
  float row_scales[kDequantiseRows];
#pragma unroll
  for (int i = 0; i < kDequantiseRows; ++i) {
    row_scales[i] = 1;
    if (first_row + i >= p.rows) continue;
    integers[i].Load(RowOf<const Integer>(p.x, first_row + i) + column);
    if (scaling.row_scales != nullptr) row_scales[i] = scaling.row_scales[first_row + i];
  }
  float bias[kCount];
  biases.Widen(p.y_dtype, bias);
#pragma unroll
  for (int i = 0; i < kDequantiseRows; ++i) {
    if (first_row + i >= p.rows) continue;
    float values[kCount];
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      values[e] = fmaf(integers[i][e] * row_scales[i], __uint_as_float(scales[e]), bias[e]);
    }
    Elements::Round(p.y_dtype, values).Store(RowOf<Bits>(p.y, first_row + i), column);
  }
}

template <class Schedule>
backend::Result LaunchDequantise(const backend::DequantiseParams& p,
                                 const backend::KernelContext& context) {
  const bool codes = p.dtype == DType::kI8;
  const bool aligned =
      p.width % kPackSize == 0 && HasVectorRows(p.y_dtype, p.width, {p.y}) &&
      (codes ? HasPackedCodes(p.x, p.width) : HasVectorRows(p.dtype, p.width, {p.x}));
  const auto kernel = VisitBits(p.y_dtype, [&](auto bits) {
    using Bits = decltype(bits);
    if (aligned) {
      return codes ? &DequantiseRows<Schedule, int8_t, Bits, kPackSize>
                   : &DequantiseRows<Schedule, int32_t, Bits, kPackSize>;
    }
    return codes ? &DequantiseRows<Schedule, int8_t, Bits, 1>
                 : &DequantiseRows<Schedule, int32_t, Bits, 1>;
  });
  const int64_t tasks =
      DivideUp<int64_t>(p.rows, kDequantiseRows) * (p.width / (aligned ? kPackSize : 1));
  return Schedule::Launch(
      kernel, {GridFor(DivideUp<int64_t>(tasks, kDequantiseThreads)), kDequantiseThreads},
      context.stream, p);
}

// The kernels that differ only in their schedule.
template <class Schedule>
void AddConversions(backend::KernelTable& table) {
  table.quantise = {&LaunchQuantise<Schedule>, &RunsOn<Schedule>};
  table.dequantise = {&LaunchDequantise<Schedule>, &RunsOn<Schedule>};
}

}  // namespace reprise::gpu::int8

#endif  // REPRISE_GPU_KERNELS_INT8_DEQUANTISE_H_
