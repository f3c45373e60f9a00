// A matrix product for the types and shapes that a vendor's BLAS lacks.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/product_tile.h"
#include "gpu/tiled_matmul.h"

namespace reprise::gpu {
namespace {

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
  const int64_t first_column = int64_t{blockIdx.x} * kTileSide;
  const auto down = DivideUp<int64_t>(p.m, kTileSide);

  for (int64_t band = blockIdx.y; band < p.batch * down; band += gridDim.y) {
    const int64_t batch = band / down;
    const int64_t first_row = band % down * kTileSide;
    const TileOperand<T> a(static_cast<const T*>(p.a.data) + batch * p.a.batch_stride, p.m, p.k,
                           p.a.row_stride, p.a.column_stride);
    const TileOperand<T> b(static_cast<const T*>(p.b.data) + batch * p.b.batch_stride, p.n, p.k,
                           p.b.column_stride, p.b.row_stride);
    TileSums sums(first_row, first_column);
    sums.Add(a, b, p.m, p.k, a_tile, b_tile);
    sums.ForEach(p.m, p.n, [&](int64_t row, int64_t column, float sum) {
      StoreSum(p, batch, row, column, sum);
    });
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
