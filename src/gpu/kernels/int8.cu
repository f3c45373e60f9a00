// The portable int8 kernels.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/int8/dequantise.h"
#include "gpu/kernels/int8/few_rows.h"
#include "gpu/kernels/product_tile.h"
#include "gpu/portable_kernels.h"
#include "gpu/tiled_matmul.h"

namespace reprise::gpu {
namespace {

class ScalarInt8Sums {
 public:
  static constexpr int kRows = 8;

  __device__ static uint4 Load(const uint4* source) { return *source; }

  __device__ __forceinline__ void Add(const uint4& low, const uint4& high,
                                      const backend::MatmulParams& p, int column) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row >= p.rows) continue;
      const uint4 x = int8::InputVector(p, row, column);
      sums_[row][0] += Dot(low, x);
      sums_[row][1] += Dot(high, x);
    }
  }

  __device__ __forceinline__ void AddTo(int8::OutputTotals* totals) const {
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const int sum = sums_[i / 2][i % 2];
      if (sum != 0) atomicAdd(&totals[i / 2][int8::LaneOutput() + i % 2 * 8], sum);
    }
  }

 private:
  __device__ __forceinline__ static int Dot(unsigned a, unsigned b) {
    int sum = 0;
#pragma unroll
    for (int shift = 0; shift < 32; shift += 8) {
      sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
    }
    return sum;
  }
  __device__ __forceinline__ static int Dot(const uint4& a, const uint4& b) {
    return Dot(a.x, b.x) + Dot(a.y, b.y) + Dot(a.z, b.z) + Dot(a.w, b.w);
  }

  int sums_[kRows][2] = {};
};

// f32 holds a sum of this many products exactly, and multiplies faster than i32.
constexpr int64_t kExactInputs = 1024;

__global__ __launch_bounds__(kTileThreads) void TiledInt8Matmul(const backend::MatmulParams p) {
  __shared__ StagedTile x_tile;
  __shared__ StagedTile weight_tile;
  for (int64_t row = int64_t{blockIdx.y} * kTileSide; row < p.rows;
       row += int64_t{gridDim.y} * kTileSide) {
    for (int64_t first = 0; first < p.inputs; first += kExactInputs) {
      const int64_t depth = p.inputs - first < kExactInputs ? p.inputs - first : kExactInputs;
      const TileOperand<int8_t> x(RowOf<const int8_t>(p.x, 0) + first, p.rows, depth, p.x.stride,
                                  1);
      const TileOperand<int8_t> weight(static_cast<const int8_t*>(p.weight) + first, p.outputs,
                                       depth, p.inputs, 1);
      TileSums sums(row, int64_t{blockIdx.x} * kTileSide);
      sums.Add(x, weight, p.rows, depth, x_tile, weight_tile);
      sums.ForEach(p.rows, p.outputs, [&](int64_t y_row, int64_t column, float sum) {
        int32_t& total = RowOf<int32_t>(p.y, y_row)[column];
        total = (first == 0 ? 0 : total) + static_cast<int32_t>(sum);
      });
    }
  }
}

}  // namespace

backend::Result LaunchTiledInt8Matmul(const backend::MatmulParams& params,
                                      const backend::KernelContext& context) {
  const dim3 blocks(
      static_cast<unsigned>(DivideUp<int64_t>(params.outputs, kTileSide)),
      static_cast<unsigned>(std::min(DivideUp<int64_t>(params.rows, kTileSide), kMaxGridSide)));
  return Launch(&TiledInt8Matmul, blocks, kTileThreads, context.stream, params);
}

void AddInt8Kernels(backend::KernelTable& table) {
  int8::AddConversions<InOrder>(table);
  table.int8_linear = {&int8::LaunchFewRows<InOrder, ScalarInt8Sums>,
                       [](const backend::Int8LinearParams& params, const DeviceProperties&) {
                         return int8::FitsFewRows(params.matmul, ScalarInt8Sums::kRows);
                       }};
  table.int8_matmul = {&LaunchTiledInt8Matmul};
}

}  // namespace reprise::gpu
