// A few weight rows in a block's registers, times one input row: what MatrixVector does, for
// kernels that learn only as they run which rows they need.
#ifndef REPRISE_GPU_KERNELS_EXPERT_TILE_H_
#define REPRISE_GPU_KERNELS_EXPERT_TILE_H_

#include <cstdint>

#include "gpu/kernels/linear.h"

namespace reprise::gpu {

// Rows of `vectors` each. With a gate, each one's value row is `value_offset` vectors further on.
struct TileRows {
  const uint4* first;
  int vectors;
  int count;  // Of rows from the first to the matrix's end. A tile repeats the last beyond it.
  int64_t value_offset = 0;
};

// One vector of each of kRows rows. With a gate, the second half are the first half's values.
template <class Schedule, class T, int kRows>
struct ExpertTile {
  __device__ __forceinline__ void Load(const TileRows& rows, bool gated, int vector) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const bool is_value = gated && r >= kRows / 2;
      const int offset = min(is_value ? r - kRows / 2 : r, rows.count - 1) * rows.vectors + vector;
      weights[r] =
          Schedule::LoadStreaming(rows.first + (is_value ? rows.value_offset : 0) + offset);
    }
  }

  __device__ __forceinline__ void AddTo(float (&sums)[kRows], const float* input) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float weight[kVectorSize<T>];
      Unpack<T>(weights[r], weight);
#pragma unroll
      for (int e = 0; e < kVectorSize<T>; ++e) sums[r] = fmaf(weight[e], input[e], sums[r]);
    }
  }

  uint4 weights[kRows];
};

// The totals of kRows sums over a block, and of one more for the squares of a norm.
template <int kRows>
struct TileTotals {
  // Before any other use.
  __device__ __forceinline__ void Clear() {
    if (threadIdx.x > kRows) return;
    for (unsigned group = blockDim.x / kGroupLanes; group < kMaxBlockGroups; ++group) {
      partials[threadIdx.x].sums[group] = 0;
    }
  }

  __device__ __forceinline__ void AddSquares(float squares) {
    squares = LaneReduce(squares);
    if (threadIdx.x % kGroupLanes == 0) partials[kRows].sums[threadIdx.x / kGroupLanes] = squares;
  }

  // The totals can be read once it returns.
  __device__ __forceinline__ void Add(const float (&sums)[kRows]) {
    constexpr int kShare = kGroupLanes / kRows;
    const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
    const float sum = GroupSums(sums, lane);
    if (lane % kShare == 0) partials[lane / kShare].sums[threadIdx.x / kGroupLanes] = sum;
    __syncthreads();
  }

  __device__ __forceinline__ float Of(int row) const { return partials[row].Total(); }
  __device__ __forceinline__ float Squares() const { return Of(kRows); }

  GroupPartials partials[kRows + 1];
};

// Offsets within a tile fit an int.
inline constexpr int64_t kMostTileVectors = 1 << 24;

// A block that covers `vectors` in equal passes.
inline int TileThreads(int64_t vectors, const DeviceProperties& device) {
  const auto passes = DivideUp<int64_t>(vectors, kMaxBlockThreads);
  return WholeWarps(static_cast<int>(DivideUp(vectors, passes)), device);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_EXPERT_TILE_H_
