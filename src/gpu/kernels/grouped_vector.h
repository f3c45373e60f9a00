// The grouped product where experts have a row or two: a matrix-vector product for each row.
#ifndef REPRISE_GPU_KERNELS_GROUPED_VECTOR_H_
#define REPRISE_GPU_KERNELS_GROUPED_VECTOR_H_

#include <climits>
#include <cstdint>

#include "gpu/kernels/expert_tile.h"
#include "gpu/kernels/sorted_rows.h"

namespace reprise::gpu {

inline constexpr int kGroupedVectorRows = 8;

// Rows take neighbouring blocks, so that an expert's second row finds the weights in the cache.
template <class Schedule, class T>
__global__ __launch_bounds__(kMaxBlockThreads,
                             2) void GroupedVector(const backend::GroupedMatmulParams p) {
  constexpr int kRows = kGroupedVectorRows;
  __shared__ TileTotals<kRows> totals;
  __shared__ int owner;
  Schedule::ReleaseNext();
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int vectors = static_cast<int>(p.inputs) / kVectorSize<T>;
  const int width = static_cast<int>(p.outputs) >> (p.gated ? 1 : 0);
  const int columns = p.gated ? kRows / 2 : kRows;
  const int row = static_cast<int>(blockIdx.x % static_cast<unsigned>(p.rows));
  const int column = static_cast<int>(blockIdx.x / static_cast<unsigned>(p.rows)) * columns;
  totals.Clear();
  if (thread == 0) owner = -1;
  __syncthreads();

  Schedule::WaitForPrevious();
  for (int e = thread; e < p.experts; e += threads) {
    const backend::RowRange range = backend::RowsOfExpert(p, e);
    if (range.begin <= row && row < range.end) atomicMax(&owner, e);
  }
  __syncthreads();
  if (owner < 0) return;

  const TileRows rows = {
      static_cast<const uint4*>(p.weight) + (owner * p.outputs + column) * vectors, vectors,
      width - column, int64_t{width} * vectors};
  const auto* const x =
      reinterpret_cast<const uint4*>(static_cast<const T*>(p.x.data) + row * p.x.stride);
  float sums[kRows] = {};
  for (int vector = thread; vector < vectors; vector += threads) {
    ExpertTile<Schedule, T, kRows> weights;
    weights.Load(rows, p.gated, vector);
    float input[kVectorSize<T>];
    Unpack<T>(Schedule::LoadShared(x + vector), input);
    weights.AddTo(sums, input);
  }
  totals.Add(sums);
  if (thread >= min(columns, rows.count)) return;
  Epilogue<T>().Store({p.activation, p.gated, nullptr, {}}, totals.Of(thread),
                      p.gated ? totals.Of(thread + columns) : 0, p.dtype, p.y.data,
                      row * p.y.stride + column + thread);
}

template <class Schedule>
bool AcceptsGroupedVector(const backend::GroupedMatmulParams& p, const DeviceProperties& device) {
  return Schedule::RunsOn(device) && p.rows <= 4 * p.experts && p.inputs <= kMostTileVectors &&
         p.rows * p.outputs <= INT_MAX && HasVectorRows(p.dtype, p.inputs, {p.x});
}

template <class Schedule>
backend::Result LaunchGroupedVector(const backend::GroupedMatmulParams& p,
                                    const backend::KernelContext& context) {
  return VisitFloatType(p.dtype, [&](auto element) {
    using T = decltype(element);
    const unsigned blocks = GridFor(DivideUp<int64_t>(p.outputs, kGroupedVectorRows) * p.rows);
    return Schedule::Launch(&GroupedVector<Schedule, T>,
                            {blocks, TileThreads(p.inputs / kVectorSize<T>, *context.properties)},
                            context.stream, p);
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_GROUPED_VECTOR_H_
