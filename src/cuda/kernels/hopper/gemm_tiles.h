// The order in which a product's blocks take its tiles.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_TILES_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_TILES_H_

#include <cstdint>

#include "gpu/kernels/elements.h"

namespace reprise::gpu {

struct GemmGrid {
  int rows;
  int column_tiles;
  // Null, or [groups + 1]: group g has the rows from starts[g], and weights of its own.
  const int32_t* starts;
  int groups;
};

struct GemmTile {
  int first_row, end_row;
  int column_tile;
  int group;
};

// Every lane of a warp makes each call, with indices that only grow.
template <int kTileRows>
class GemmTileWalker {
 public:
  __device__ explicit GemmTileWalker(const GemmGrid& grid) : grid_(grid) {}

  // False past the last tile.
  __device__ __forceinline__ bool Find(int index, GemmTile& tile) {
    return grid_.starts == nullptr ? FindInBands(index, tile) : FindInGroups(index, tile);
  }

 private:
  // Tiles that run together share a band of rows, which stays in L2 while the weights pass by.
  __device__ __forceinline__ bool FindInBands(int index, GemmTile& tile) const {
    constexpr int kBand = 4096 / kTileRows;
    const int row_tiles = DivideUp(grid_.rows, kTileRows);
    if (index >= row_tiles * grid_.column_tiles) return false;
    const int first = index / kBand / grid_.column_tiles * kBand;
    const int height = min(kBand, row_tiles - first);
    index -= first * grid_.column_tiles;
    tile = {(first + index % height) * kTileRows, grid_.rows, index / height, 0};
    return true;
  }

  // A warp looks at 32 groups at a time.
  __device__ __forceinline__ bool FindInGroups(int index, GemmTile& tile) {
    const int lane = static_cast<int>(threadIdx.x) % kGroupLanes;
    const int wanted = index / grid_.column_tiles;
    for (; first_group_ < grid_.groups; first_group_ += kGroupLanes) {
      const int start = StartOf(first_group_ + lane);
      const int end = max(start, StartOf(first_group_ + lane + 1));
      const int own = DivideUp(end - start, kTileRows);
      int through = own;
#pragma unroll
      for (int distance = 1; distance < kGroupLanes; distance *= 2) {
        const int before = __shfl_up_sync(~0U, through, distance);
        if (lane >= distance) through += before;
      }
      through += row_tiles_before_;
      const int owner = __ffs(static_cast<int>(__ballot_sync(~0U, wanted < through))) - 1;
      if (owner >= 0) {
        tile = {__shfl_sync(~0U, start + (wanted - (through - own)) * kTileRows, owner),
                __shfl_sync(~0U, end, owner), index % grid_.column_tiles, first_group_ + owner};
        return true;
      }
      row_tiles_before_ = __shfl_sync(~0U, through, kGroupLanes - 1);
    }
    return false;
  }

  __device__ __forceinline__ int StartOf(int group) const {
    return min(max(grid_.starts[min(group, grid_.groups)], 0), grid_.rows);
  }

  const GemmGrid& grid_;
  int first_group_ = 0;
  int row_tiles_before_ = 0;
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_TILES_H_
