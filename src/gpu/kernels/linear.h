// Linear for very few rows: a matrix-vector product with its norm and epilogue fused in.
//
// It is bound by reading the weights, so it uses many small blocks. Each holds a few whole weight
// rows in registers, which it can load before its input exists.
#ifndef REPRISE_GPU_KERNELS_LINEAR_H_
#define REPRISE_GPU_KERNELS_LINEAR_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/row_tile.h"

namespace reprise::gpu {

// Linear on one copy of its weight.
struct LinearLaunch {
  backend::LinearParams params;
  WeightMatrix matrix;
  int row_bits = 0;  // MatrixVector gives each row a block, up to a power of two.
};

template <bool kEncoded>
LinearLaunch LinearOn(const backend::LinearParams& params) {
  const backend::MatmulParams& matmul = params.matmul;
  return {params,
          kEncoded ? matmul.encoded : PlainMatrix(matmul.weight, matmul.dtype, matmul.inputs)};
}

template <class Schedule, class Piece, int kLoads, int kRows, bool kLong, bool kNorm>
__global__ __launch_bounds__(kMaxBlockThreads) void MatrixVector(const LinearLaunch launch) {
  using T = typename Piece::Element;

  __shared__ TileTotals<kRows> totals;
  Schedule::ReleaseNext();

  const backend::LinearParams& params = launch.params;
  const backend::MatmulParams& matmul = params.matmul;
  const bool gated = params.epilogue.gated;
  const int thread = static_cast<int>(threadIdx.x);
  const int width = static_cast<int>(matmul.outputs) >> (gated ? 1 : 0);
  const int columns = gated ? kRows / 2 : kRows;
  // Rows take neighbouring blocks, so that one finds another's weights in the cache.
  const int row = static_cast<int>(blockIdx.x) & ((1 << launch.row_bits) - 1);
  const int first_column = static_cast<int>(blockIdx.x >> launch.row_bits) * columns;
  if (row >= static_cast<int>(matmul.rows)) return;

  RowTile<Schedule, Piece, kLoads, kRows, kLong> tile(launch.matrix, params.norm, kNorm,
                                                      static_cast<int>(matmul.inputs), totals);
  tile.LoadWeights(TileAt<kRows>(0, first_column, width, gated));
  tile.LoadGains();
  const int column = first_column + thread;
  const bool stores = thread < columns && column < width;
  Epilogue<T> epilogue;
  if (stores) epilogue.LoadBias(params.epilogue, column, width);
  totals.Clear();
  const T* const x = RowOf<T>(matmul.x, row);
  const int64_t place = row * matmul.y.stride + column;

  // From here on, the next kernel is waiting for this one.
  Schedule::WaitForPrevious();
  tile.LoadInput(x);
  if (stores) epilogue.LoadResidual(params.epilogue, row, column);

  tile.Sum();
  if (!stores) return;
  const ColumnSums sums = tile.Totals(thread);
  epilogue.Store(params.epilogue, sums.sum, sums.value, matmul.y_dtype, matmul.y.data, place);
}

// What any kernel that holds pieces of the weight needs.
inline bool FitsPieces(const LinearLaunch& launch) {
  const backend::MatmulParams& matmul = launch.params.matmul;
  const auto element = static_cast<int64_t>(SizeOf(matmul.dtype));
  return launch.params.norm.kind != ops::NormKind::kLayer && matmul.inputs <= kMostTileExtent &&
         matmul.rows * matmul.outputs <= kMostTileExtent &&
         IsVectorAligned(launch.matrix.codes, matmul.inputs * element) &&
         IsVectorAligned(matmul.x.data, matmul.rows > 1 ? matmul.x.stride * element : 0);
}

template <class Schedule>
bool AcceptsMatrixVector(const LinearLaunch& launch, const DeviceProperties& device,
                         int64_t most_rows = 2) {
  const backend::LinearParams& params = launch.params;
  return Schedule::RunsOn(device) && params.matmul.rows <= most_rows && FitsPieces(launch) &&
         Dots<Schedule>::Takes(params.matmul.dtype, launch.matrix, params.norm);
}

// One side of each of a model's matrices is its width, so all of them can follow one plan.
inline int64_t ModelWidthOf(const backend::MatmulParams& matmul) {
  return std::min(matmul.inputs, matmul.outputs);
}

// A narrow model waits for its attention, whose blocks must find room early. A wide one waits for
// its weights.
inline SharedSplit SplitFor(const backend::MatmulParams& matmul) {
  return ModelWidthOf(matmul) <= 2048 ? SharedSplit::kHalf : SharedSplit::kQuarter;
}

template <class Schedule, class Piece, int kLoads, int kRows, bool kLong = false>
backend::Result LaunchTile(LinearLaunch launch, const backend::KernelContext& context) {
  const backend::MatmulParams& matmul = launch.params.matmul;
  launch.row_bits = BitsFor(matmul.rows);
  const auto blocks =
      static_cast<unsigned>(DivideUp<int64_t>(matmul.outputs, kRows) << launch.row_bits);
  const int threads =
      TileThreads(DivideUp<int64_t>(matmul.inputs / Piece::kSize, kLoads), *context.properties);
  LaunchShape shape = {blocks, threads};
  shape.split = SplitFor(matmul);
  return Schedule::Launch(launch.params.norm.kind == ops::NormKind::kRms
                              ? &MatrixVector<Schedule, Piece, kLoads, kRows, kLong, true>
                              : &MatrixVector<Schedule, Piece, kLoads, kRows, kLong, false>,
                          shape, context.stream, launch);
}

// Tall tiles spend the least on each weight after the wait, most of all with a norm to repeat in
// every block. But a short matrix needs enough blocks to fill the device.
template <class Schedule, class Piece>
backend::Result LaunchPlainTile(const LinearLaunch& launch, const backend::KernelContext& context) {
  constexpr int kTile = Schedule::kLoadsPerThread;
  const backend::MatmulParams& matmul = launch.params.matmul;
  const int64_t pieces = matmul.inputs / Piece::kSize;
  if (pieces <= kMaxBlockThreads) {
    const int64_t share = matmul.outputs / context.properties->multiprocessors;
    if (share < 12) return LaunchTile<Schedule, Piece, 1, 4>(launch, context);
    if (share < 20 || launch.params.norm.kind == ops::NormKind::kNone) {
      return LaunchTile<Schedule, Piece, 1, kTile / 2>(launch, context);
    }
    return LaunchTile<Schedule, Piece, 1, kTile>(launch, context);
  }
  if (pieces <= 2 * kMaxBlockThreads) {
    return LaunchTile<Schedule, Piece, 2, kTile / 2>(launch, context);
  }
  if (pieces <= 4 * kMaxBlockThreads) return LaunchTile<Schedule, Piece, 4, 2>(launch, context);
  if (pieces <= 8 * kMaxBlockThreads) return LaunchTile<Schedule, Piece, 8, 2>(launch, context);
  return LaunchTile<Schedule, Piece, 1, 4, /*kLong=*/true>(launch, context);
}

template <class Schedule, bool kEncoded>
backend::Result LaunchMatrixVector(const LinearLaunch& launch,
                                   const backend::KernelContext& context) {
  return VisitPiece<Schedule, kEncoded>(launch.params.matmul.dtype, launch.matrix, [&](auto piece) {
    using Piece = decltype(piece);
    if constexpr (kEncoded) {
      return LaunchTile<Schedule, Piece, 1, 4, /*kLong=*/true>(launch, context);
    } else {
      return LaunchPlainTile<Schedule, Piece>(launch, context);
    }
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_LINEAR_H_
