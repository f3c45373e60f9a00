// The portable int8 kernels.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/int8/byte_rows.h"
#include "gpu/kernels/int8/dequantise.h"
#include "gpu/kernels/int8/few_rows.h"
#include "gpu/kernels/product_tile.h"
#include "gpu/portable_kernels.h"
#include "gpu/tiled_matmul.h"

namespace reprise::gpu {
namespace {

__device__ __forceinline__ int DotOfBytes(unsigned a, unsigned b) {
  int sum = 0;
#pragma unroll
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  }
  return sum;
}

__device__ __forceinline__ int DotOfBytes(const uint4& a, const uint4& b) {
  return DotOfBytes(a.x, b.x) + DotOfBytes(a.y, b.y) + DotOfBytes(a.z, b.z) + DotOfBytes(a.w, b.w);
}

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
      sums_[row][0] += DotOfBytes(low, x);
      sums_[row][1] += DotOfBytes(high, x);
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

constexpr int kRowThreads = 128;
constexpr int kPadVectors = 4;  // Of a thread.

__global__ __launch_bounds__(kRowThreads) void PadInt8Rows(const backend::Rows padded,
                                                           const int8::ByteRows source,
                                                           const tensor::Divisor row_threads) {
  using Reader = int8::ByteRowReader<1>;
  int64_t row = int64_t{blockIdx.x} * kRowThreads + threadIdx.x;
  const int64_t lane = row_threads.Split(row);
  const auto column_of = [&](int i) {
    return static_cast<int>(lane + i * row_threads.value) * int8::kVectorBytes;
  };
  if (row >= source.rows) return;
  const Reader reader(source, row);
  Reader readers[kPadVectors] = {reader, reader, reader, reader};
#pragma unroll
  for (int i = 0; i < kPadVectors; ++i) readers[i].StartLoads(column_of(i));
#pragma unroll
  for (int i = 0; i < kPadVectors; ++i) {
    uint4 vector[1];
    readers[i].Cut(column_of(i), vector);
    if (column_of(i) < padded.stride) {
      *reinterpret_cast<uint4*>(RowOf<int8_t>(padded, row) + column_of(i)) = vector[0];
    }
  }
}

// A block makes one sum.
__global__ __launch_bounds__(kRowThreads) void NarrowInt8Matmul(const backend::MatmulParams p) {
  const auto row = static_cast<int>(blockIdx.x);
  const int8_t* const weight = static_cast<const int8_t*>(p.weight) + blockIdx.y * p.inputs;
  int sum = 0;
#pragma unroll 4
  for (int column = static_cast<int>(threadIdx.x) * int8::kVectorBytes; column < p.inputs;
       column += kRowThreads * int8::kVectorBytes) {
    sum += DotOfBytes(*reinterpret_cast<const uint4*>(weight + column),
                      int8::InputVector(p, row, column));
  }
  sum = BlockReduce(sum);
  if (threadIdx.x == 0) RowOf<int32_t>(p.y, row)[blockIdx.y] = sum;
}

}  // namespace

backend::Result LaunchPadInt8Rows(const backend::Rows& padded, const backend::Rows& source,
                                  int64_t rows, int64_t width,
                                  const backend::KernelContext& context) {
  const auto row_threads = DivideUp(padded.stride, int64_t{kPadVectors} * int8::kVectorBytes);
  return Launch(&PadInt8Rows, GridFor(DivideUp<int64_t>(rows * row_threads, kRowThreads)),
                kRowThreads, context.stream, padded,
                int8::ByteRows{source.data, rows, width, source.stride},
                tensor::Divisor::Of(row_threads));
}

backend::Result LaunchNarrowInt8Matmul(const backend::MatmulParams& params,
                                       const backend::KernelContext& context) {
  const dim3 blocks(static_cast<unsigned>(params.rows), static_cast<unsigned>(params.outputs));
  return Launch(&NarrowInt8Matmul, blocks, kRowThreads, context.stream, params);
}

backend::Result LaunchTiledInt8Matmul(const backend::MatmulParams& params,
                                      const backend::KernelContext& context) {
  const dim3 blocks = GridOf(DivideUp<int64_t>(params.outputs, kTileSide),
                             DivideUp<int64_t>(params.rows, kTileSide));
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
