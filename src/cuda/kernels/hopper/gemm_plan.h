// Which of Hopper's product tiles suit a shape. The rules come from timings on an H100.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_PLAN_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_PLAN_H_

#include <algorithm>
#include <climits>
#include <cstdint>

#include "cuda/kernels/hopper/gemm_block.h"
#include "cuda/kernels/piece_pairs.h"
#include "gpu/kernels/grouped_vector.h"
#include "gpu/kernels/linear.h"

namespace reprise::gpu {

struct GemmProblem {
  backend::MatmulParams matmul;
  backend::NormSpec norm;
  backend::EpilogueSpec epilogue;
  WeightMatrix matrix;  // The copy of the weight that is read.
  const int32_t* starts = nullptr;
  int64_t groups = 1;

  int64_t width() const { return epilogue.gated ? matmul.outputs / 2 : matmul.outputs; }
  int64_t steps() const { return DivideUp<int64_t>(matmul.inputs, kPanelColumns); }
  int64_t column_tiles() const { return DivideUp<int64_t>(matmul.outputs, kTileOutputs); }
};

template <bool kEncoded>
GemmProblem ProblemOf(const backend::LinearParams& params) {
  return {params.matmul, params.norm, params.epilogue, LinearOn<kEncoded>(params).matrix};
}

template <bool kEncoded>
GemmProblem ProblemOf(const backend::GroupedMatmulParams& params) {
  return {{params.dtype, params.dtype, params.rows, params.inputs, params.outputs, params.x,
           params.weight, params.y},
          {},
          {params.activation, params.gated, nullptr, {}},
          GroupedOn<kEncoded>(params).matrix,
          params.starts,
          params.experts};
}

// With groups, it is the most that there can be.
inline int64_t CountTiles(const GemmProblem& problem, int tile_rows) {
  const int64_t rows = problem.matmul.rows;
  return problem.column_tiles() * (problem.starts == nullptr
                                       ? DivideUp<int64_t>(rows, tile_rows)
                                       : std::min(rows, rows / tile_rows + problem.groups));
}

// A step has one scale in each row. The last column of all stands for no exception.
inline bool FitsCodes(const GemmProblem& problem) {
  const backend::MatmulParams& matmul = problem.matmul;
  return !problem.matrix.present() ||
         (matmul.inputs % kPanelColumns == 0 && FitsTensorCores(matmul.dtype, problem.matrix) &&
          (problem.matrix.format != ops::WeightFormat::kPacked ||
           matmul.inputs < backend::kMostPackedColumns));
}

inline bool Fits(const GemmProblem& problem, const DeviceProperties& device) {
  const backend::MatmulParams& matmul = problem.matmul;
  const auto aligned = [&](const backend::Rows& rows, DType dtype) {
    return IsVectorAligned(rows.data,
                           matmul.rows > 1 ? rows.stride * static_cast<int64_t>(SizeOf(dtype)) : 0);
  };
  constexpr int64_t kMost = INT_MAX / 16;  // Indices are 32-bit, and may pass the end by a tile.
  return HasWarpgroups(device) && matmul.dtype != DType::kF32 && matmul.inputs % 8 == 0 &&
         problem.width() % 8 == 0 &&
         std::max({matmul.rows, matmul.inputs, problem.groups * matmul.outputs}) <= kMost &&
         CountTiles(problem, 32) <= kMost && aligned(matmul.x, matmul.dtype) &&
         aligned(matmul.y, matmul.y_dtype) && aligned(problem.epilogue.residual, matmul.dtype) &&
         IsVectorAligned(problem.matrix.codes) && FitsCodes(problem);
}

// A step of a narrow model for a large batch. Launches bound it, so it gains more from overlapping
// them than it loses by reading its weights for several tiles of rows.
inline bool IsBoundByLaunches(const backend::MatmulParams& matmul) {
  return matmul.rows > 32 && matmul.rows <= 128 && ModelWidthOf(matmul) <= 2048 &&
         matmul.inputs * matmul.outputs <= 8 << 20;
}

struct GemmPlan {
  int tile_rows;
  int64_t tiles;
  int split_bits = 0;
  // A block has a multiprocessor's shared memory to itself, though its tile is narrow.
  bool alone = false;
};

// Clusters do not pack tightly, and must all run at once.
inline int RoomForSplitTiles(const DeviceProperties& device) {
  return device.multiprocessors * 8 / 5;
}

inline bool TakesNarrowTiles(const GemmProblem& problem, int tile_rows,
                             const DeviceProperties& device) {
  if (problem.matmul.rows <= tile_rows) return true;
  const int64_t tiles = CountTiles(problem, tile_rows);
  // Each tile of rows decodes its weights again, which pays only if the tiles can be split.
  if (problem.matrix.present()) {
    return tile_rows == kNarrowTileRows && 2 * tiles <= RoomForSplitTiles(device);
  }
  return tiles <= int64_t{2} * device.multiprocessors &&
         (problem.matmul.rows < 128 || IsBoundByLaunches(problem.matmul));
}

inline GemmPlan PlanNarrowTiles(const GemmProblem& problem, int tile_rows,
                                const DeviceProperties& device) {
  const int multiprocessors = device.multiprocessors;
  const bool encoded = problem.matrix.present();
  const int64_t rows = problem.matmul.rows;
  GemmPlan plan = {tile_rows, CountTiles(problem, tile_rows)};
  // Several tiles of rows wait for the same weights, so they need more of them in flight.
  plan.alone = !encoded && IsBoundByLaunches(problem.matmul) && plan.tiles <= multiprocessors &&
               problem.steps() <= 48;
  // Decoding needs many warps.
  const int room = plan.alone                           ? multiprocessors
                   : encoded && rows <= kNarrowTileRows ? 2 * multiprocessors
                                                        : RoomForSplitTiles(device);
  while (1 << plan.split_bits < (plan.alone ? 2 : kMostSplits) &&
         plan.tiles << (plan.split_bits + 1) <= room && problem.steps() > 4 << plan.split_bits) {
    ++plan.split_bits;
  }
  return plan;
}

inline GemmPlan PlanGemm(const GemmProblem& problem, const DeviceProperties& device) {
  const auto whole = [&](int tile_rows) {
    return GemmPlan{tile_rows, CountTiles(problem, tile_rows)};
  };
  if (problem.starts != nullptr) {
    // Most groups should fit one tile, and so have their weights read once.
    for (const int tile_rows : {32, 64, 128, 192}) {
      if (problem.matmul.rows * 3 / 2 <= tile_rows * problem.groups) return whole(tile_rows);
    }
    return whole(256);
  }
  for (const int tile_rows : {32, kNarrowTileRows}) {
    if (TakesNarrowTiles(problem, tile_rows, device)) {
      return PlanNarrowTiles(problem, tile_rows, device);
    }
  }
  if (problem.matmul.y_dtype == DType::kF32) return whole(kNarrowTileRows);
  const auto time = [&](int tile_rows) {
    return DivideUp<int64_t>(CountTiles(problem, tile_rows), device.multiprocessors) *
           (tile_rows + 100);
  };
  const auto faster = [&](int a, int b) { return time(a) < time(b); };
  return whole(problem.matrix.present() ? std::min({256, 192, 128}, faster)
                                        : std::min({256, 224, 192, 160, 128}, faster));
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_PLAN_H_
