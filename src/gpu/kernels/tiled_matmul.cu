// A matrix product for the types and shapes that a vendor's BLAS lacks.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

// A block computes a square tile of y, and each of its threads kPerThread rows of as many columns.
constexpr int kTileSide = 64;
constexpr int kTileDepth = 32;
constexpr int kPerThread = 4;
constexpr int kThreadsPerSide = kTileSide / kPerThread;
constexpr int kTileThreads = kThreadsPerSide * kThreadsPerSide;

// Transposed, with padding that spreads a row's elements over the banks.
using StagedTile = float[kTileDepth][kTileSide + 1];

// A thread's share of one operand's next tile, fetched while the block works on this one.
template <class T>
class Operand {
 public:
  __device__ Operand(const void* data, int64_t rows, int64_t inputs, int64_t stride)
      : data_(static_cast<const T*>(data)), rows_(rows), inputs_(inputs), stride_(stride) {}

  // Elements beyond the matrix become zeros.
  __device__ __forceinline__ void Fetch(int64_t first_row, int64_t first_input) {
    const int64_t input = first_input + threadIdx.x % kTileDepth;
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const int64_t row = first_row + RowOf(i);
      fetched_[i] = row < rows_ && input < inputs_ ? data_[row * stride_ + input] : FromFloat<T>(0);
    }
  }

  __device__ __forceinline__ void Stage(StagedTile& tile) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      tile[threadIdx.x % kTileDepth][RowOf(i)] = ToFloat(fetched_[i]);
    }
  }

 private:
  static constexpr int kShare = kTileSide * kTileDepth / kTileThreads;

  __device__ static int RowOf(int i) {
    return (static_cast<int>(threadIdx.x) + i * kTileThreads) / kTileDepth;
  }

  const T* data_;
  int64_t rows_, inputs_, stride_;
  T fetched_[kShare];
};

template <class T>
__global__ __launch_bounds__(kTileThreads) void TiledMatmul(const backend::MatmulParams params) {
  __shared__ StagedTile x_tile;
  __shared__ StagedTile weight_tile;
  Operand<T> x(params.x.data, params.rows, params.inputs, params.x.stride);
  Operand<T> weight(params.weight, params.outputs, params.inputs, params.inputs);
  const int own_row = static_cast<int>(threadIdx.x) / kThreadsPerSide * kPerThread;
  const int own_column = static_cast<int>(threadIdx.x) % kThreadsPerSide;
  const int64_t first_column = int64_t{blockIdx.x} * kTileSide;

  for (int64_t first_row = int64_t{blockIdx.y} * kTileSide; first_row < params.rows;
       first_row += int64_t{gridDim.y} * kTileSide) {
    const bool has_rows = first_row + own_row < params.rows;
    float sums[kPerThread][kPerThread] = {};
    x.Fetch(first_row, 0);
    weight.Fetch(first_column, 0);
    for (int64_t first_input = 0; first_input < params.inputs; first_input += kTileDepth) {
      __syncthreads();  // The previous tiles may still be being read.
      x.Stage(x_tile);
      weight.Stage(weight_tile);
      __syncthreads();
      x.Fetch(first_row, first_input + kTileDepth);
      weight.Fetch(first_column, first_input + kTileDepth);
      if (!has_rows) continue;
#pragma unroll 8
      for (int k = 0; k < kTileDepth; ++k) {
#pragma unroll
        for (int r = 0; r < kPerThread; ++r) {
#pragma unroll
          for (int c = 0; c < kPerThread; ++c) {
            sums[r][c] += x_tile[k][own_row + r] * weight_tile[k][own_column + c * kThreadsPerSide];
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
        if (row < params.rows && column < params.outputs) {
          StoreAs(params.y_dtype, params.y.data, row * params.y.stride + column, sums[r][c]);
        }
      }
    }
  }
}

}  // namespace

backend::Result LaunchTiledMatmul(const backend::MatmulParams& params,
                                  const backend::KernelContext& context) {
  const dim3 blocks(
      static_cast<unsigned>(DivideUp<int64_t>(params.outputs, kTileSide)),
      static_cast<unsigned>(std::min(DivideUp<int64_t>(params.rows, kTileSide), kMaxGridSide)));
  const auto kernel =
      VisitFloatType(params.dtype, [](auto element) { return &TiledMatmul<decltype(element)>; });
  return Launch(kernel, blocks, kTileThreads, context.stream, params);
}

}  // namespace reprise::gpu
