// Linear and the grouped product on Hopper's tensor cores: which tiles suit a shape.
#include <algorithm>
#include <climits>
#include <cstdint>

#include "cuda/kernels/hopper/gemm_kernel.h"
#include "cuda/kernels/tuned_kernels.h"

namespace reprise::gpu {
namespace {

struct GemmProblem {
  backend::MatmulParams matmul;
  backend::NormSpec norm;
  backend::EpilogueSpec epilogue;
  const int32_t* starts = nullptr;
  int64_t groups = 1;

  int64_t width() const { return epilogue.gated ? matmul.outputs / 2 : matmul.outputs; }
  int64_t steps() const { return DivideUp<int64_t>(matmul.inputs, kPanelColumns); }
  int64_t column_tiles() const { return DivideUp<int64_t>(matmul.outputs, kTileOutputs); }
};

GemmProblem ProblemOf(const backend::LinearParams& params) {
  return {params.matmul, params.norm, params.epilogue};
}

GemmProblem ProblemOf(const backend::GroupedMatmulParams& params) {
  return {{params.dtype, params.dtype, params.rows, params.inputs, params.outputs, params.x,
           params.weight, params.y},
          {},
          {params.activation, params.gated, nullptr, {}},
          params.starts,
          params.experts};
}

struct GemmPlan {
  int tile_rows;
  int split_bits = 0;
};

// With groups, it is the most that there can be.
int64_t CountTiles(const GemmProblem& problem, int tile_rows) {
  const int64_t rows = problem.matmul.rows;
  return problem.column_tiles() * (problem.starts == nullptr
                                       ? DivideUp<int64_t>(rows, tile_rows)
                                       : std::min(rows, rows / tile_rows + problem.groups));
}

// A step of a narrow model for a large batch. Launches bound it, so it gains more from overlapping
// them than it loses by reading its weights for several tiles of rows.
bool IsBoundByLaunches(const backend::MatmulParams& matmul) {
  return matmul.rows > 32 && matmul.rows <= 128 &&
         std::min(matmul.inputs, matmul.outputs) <= 1024 &&
         matmul.inputs * matmul.outputs <= 8 << 20;
}

// The rules come from timings on an H100.
GemmPlan PlanGemm(const GemmProblem& problem, const DeviceProperties& device) {
  const int64_t rows = problem.matmul.rows;
  const int64_t multiprocessors = device.multiprocessors;
  if (problem.starts != nullptr) {
    // Most groups should fit one tile, and so have their weights read once.
    for (const int tile_rows : {32, 64, 128, 192}) {
      if (rows * 3 / 2 <= tile_rows * problem.groups) return {tile_rows};
    }
    return {256};
  }
  for (const int tile_rows : {32, kNarrowTileRows}) {
    const int64_t tiles = CountTiles(problem, tile_rows);
    if (rows > tile_rows &&
        (tiles > 2 * multiprocessors || (rows >= 128 && !IsBoundByLaunches(problem.matmul)))) {
      continue;
    }
    // Clusters do not pack tightly, and must all run at once.
    int bits = 0;
    while (1 << bits < kMostSplits && tiles << (bits + 1) <= multiprocessors * 8 / 5 &&
           problem.steps() > GemmShared<32>::kStages << bits) {
      ++bits;
    }
    return {tile_rows, bits};
  }
  if (problem.matmul.y_dtype == DType::kF32) return {kNarrowTileRows};
  const auto time = [&](int tile_rows) {
    return DivideUp(CountTiles(problem, tile_rows), multiprocessors) * (tile_rows + 100);
  };
  return {std::min({256, 224, 192, 160, 128}, [&](int a, int b) { return time(a) < time(b); })};
}

template <class T, int kTileRows>
backend::Result LaunchGemmTiles(const GemmLaunch& launch, int64_t tiles,
                                const backend::KernelContext& context) {
  using Shared = GemmShared<kTileRows>;
  const int cluster = 1 << launch.split_bits;
  const int room = Shared::kBlocks * context.properties->multiprocessors;
  LaunchShape shape = {
      static_cast<unsigned>(cluster > 1 ? tiles * cluster : std::min<int64_t>(tiles, room)),
      Shared::kThreads, cluster};
  shape.shared_bytes = sizeof(Shared);
  return Overlapped::Launch(&Gemm<T, kTileRows>, shape, context.stream, launch);
}

template <class Params>
backend::Result LaunchGemm(const Params& params, const backend::KernelContext& context) {
  const GemmProblem problem = ProblemOf(params);
  const backend::MatmulParams& matmul = problem.matmul;
  const GemmPlan plan = PlanGemm(problem, *context.properties);
  const int64_t weight_rows = problem.groups * matmul.outputs;
  GemmLaunch launch = {};
  REPRISE_GPU_TRY(problem.epilogue.gated
                      ? MapInterleaved(matmul.weight, weight_rows, matmul.inputs, problem.width(),
                                       kTileOutputs, &launch.weight)
                      : MapMatrix(matmul.weight, weight_rows, matmul.inputs, matmul.inputs,
                                  kTileOutputs, &launch.weight));
  REPRISE_GPU_TRY(MapMatrix(matmul.x.data, matmul.rows, matmul.inputs, matmul.x.stride,
                            plan.tile_rows, &launch.x));
  launch.grid = {static_cast<int>(matmul.rows), static_cast<int>(problem.column_tiles()),
                 problem.starts, static_cast<int>(problem.groups)};
  launch.steps = static_cast<int>(problem.steps());
  launch.outputs = static_cast<int>(matmul.outputs);
  launch.width = static_cast<int>(problem.width());
  launch.split_bits = plan.split_bits;
  launch.y_dtype = matmul.y_dtype;
  launch.y = matmul.y;
  launch.norm = problem.norm;
  launch.epilogue = problem.epilogue;
  const int64_t tiles = CountTiles(problem, plan.tile_rows);
  return VisitHalfType(matmul.dtype, [&](auto element) {
    using T = decltype(element);
    if (plan.tile_rows == 32) return LaunchGemmTiles<T, 32>(launch, tiles, context);
    if (plan.tile_rows == 64) return LaunchGemmTiles<T, 64>(launch, tiles, context);
    if (plan.tile_rows == 128) return LaunchGemmTiles<T, 128>(launch, tiles, context);
    if (plan.tile_rows == 160) return LaunchGemmTiles<T, 160>(launch, tiles, context);
    if (plan.tile_rows == 192) return LaunchGemmTiles<T, 192>(launch, tiles, context);
    if (plan.tile_rows == 224) return LaunchGemmTiles<T, 224>(launch, tiles, context);
    return LaunchGemmTiles<T, 256>(launch, tiles, context);
  });
}

// Every block repeats a fused norm, which pays for few rows. Its weight meets x before its scale
// does, which f16 has no range for.
bool FitsNorm(const backend::LinearParams& params) {
  const backend::MatmulParams& matmul = params.matmul;
  return params.norm.kind == ops::NormKind::kNone ||
         (params.norm.kind == ops::NormKind::kRms && matmul.dtype == DType::kBf16 &&
          matmul.rows <= kNarrowTileRows && matmul.inputs % kPanelColumns == 0);
}

// cuBLAS multiplies faster, so this must save a launch, or with many rows a large pass over the
// sums.
bool BeatsBlas(const backend::LinearParams& params, const DeviceProperties& device) {
  const backend::EpilogueSpec& epilogue = params.epilogue;
  if (epilogue.gated) return true;
  if (params.norm.kind == ops::NormKind::kNone && IsBoundByLaunches(params.matmul)) return true;
  const bool adds = epilogue.residual.data != nullptr;
  const bool needs_pass = params.norm.kind != ops::NormKind::kNone || epilogue.bias != nullptr ||
                          epilogue.activation != ops::Activation::kNone ||
                          (adds && epilogue.residual.data != params.matmul.y.data);
  if (!adds && !needs_pass) return false;
  if (params.matmul.rows <= 32) return true;
  if (params.norm.kind != ops::NormKind::kNone) return false;  // It is asked again after the norm.

  // cuBLAS adds a residual in place itself, but no faster than the widest tiles do.
  const int tile_rows = needs_pass ? 128 : 256;
  return params.matmul.y_dtype != DType::kF32 &&
         CountTiles(ProblemOf(params), tile_rows) >= device.multiprocessors * 3 / 4;
}

bool Fits(const GemmProblem& problem, const DeviceProperties& device) {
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
         IsVectorAligned(matmul.weight);
}

}  // namespace

void AddHopperProducts(backend::KernelTable& table) {
  table.wide_linear = {
      &LaunchGemm, [](const backend::LinearParams& params, const DeviceProperties& device) {
        return FitsNorm(params) && Fits(ProblemOf(params), device) && BeatsBlas(params, device);
      }};
  table.grouped_matmul = {
      &LaunchGemm, [](const backend::GroupedMatmulParams& params, const DeviceProperties& device) {
        return Fits(ProblemOf(params), device);
      }};
}

}  // namespace reprise::gpu
