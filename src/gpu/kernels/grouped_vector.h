// The grouped product where experts have a row or two: a matrix-vector product for each row.
#ifndef REPRISE_GPU_KERNELS_GROUPED_VECTOR_H_
#define REPRISE_GPU_KERNELS_GROUPED_VECTOR_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/row_tile.h"
#include "reprise/backend/routing_math.h"

namespace reprise::gpu {

inline constexpr int kGroupedVectorRows = 8;

// A grouped product on one copy of its weight.
struct GroupedLaunch {
  backend::GroupedMatmulParams params;
  WeightMatrix matrix;
};

// Rows take neighbouring blocks, so that an expert's second row finds the weights in the cache.
template <class Schedule, class Piece>
__global__ __launch_bounds__(kMaxBlockThreads) void GroupedVector(const GroupedLaunch launch) {
  using T = typename Piece::Element;
  const backend::GroupedMatmulParams& p = launch.params;
  constexpr int kRows = kGroupedVectorRows;
  __shared__ TileTotals<kRows> totals;
  __shared__ int owner;
  Schedule::ReleaseNext();
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);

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

  const backend::NormSpec no_norm;
  RowTile<Schedule, Piece, 1, kRows, /*kLong=*/true> tile(launch.matrix, no_norm, false,
                                                          static_cast<int>(p.inputs), totals);
  tile.LoadWeights(TileAt<kRows>(owner * static_cast<int>(p.outputs), column, width, p.gated));
  tile.LoadInput(RowOf<T>(p.x, row));
  tile.Sum();
  if (thread >= min(columns, width - column)) return;
  const ColumnSums sums = tile.Totals(thread);
  Epilogue<T>().Store({p.activation, p.gated, nullptr, {}}, sums.sum, sums.value, p.dtype, p.y.data,
                      row * p.y.stride + column + thread);
}

template <bool kEncoded>
GroupedLaunch GroupedOn(const backend::GroupedMatmulParams& p) {
  return {p, kEncoded ? p.encoded : PlainMatrix(p.weight, p.dtype, p.inputs)};
}

template <class Schedule, bool kEncoded = false>
bool AcceptsGroupedVector(const backend::GroupedMatmulParams& p, const DeviceProperties& device) {
  // Each row reads its expert again. That pays for longer where the alternative must first decode.
  const int64_t rows_each = p.weight == nullptr ? 8 : 4;
  return Schedule::RunsOn(device) && p.rows <= rows_each * p.experts &&
         p.inputs <= kMostTileExtent &&
         std::max(p.rows, p.experts) * p.outputs <= kMostTileExtent &&
         HasVectorRows(p.dtype, p.inputs, {p.x}) &&
         Dots<Schedule>::Takes(p.dtype, GroupedOn<kEncoded>(p).matrix, {});
}

template <class Schedule, bool kEncoded = false>
backend::Result LaunchGroupedVector(const backend::GroupedMatmulParams& p,
                                    const backend::KernelContext& context) {
  const GroupedLaunch launch = GroupedOn<kEncoded>(p);
  return VisitPiece<Schedule, kEncoded>(p.dtype, launch.matrix, [&](auto piece) {
    using Piece = decltype(piece);
    const unsigned blocks = GridFor(DivideUp<int64_t>(p.outputs, kGroupedVectorRows) * p.rows);
    return Schedule::Launch(&GroupedVector<Schedule, Piece>,
                            {blocks, TileThreads(p.inputs / Piece::kSize, *context.properties)},
                            context.stream, launch);
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_GROUPED_VECTOR_H_
