// A matrix product for the types and shapes that a vendor's BLAS lacks.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/tiled_matmul.h"

namespace reprise::gpu {
namespace {

// A block computes a square tile of c, and each of its threads kPerThread rows of as many columns.
constexpr int kTileSide = 64;
constexpr int kTileDepth = 32;
constexpr int kPerThread = 4;
constexpr int kThreadsPerSide = kTileSide / kPerThread;
constexpr int kTileThreads = kThreadsPerSide * kThreadsPerSide;

// Transposed, with padding that spreads a row's elements over the banks.
using StagedTile = float[kTileDepth][kTileSide + 1];

// A thread's share of one operand's next tile, fetched while the block works on this one. The
// operand is [lines, depth]: the rows of a, or the columns of b.
template <class T>
class Operand {
 public:
  __device__ Operand(const T* data, int64_t lines, int64_t depth, int64_t line_stride,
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

__device__ __forceinline__ void StoreSum(const backend::GemmParams& p, int64_t batch, int64_t row,
                                         int64_t column, float sum) {
  const int64_t index = batch * p.c.batch_stride + row * p.c.row_stride + column;
  sum *= p.alpha;
  if (p.beta != 0) sum += p.beta * LoadAs(p.c_dtype, p.c.data, index);
  StoreAs(p.c_dtype, p.c.data, index, sum);
}

template <class T>
__global__ __launch_bounds__(kTileThreads) void TiledMatmul(const backend::GemmParams p) {
  __shared__ StagedTile a_tile;
  __shared__ StagedTile b_tile;
  const int own_row = static_cast<int>(threadIdx.x) / kThreadsPerSide * kPerThread;
  const int own_column = static_cast<int>(threadIdx.x) % kThreadsPerSide;
  const int64_t first_column = int64_t{blockIdx.x} * kTileSide;
  const auto down = DivideUp<int64_t>(p.m, kTileSide);

  for (int64_t band = blockIdx.y; band < p.batch * down; band += gridDim.y) {
    const int64_t batch = band / down;
    const int64_t first_row = band % down * kTileSide;
    Operand<T> a(static_cast<const T*>(p.a.data) + batch * p.a.batch_stride, p.m, p.k,
                 p.a.row_stride, p.a.column_stride);
    Operand<T> b(static_cast<const T*>(p.b.data) + batch * p.b.batch_stride, p.n, p.k,
                 p.b.column_stride, p.b.row_stride);
    const bool has_rows = first_row + own_row < p.m;
    float sums[kPerThread][kPerThread] = {};
    a.Fetch(first_row, 0);
    b.Fetch(first_column, 0);
    for (int64_t first_step = 0; first_step < p.k; first_step += kTileDepth) {
      __syncthreads();  // The previous tiles may still be being read.
      a.Stage(a_tile);
      b.Stage(b_tile);
      __syncthreads();
      a.Fetch(first_row, first_step + kTileDepth);
      b.Fetch(first_column, first_step + kTileDepth);
      if (!has_rows) continue;
#pragma unroll 8
      for (int k = 0; k < kTileDepth; ++k) {
#pragma unroll
        for (int r = 0; r < kPerThread; ++r) {
#pragma unroll
          for (int c = 0; c < kPerThread; ++c) {
            sums[r][c] += a_tile[k][own_row + r] * b_tile[k][own_column + c * kThreadsPerSide];
          }
        }
      }
    }
#pragma unroll
    for (int r = 0; r < kPerThread; ++r) {
#pragma unroll
      for (int c = 0; c < kPerThread; ++c) {
        const int64_t row = first_row + own_row + r;
        const int64_t column = first_column + own_column + c * kThreadsPerSide;
        if (row < p.m && column < p.n) StoreSum(p, batch, row, column, sums[r][c]);
      }
    }
  }
}

__global__ __launch_bounds__(kTileThreads) void StoreSums(const backend::GemmParams p,
                                                          const float* sums) {
  const int64_t column = int64_t{blockIdx.x} * kTileThreads + threadIdx.x;
  if (column >= p.n) return;
  for (int64_t row = blockIdx.y; row < p.batch * p.m; row += gridDim.y) {
    StoreSum(p, row / p.m, row % p.m, column, sums[row * p.n + column]);
  }
}

dim3 GridOf(int64_t across, int64_t down) {
  return {static_cast<unsigned>(across), static_cast<unsigned>(std::min(down, kMaxGridSide))};
}

}  // namespace

backend::Result LaunchTiledMatmul(const backend::GemmParams& params,
                                  const backend::KernelContext& context) {
  const dim3 blocks = GridOf(DivideUp<int64_t>(params.n, kTileSide),
                             params.batch * DivideUp<int64_t>(params.m, kTileSide));
  const auto kernel =
      VisitFloatType(params.dtype, [](auto element) { return &TiledMatmul<decltype(element)>; });
  return Launch(kernel, blocks, kTileThreads, context.stream, params);
}

backend::Result LaunchStoreSums(const backend::GemmParams& params, const float* sums,
                                const backend::KernelContext& context) {
  const dim3 blocks = GridOf(DivideUp<int64_t>(params.n, kTileThreads), params.batch * params.m);
  return Launch(&StoreSums, blocks, kTileThreads, context.stream, params, sums);
}

}  // namespace reprise::gpu
