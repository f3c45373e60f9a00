// Linear for one or two rows: a matrix-vector product with its norm and epilogue fused in.
//
// It is bound by reading the weights, so it uses many small blocks. Each holds a few whole weight
// rows in registers, which it can load before its input exists.
#ifndef REPRISE_GPU_KERNELS_LINEAR_H_
#define REPRISE_GPU_KERNELS_LINEAR_H_

#include <climits>
#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu {

// One value's sum from each group of a block, and zeros beyond them. The padding spreads
// neighbouring values over the banks of shared memory.
struct alignas(16) GroupPartials {
  __device__ __forceinline__ float Total() const {
    float total = 0;
#pragma unroll
    for (int i = 0; i < kMaxBlockGroups; i += 4) {
      total += (sums[i] + sums[i + 1]) + (sums[i + 2] + sums[i + 3]);
    }
    return total;
  }

  float sums[kMaxBlockGroups];
  float padding[4];
};

// A thread holds kLoads vectors of each of kRows weight rows. With a gate, the second half of a
// block's rows are the values for the first half's gates.
template <class Schedule, class T, int kLoads, int kRows, bool kNorm>
__global__ __launch_bounds__(kMaxBlockThreads) void MatrixVector(
    const backend::LinearParams params) {
  constexpr int kSize = kVectorSize<T>;
  constexpr int kHalf = kRows > 1 ? kRows / 2 : 1;
  __shared__ GroupPartials partials[kRows + 1];  // The last is for the squares of the input.
  Schedule::ReleaseNext();

  const backend::MatmulParams& matmul = params.matmul;
  const bool gated = params.epilogue.gated;
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int vectors = static_cast<int>(matmul.inputs) / kSize;
  const int width = static_cast<int>(matmul.outputs) >> (gated ? 1 : 0);
  const int columns = gated ? kHalf : kRows;
  // Two rows take neighbouring blocks, so that one finds the other's weights in the cache.
  const int row_bits = static_cast<int>(matmul.rows) - 1;
  const int row = static_cast<int>(blockIdx.x) & row_bits;
  const int first_column = static_cast<int>(blockIdx.x >> row_bits) * columns;

  // Out-of-range rows and vectors repeat the last one. The former are never stored, and the latter
  // meet an input of zero.
  int index[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) index[i] = min(thread + i * threads, vectors - 1);
  uint4 weights[kRows][kLoads];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const bool is_value = gated && r >= kHalf;
    const int weight_row =
        min(first_column + (is_value ? r - kHalf : r), width - 1) + (is_value ? width : 0);
    const uint4* source = static_cast<const uint4*>(matmul.weight) + int64_t{weight_row} * vectors;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) weights[r][i] = Schedule::LoadStreaming(source + index[i]);
  }
  [[maybe_unused]] uint4 gains[kLoads];
  if constexpr (kNorm) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      gains[i] = Schedule::LoadShared(static_cast<const uint4*>(params.norm.weight) + index[i]);
    }
  }
  const int column = first_column + thread;
  const bool stores = thread < columns && column < width;
  Epilogue<T> epilogue;
  if (stores) epilogue.LoadBias(params.epilogue, column, width);
  if (thread <= kRows) {
    for (int group = threads / kGroupLanes; group < kMaxBlockGroups; ++group) {
      partials[thread].sums[group] = 0;
    }
  }
  const auto* x =
      reinterpret_cast<const uint4*>(static_cast<const T*>(matmul.x.data) + row * matmul.x.stride);

  // From here on, the next kernel is waiting for this one.
  Schedule::WaitForPrevious();
  uint4 inputs[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    inputs[i] = thread + i * threads < vectors ? Schedule::LoadShared(x + index[i]) : uint4{};
  }
  if (stores) epilogue.LoadResidual(params.epilogue, row, column);

  // An RMS norm scales the whole row alike, so its scale is applied to the sums.
  float sums[kRows] = {};
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    float input[kSize];
    float other[kSize];
    Unpack<T>(inputs[i], input);
    if constexpr (kNorm) {
      Unpack<T>(gains[i], other);
#pragma unroll
      for (int e = 0; e < kSize; ++e) {
        squares = fmaf(input[e], input[e], squares);
        input[e] *= other[e] + params.norm.weight_offset;
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Unpack<T>(weights[r][i], other);
#pragma unroll
      for (int e = 0; e < kSize; ++e) sums[r] = fmaf(other[e], input[e], sums[r]);
    }
  }

  const int lane = thread % kGroupLanes;
  const float group_sum = GroupSums(sums, lane);
  if constexpr (kNorm) squares = LaneReduce(squares);
  const int group = thread / kGroupLanes;
  if (lane % (kGroupLanes / kRows) == 0) {
    partials[lane / (kGroupLanes / kRows)].sums[group] = group_sum;
  }
  if (kNorm && lane == 0) partials[kRows].sums[group] = squares;
  __syncthreads();
  if (!stores) return;

  float scale = 1;
  if constexpr (kNorm) {
    scale = rsqrtf(__fdividef(partials[kRows].Total(), static_cast<float>(vectors * kSize)) +
                   params.norm.epsilon);
  }
  epilogue.Store(params.epilogue, partials[thread].Total() * scale,
                 gated ? partials[thread + kHalf].Total() * scale : 0, matmul.y_dtype,
                 matmul.y.data, row * matmul.y.stride + column);
}

inline constexpr int kMaxRowLoads = 8;

inline int64_t VectorsPerRow(const backend::MatmulParams& matmul) {
  return matmul.inputs * static_cast<int64_t>(SizeOf(matmul.dtype)) /
         static_cast<int64_t>(sizeof(uint4));
}

template <class Schedule>
bool AcceptsMatrixVector(const backend::LinearParams& params, const DeviceProperties& device) {
  const backend::MatmulParams& matmul = params.matmul;
  const auto element = static_cast<int64_t>(SizeOf(matmul.dtype));
  return Schedule::RunsOn(device) && matmul.rows <= 2 &&
         params.norm.kind != ops::NormKind::kLayer && matmul.outputs <= INT_MAX / 4 &&
         VectorsPerRow(matmul) <= int64_t{kMaxRowLoads} * kMaxBlockThreads &&
         IsVectorAligned(matmul.weight, matmul.inputs * element) &&
         IsVectorAligned(matmul.x.data, (matmul.rows - 1) * matmul.x.stride * element);
}

template <class Schedule, class T, int kLoads, int kRows>
backend::Result LaunchTile(const backend::LinearParams& params,
                           const backend::KernelContext& context) {
  const backend::MatmulParams& matmul = params.matmul;
  const auto blocks = static_cast<unsigned>(DivideUp<int64_t>(matmul.outputs, kRows) * matmul.rows);
  const int threads =
      WholeWarps(DivideUp(static_cast<int>(VectorsPerRow(matmul)), kLoads), *context.properties);
  return Schedule::Launch(params.norm.kind == ops::NormKind::kRms
                              ? &MatrixVector<Schedule, T, kLoads, kRows, true>
                              : &MatrixVector<Schedule, T, kLoads, kRows, false>,
                          {blocks, threads}, context.stream, params);
}

template <class Schedule>
backend::Result LaunchMatrixVector(const backend::LinearParams& params,
                                   const backend::KernelContext& context) {
  const int64_t vectors = VectorsPerRow(params.matmul);
  return VisitFloatType(params.matmul.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int kTile = Schedule::kLoadsPerThread;
    if (vectors <= kMaxBlockThreads) {
      // Tall tiles spend the least on each weight after the wait, most of all with a norm to
      // repeat in every block. But a short matrix needs enough blocks to fill the device.
      const int64_t share = params.matmul.outputs / context.properties->multiprocessors;
      if (share < 12) return LaunchTile<Schedule, T, 1, 4>(params, context);
      if (share < 20 || params.norm.kind == ops::NormKind::kNone) {
        return LaunchTile<Schedule, T, 1, kTile / 2>(params, context);
      }
      return LaunchTile<Schedule, T, 1, kTile>(params, context);
    }
    if (vectors <= 2 * kMaxBlockThreads) {
      return LaunchTile<Schedule, T, 2, kTile / 2>(params, context);
    }
    if (vectors <= 4 * kMaxBlockThreads) return LaunchTile<Schedule, T, 4, 2>(params, context);
    return LaunchTile<Schedule, T, kMaxRowLoads, 2>(params, context);
  });
}

template <class Schedule>
void AddMatrixVector(backend::KernelTable& table) {
  table.linear = {&LaunchMatrixVector<Schedule>, &AcceptsMatrixVector<Schedule>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_LINEAR_H_
