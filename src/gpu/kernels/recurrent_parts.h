// What the kernels of the convolution and the delta rule share.
#ifndef REPRISE_GPU_KERNELS_RECURRENT_PARTS_H_
#define REPRISE_GPU_KERNELS_RECURRENT_PARTS_H_

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/kernels/pack.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/recurrent_math.h"
#include "reprise/backend/sequence_rows.h"

namespace reprise::gpu {

// From the first to the last of `rows` that is not padding; empty if all are. The whole block calls
// it.
__device__ __forceinline__ backend::RowRange WithoutPadding(const int32_t* positions,
                                                            const backend::RowRange& rows) {
  backend::RowRange kept = {rows.end, rows.begin};
#pragma unroll 8
  for (int row = rows.begin + static_cast<int>(threadIdx.x); row < rows.end;
       row += static_cast<int>(blockDim.x)) {
    if (positions[row] >= 0) kept = {min(kept.begin, row), row + 1};
  }
  kept = BlockReduce(kept, [](const backend::RowRange& a, const backend::RowRange& b) {
    return backend::RowRange{min(a.begin, b.begin), max(a.end, b.end)};
  });
  return {kept.begin, max(kept.begin, kept.end)};
}

// Calls `visit` with the least key limit that the head fits, as a std::integral_constant.
template <class Visit>
auto VisitKeyLimit(const backend::DeltaParams& params, const Visit& visit) {
  constexpr int kLimit = backend::kMaxDeltaHeadSize;
  return params.key_size <= kLimit / 2 ? visit(std::integral_constant<int, kLimit / 2>{})
                                       : visit(std::integral_constant<int, kLimit>{});
}

// A row of a head's state is spread over this many neighbouring threads, called a team.
inline constexpr int kTeamLanes = 8;

// A thread's share of kRows rows of a head's state, whose key size is at most kKeyLimit. Elements
// beyond the state are zero.
template <int kKeyLimit, int kRows>
class StateRows {
 public:
  // The thread has the rows `first`, `first + step` and so on.
  __device__ __forceinline__ StateRows(const backend::DeltaParams& params, int first, int step)
      : key_size_(params.key_size), value_size_(params.value_size), first_(first), step_(step) {}

  __device__ __forceinline__ int row(int r) const { return first_ + r * step_; }
  __device__ __forceinline__ void MoveOn() { first_ += kRows * step_; }

  __device__ __forceinline__ void Fill(float value) {
    ForEachVector([&](float4& vector, int /*r*/, int /*column*/) {
      vector = make_float4(value, value, value, value);
    });
  }

  template <class Schedule>
  __device__ __forceinline__ void Load(const float* state) {
    Fill(0);
    if (IsWhole(state)) {
      ForEachVector([&](float4& vector, int r, int column) {
        if (!Has(r, column)) return;
        const uint4 bits = Schedule::LoadStreaming(
            reinterpret_cast<const uint4*>(state + row(r) * key_size_ + column));
        vector = make_float4(__uint_as_float(bits.x), __uint_as_float(bits.y),
                             __uint_as_float(bits.z), __uint_as_float(bits.w));
      });
    } else {
      ForEachElement([&](float& element, int index) { element = state[index]; });
    }
  }

  __device__ __forceinline__ void Store(float* state) {
    if (IsWhole(state)) {
      ForEachVector([&](const float4& vector, int r, int column) {
        if (Has(r, column)) {
          *reinterpret_cast<float4*>(state + row(r) * key_size_ + column) = vector;
        }
      });
    } else {
      ForEachElement([&](const float& element, int index) { state[index] = element; });
    }
  }

  // This thread's part of row r's product with `other`: kKeyLimit floats, aligned to 16 bytes.
  __device__ __forceinline__ float Dot(int r, const float* other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) sum = AddDot(vectors_[r][i], VectorOf(other, i), sum);
    return sum;
  }

  // The same for two such arrays.
  __device__ __forceinline__ static float Dot(const float* a, const float* b) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) sum = AddDot(VectorOf(a, i), VectorOf(b, i), sum);
    return sum;
  }

  __device__ __forceinline__ void Scale(float factor) {
    ForEachVector([&](float4& v, int /*r*/, int /*column*/) {
      v = make_float4(v.x * factor, v.y * factor, v.z * factor, v.w * factor);
    });
  }

  // Adds factors[r] times `key` to each row r.
  __device__ __forceinline__ void AddOuter(const float (&factors)[kRows], const float* key) {
    ForEachVector([&](float4& v, int r, int column) {
      const float4 k = *reinterpret_cast<const float4*>(key + column);
      const float f = factors[r];
      v = make_float4(fmaf(f, k.x, v.x), fmaf(f, k.y, v.y), fmaf(f, k.z, v.z), fmaf(f, k.w, v.w));
    });
  }

 private:
  static constexpr int kVectors = kKeyLimit / kTeamLanes / 4;

  __device__ __forceinline__ static int Column(int i) {
    return 4 * (i * kTeamLanes + static_cast<int>(threadIdx.x % kTeamLanes));
  }
  __device__ __forceinline__ static float4 VectorOf(const float* data, int i) {
    return *reinterpret_cast<const float4*>(data + Column(i));
  }
  __device__ __forceinline__ static float AddDot(const float4& a, const float4& b, float sum) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
  }

  __device__ __forceinline__ bool Has(int r, int column) const {
    return row(r) < value_size_ && column < key_size_;
  }
  __device__ __forceinline__ bool IsWhole(const float* state) const {
    return key_size_ % 4 == 0 && reinterpret_cast<uintptr_t>(state) % sizeof(float4) == 0;
  }

  template <class Visit>
  __device__ __forceinline__ void ForEachVector(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kVectors * kRows; ++i) {
      visit(vectors_[i % kRows][i / kRows], i % kRows, Column(i / kRows));
    }
  }

  // Visits those within the state, with their index in it.
  template <class Visit>
  __device__ __forceinline__ void ForEachElement(const Visit& visit) {
    ForEachVector([&](float4& vector, int r, int column) {
      const int index = row(r) * key_size_ + column;
      if (Has(r, column)) visit(vector.x, index);
      if (Has(r, column + 1)) visit(vector.y, index + 1);
      if (Has(r, column + 2)) visit(vector.z, index + 2);
      if (Has(r, column + 3)) visit(vector.w, index + 3);
    });
  }

  int key_size_, value_size_, first_, step_;
  float4 vectors_[kRows][kVectors];
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_RECURRENT_PARTS_H_
