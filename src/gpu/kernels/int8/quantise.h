// From floats to eight bits. A block takes a row, and keeps as much of it as fits in registers.
#ifndef REPRISE_GPU_KERNELS_INT8_QUANTISE_H_
#define REPRISE_GPU_KERNELS_INT8_QUANTISE_H_

#include <cstdint>

#include "gpu/kernels/pack.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu::int8 {

inline constexpr int kPackSize = 8;  // Where the rows are aligned, and otherwise 1.
inline constexpr int kHeldPacks = 4;

// A thread's packs of one row. It holds the first few, and reads any others again for each pass.
template <class Bits, int kCount>
class RowPacks {
 public:
  // Also writes the sum.
  __device__ __forceinline__ RowPacks(const backend::QuantiseParams& p, int64_t row)
      : p_(p), row_(row) {
    Elements packs[kHeldPacks];
    LoadHeld(p.x, packs);
    if (p.residual.data != nullptr) {
      Elements terms[kHeldPacks];
      LoadHeld(p.residual, terms);
#pragma unroll
      for (int i = 0; i < kHeldPacks; ++i) {
        packs[i] = Add(packs[i], terms[i]);
        if (p.sum.data != nullptr && Has(i)) packs[i].Store(RowOf<Bits>(p.sum, row), ColumnOf(i));
      }
      for (int64_t i = kHeldPacks; p.sum.data != nullptr && Has(i); ++i) {
        Add(Load(p.x, i), Load(p.residual, i)).Store(RowOf<Bits>(p.sum, row), ColumnOf(i));
      }
    }
#pragma unroll
    for (int i = 0; i < kHeldPacks; ++i) packs[i].Widen(p.dtype, held_[i]);
  }

  // Calls visit(column, values, held) for each pack. Changes last only where it is held.
  template <class Visit>
  __device__ __forceinline__ void ForEach(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kHeldPacks; ++i) {
      if (Has(i)) visit(ColumnOf(i), held_[i], true);
    }
#pragma unroll 1
    for (int64_t i = kHeldPacks; Has(i); ++i) {
      const bool summed = p_.sum.data != nullptr;
      Elements pack = summed ? Load(p_.sum, i) : Load(p_.x, i);
      if (!summed && p_.residual.data != nullptr) pack = Add(pack, Load(p_.residual, i));
      float values[kCount];
      pack.Widen(p_.dtype, values);
      visit(ColumnOf(i), values, false);
    }
  }

 private:
  using Elements = Pack<Bits, kCount>;

  __device__ static int64_t ColumnOf(int64_t i) { return (i * blockDim.x + threadIdx.x) * kCount; }
  __device__ bool Has(int64_t i) const { return ColumnOf(i) < p_.width; }

  __device__ __forceinline__ Elements Load(const backend::Rows& rows, int64_t i) const {
    return Elements::Load(RowOf<Bits>(rows, row_), ColumnOf(i));
  }

  __device__ __forceinline__ void LoadHeld(const backend::Rows& rows, Elements* packs) const {
#pragma unroll
    for (int i = 0; i < kHeldPacks; ++i) {
      packs[i] = {};
      if (Has(i)) packs[i] = Load(rows, i);
    }
  }

  __device__ __forceinline__ Elements Add(const Elements& a, const Elements& b) const {
    float sums[kCount];
    float terms[kCount];
    a.Widen(p_.dtype, sums);
    b.Widen(p_.dtype, terms);
#pragma unroll
    for (int e = 0; e < kCount; ++e) sums[e] += terms[e];
    return Elements::Round(p_.dtype, sums);
  }

  const backend::QuantiseParams& p_;
  const int64_t row_;
  float held_[kHeldPacks][kCount];
};

// A row's norm and smoothing.
template <class Bits, int kCount>
class RowTransform {
 public:
  __device__ __forceinline__ RowTransform(const backend::QuantiseParams& p,
                                          RowPacks<Bits, kCount>& packs)
      : p_(p) {
    if (p.norm.kind == ops::NormKind::kNone) return;
    const auto mean_of = [&](const auto& term) {
      float sum = 0;
      packs.ForEach([&](int64_t /*column*/, const float* values, bool /*held*/) {
#pragma unroll
        for (int e = 0; e < kCount; ++e) sum += term(values[e] - mean_);
      });
      return BlockReduce(sum) / static_cast<float>(p.width);
    };
    if (p.norm.kind == ops::NormKind::kLayer) mean_ = mean_of([](float x) { return x; });
    scale_ = rsqrtf(mean_of([](float x) { return x * x; }) + p.norm.epsilon);
  }

  __device__ __forceinline__ void Apply(int64_t column, float* values) const {
    float operands[kCount];
    if (p_.norm.kind != ops::NormKind::kNone) {
      Pack<Bits, kCount>::Load(p_.norm.weight, column).Widen(p_.dtype, operands);
#pragma unroll
      for (int e = 0; e < kCount; ++e) {
        values[e] = (values[e] - mean_) * scale_ * (operands[e] + p_.norm.weight_offset);
      }
    }
    if (p_.norm.bias != nullptr) {
      Pack<Bits, kCount>::Load(p_.norm.bias, column).Widen(p_.dtype, operands);
#pragma unroll
      for (int e = 0; e < kCount; ++e) values[e] += operands[e];
    }
    if (p_.smoothing != nullptr) {
      Pack<uint32_t, kCount>::Load(p_.smoothing, column).Widen(DType::kF32, operands);
#pragma unroll
      for (int e = 0; e < kCount; ++e) values[e] *= operands[e];
    }
  }

 private:
  const backend::QuantiseParams& p_;
  float mean_ = 0;
  float scale_ = 1;
};

template <int kCount>
__device__ __forceinline__ void StoreCodes(const float* values, float inverse, bool finite,
                                           int8_t* codes) {
  unsigned words[2] = {};
#pragma unroll
  for (int e = 0; e < kCount; ++e) {
    const float steps =
        fminf(fmaxf(values[e] * inverse, -backend::kLargestInt8Code), backend::kLargestInt8Code);
    words[e / 4] |= (__float_as_uint(steps + backend::kRoundingShift) & 0xffU) << (e % 4 * 8);
  }
  if (!finite) words[0] = words[1] = 0;
  if constexpr (kCount == 1) {
    *codes = static_cast<int8_t>(words[0]);
  } else {
    *reinterpret_cast<uint2*>(codes) = make_uint2(words[0], words[1]);
  }
}

template <class Schedule, class Bits, int kCount>
__global__ __launch_bounds__(kMaxBlockThreads,
                             4 / sizeof(Bits)) void QuantiseRows(const backend::QuantiseParams p) {
  Schedule::ReleaseNext();
  if (kCount > 1 && blockIdx.x == 0 && threadIdx.x == 0) {
    constexpr int64_t kMost = int64_t{kMaxBlockThreads} * kHeldPacks * kCount;
    const auto columns = static_cast<int>(p.width < kMost ? p.width : kMost);
    const int bytes = columns * static_cast<int>(sizeof(Bits));
    if (p.norm.weight != nullptr) Schedule::Prefetch(p.norm.weight, bytes);
    if (p.norm.bias != nullptr) Schedule::Prefetch(p.norm.bias, bytes);
    if (p.smoothing != nullptr) Schedule::Prefetch(p.smoothing, columns * 4);
  }
  Schedule::WaitForPrevious();
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    RowPacks<Bits, kCount> packs(p, row);
    const RowTransform<Bits, kCount> transform(p, packs);
    // Compared as bits, which puts NaN above infinity.
    const auto larger = [](unsigned a, unsigned b) { return a > b ? a : b; };
    unsigned largest = 0;
    packs.ForEach([&](int64_t column, float* values, bool /*held*/) {
      transform.Apply(column, values);
#pragma unroll
      for (int e = 0; e < kCount; ++e) {
        largest = larger(largest, __float_as_uint(values[e]) & 0x7fffffffU);
      }
    });
    largest = BlockReduce(largest, larger);
    const bool finite = largest < 0x7f800000U;
    const float scale = backend::Int8Scale(__uint_as_float(largest), p.static_scale);
    if (threadIdx.x == 0) p.scales[row] = finite ? scale : NotANumber();
    const float inverse = 1 / scale;
    packs.ForEach([&](int64_t column, float* values, bool held) {
      if (!held) transform.Apply(column, values);
      StoreCodes<kCount>(values, inverse, finite, RowOf<int8_t>(p.codes, row) + column);
    });
  }
}

// Whether rows of `width` i8 codes are whole packs, aligned to their size.
inline bool HasPackedCodes(const backend::Rows& codes, int64_t width) {
  return (reinterpret_cast<uintptr_t>(codes.data) | codes.stride | width) % kPackSize == 0;
}

template <class Schedule>
backend::Result LaunchQuantise(const backend::QuantiseParams& p,
                               const backend::KernelContext& context) {
  const DeviceProperties& device = *context.properties;
  const bool aligned =
      HasPackedCodes(p.codes, p.width) && HasVectorRows(p.dtype, p.width, {p.x, p.residual, p.sum});
  // Few rows finish soonest with a pack a thread, and many with several loads in flight.
  const int64_t share =
      int64_t{aligned ? kPackSize : 1} * (p.rows > device.multiprocessors ? kHeldPacks : 1);
  int threads = WholeWarps(1, device);
  while (threads < kMaxBlockThreads && threads * share < p.width) threads *= 2;
  const auto kernel = VisitBits(p.dtype, [&](auto bits) {
    return aligned ? &QuantiseRows<Schedule, decltype(bits), kPackSize>
                   : &QuantiseRows<Schedule, decltype(bits), 1>;
  });
  return Schedule::Launch(kernel, {GridFor(p.rows), threads}, context.stream, p);
}

}  // namespace reprise::gpu::int8

#endif  // REPRISE_GPU_KERNELS_INT8_QUANTISE_H_
