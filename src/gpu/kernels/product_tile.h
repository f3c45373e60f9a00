// One block's tile of a matrix product, without tensor cores.
#ifndef REPRISE_GPU_KERNELS_PRODUCT_TILE_H_
#define REPRISE_GPU_KERNELS_PRODUCT_TILE_H_

#include <cstdint>

#include "gpu/kernels/elements.h"

namespace reprise::gpu {

// A block computes a square tile of c, and each of its threads kPerThread rows of as many columns.
inline constexpr int kTileSide = 64;
inline constexpr int kTileDepth = 32;
inline constexpr int kPerThread = 4;
inline constexpr int kThreadsPerSide = kTileSide / kPerThread;
inline constexpr int kTileThreads = kThreadsPerSide * kThreadsPerSide;

// Transposed, with padding that spreads a row's elements over the banks.
using StagedTile = float[kTileDepth][kTileSide + 1];

// A thread's share of one operand's next tile, fetched while the block works on this one. The
// operand is [lines, depth]: the rows of a, or the columns of b.
template <class T>
class TileOperand {
 public:
  __device__ TileOperand(const T* data, int64_t lines, int64_t depth, int64_t line_stride,
                         int64_t depth_stride)
      : data_(data),
        lines_(lines),
        depth_(depth),
        line_stride_(line_stride),
        depth_stride_(depth_stride) {
    // Neighbouring threads read along whichever axis is closer in memory.
    const bool along_depth = depth_stride <= line_stride;
    const int thread = static_cast<int>(threadIdx.x);
    line_ = along_depth ? thread / kTileDepth : thread % kTileSide;
    step_ = along_depth ? thread % kTileDepth : thread / kTileSide;
    next_line_ = along_depth ? kTileThreads / kTileDepth : 0;
    next_step_ = along_depth ? 0 : kTileThreads / kTileSide;
  }

  // Elements beyond the matrix become zeros.
  __device__ __forceinline__ void Fetch(int64_t first_line, int64_t first_step) {
    int64_t line = first_line + line_;
    int64_t step = first_step + step_;
#pragma unroll
    for (int i = 0; i < kShare; ++i, line += next_line_, step += next_step_) {
      fetched_[i] = line < lines_ && step < depth_
                        ? data_[line * line_stride_ + step * depth_stride_]
                        : FromFloat<T>(0);
    }
  }

  __device__ __forceinline__ void Stage(StagedTile& tile) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      tile[step_ + i * next_step_][line_ + i * next_line_] = ToFloat(fetched_[i]);
    }
  }

 private:
  static constexpr int kShare = kTileSide * kTileDepth / kTileThreads;

  const T* data_;
  int64_t lines_, depth_, line_stride_, depth_stride_;
  int line_, step_, next_line_, next_step_;
  T fetched_[kShare];
};

// A thread's part of the tile that starts at `first_row` and `first_column`.
class TileSums {
 public:
  __device__ TileSums(int64_t first_row, int64_t first_column)
      : first_row_(first_row), first_column_(first_column) {}

  // Adds a * b, where a has `rows`. The whole block must call it.
  template <class T>
  __device__ __forceinline__ void Add(TileOperand<T> a, TileOperand<T> b, int64_t rows,
                                      int64_t depth, StagedTile& a_tile, StagedTile& b_tile) {
    const bool has_rows = first_row_ + OwnRow() < rows;
    a.Fetch(first_row_, 0);
    b.Fetch(first_column_, 0);
    for (int64_t first_step = 0; first_step < depth; first_step += kTileDepth) {
      __syncthreads();  // The previous tiles may still be being read.
      a.Stage(a_tile);
      b.Stage(b_tile);
      __syncthreads();
      a.Fetch(first_row_, first_step + kTileDepth);
      b.Fetch(first_column_, first_step + kTileDepth);
      if (!has_rows) continue;
#pragma unroll 8
      for (int k = 0; k < kTileDepth; ++k) {
#pragma unroll
        for (int r = 0; r < kPerThread; ++r) {
#pragma unroll
          for (int c = 0; c < kPerThread; ++c) {
            sums_[r][c] += a_tile[k][OwnRow() + r] * b_tile[k][OwnColumn() + c * kThreadsPerSide];
          }
        }
      }
    }
  }

  // Calls visit(row, column, sum, the same sum of each of `others`) for each one within the matrix.
  template <class Visit, class... Others>
  __device__ __forceinline__ void ForEach(int64_t rows, int64_t columns, const Visit& visit,
                                          const Others&... others) const {
#pragma unroll
    for (int r = 0; r < kPerThread; ++r) {
#pragma unroll
      for (int c = 0; c < kPerThread; ++c) {
        const int64_t row = first_row_ + OwnRow() + r;
        const int64_t column = first_column_ + OwnColumn() + int64_t{c} * kThreadsPerSide;
        if (row < rows && column < columns) visit(row, column, sums_[r][c], others.sums_[r][c]...);
      }
    }
  }

 private:
  __device__ static int OwnRow() {
    return static_cast<int>(threadIdx.x) / kThreadsPerSide * kPerThread;
  }
  __device__ static int OwnColumn() { return static_cast<int>(threadIdx.x) % kThreadsPerSide; }

  int64_t first_row_, first_column_;
  float sums_[kPerThread][kPerThread] = {};
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_PRODUCT_TILE_H_
