// A matrix product for the types and shapes that a vendor's BLAS lacks.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

// A block computes a square tile of y, and each of its threads kPerThread rows of as many columns.
constexpr int kTileSide = 64;
constexpr int kTileDepth = 16;
constexpr int kPerThread = 4;
constexpr int kThreadsPerSide = kTileSide / kPerThread;
constexpr int kTileThreads = kThreadsPerSide * kThreadsPerSide;

// Transposed, with padding that spreads a row's elements over the banks.
using StagedTile = float[kTileDepth][kTileSide + 1];

struct Operand {
  // Elements beyond the matrix become zeros.
  __device__ void Stage(int64_t first_row, int64_t first_input, StagedTile& tile) const {
    for (int i = static_cast<int>(threadIdx.x); i < kTileSide * kTileDepth; i += kTileThreads) {
      const int64_t row = first_row + i / kTileDepth;
      const int64_t input = first_input + i % kTileDepth;
      tile[i % kTileDepth][i / kTileDepth] =
          row < rows && input < inputs ? LoadAs(dtype, data, row * stride + input) : 0.0F;
    }
  }

  DType dtype;
  const void* data;
  int64_t rows, inputs, stride;
};

__global__ __launch_bounds__(kTileThreads) void TiledMatmul(const backend::MatmulParams params) {
  __shared__ StagedTile x_tile;
  __shared__ StagedTile weight_tile;
  const Operand x = {params.dtype, params.x.data, params.rows, params.inputs, params.x.stride};
  const Operand weight = {params.dtype, params.weight, params.outputs, params.inputs,
                          params.inputs};
  const int own_row = static_cast<int>(threadIdx.x) / kThreadsPerSide * kPerThread;
  const int own_column = static_cast<int>(threadIdx.x) % kThreadsPerSide;
  const int64_t first_column = int64_t{blockIdx.x} * kTileSide;

  for (int64_t first_row = int64_t{blockIdx.y} * kTileSide; first_row < params.rows;
       first_row += int64_t{gridDim.y} * kTileSide) {
    const bool has_rows = first_row + own_row < params.rows;
    float sums[kPerThread][kPerThread] = {};
    for (int64_t first_input = 0; first_input < params.inputs; first_input += kTileDepth) {
      __syncthreads();  // The previous tiles may still be being read.
      x.Stage(first_row, first_input, x_tile);
      weight.Stage(first_column, first_input, weight_tile);
      __syncthreads();
      for (int k = 0; k < kTileDepth && has_rows; ++k) {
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
  return Launch(&TiledMatmul, blocks, kTileThreads, context.stream, params);
}

}  // namespace reprise::gpu
