// From a product's plan to its kernel's launch.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_GEMM_LAUNCH_H_
#define REPRISE_CUDA_KERNELS_HOPPER_GEMM_LAUNCH_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cuda/kernels/hopper/gemm_kernel.h"
#include "cuda/kernels/hopper/gemm_plan.h"

namespace reprise::gpu {

template <class T, bool kEncoded, int kTileRows>
backend::Result LaunchGemmTiles(GemmLaunch& launch, const GemmPlan& plan,
                                const backend::KernelContext& context) {
  using Shared = GemmShared<kTileRows>;
  const int64_t multiprocessors = context.properties->multiprocessors;
  const int cluster = 1 << plan.split_bits;
  int64_t blocks =
      cluster > 1 ? plan.tiles * cluster : std::min(plan.tiles, Shared::kBlocks * multiprocessors);
  // Idle blocks keep the spare multiprocessors from taking two blocks of the next product.
  if (Shared::kNarrow) blocks = std::max(blocks, multiprocessors / cluster * cluster);
  // Each block costs a multiprocessor 1 KiB more than it gets.
  const auto bytes_among = [](int sharers) { return size_t{1024} * (228 / sharers - 1); };
  const size_t stage_bytes = Shared::StageBytes(launch);
  const size_t budget = plan.alone ? size_t{200} << 10 : bytes_among(Shared::kBlocks);
  launch.stages = std::min<size_t>((budget - sizeof(Shared)) / stage_bytes, kMostStages);
  LaunchShape shape = {static_cast<unsigned>(blocks), Shared::kThreads, cluster};
  shape.shared_bytes = sizeof(Shared) + launch.stages * stage_bytes;
  shape.most_shared_bytes = bytes_among(1);
  return Overlapped::Launch(&Gemm<T, kEncoded, kTileRows>, shape, context.stream, launch);
}

// Sets the maps of the weight's planes, and their bytes in a stage.
inline backend::Result MapWeight(const GemmProblem& problem, GemmLaunch& launch) {
  const WeightMatrix& matrix = problem.matrix;
  const int64_t rows = problem.groups * problem.matmul.outputs;
  const uint8_t* plane = matrix.codes;
  const auto map = [&](int bits, CUtensorMap* result) {
    const int64_t columns = problem.matmul.inputs * bits / 16;
    const int64_t stride = matrix.present() ? matrix.row_bytes / 2 : columns;
    const int tile_columns = kPanelColumns * bits / 16;
    const void* const data = std::exchange(plane, plane + 2 * columns);
    launch.weight_bytes += 2 * tile_columns * kTileOutputs;
    return problem.epilogue.gated
               ? MapInterleaved(data, rows, columns, stride, problem.width(), kTileOutputs, result,
                                tile_columns)
               : MapMatrix(data, rows, columns, stride, kTileOutputs, result, tile_columns);
  };
  if (!matrix.present()) return map(16, &launch.weight);
  const int bits = backend::CodeBits(matrix.format);
  REPRISE_GPU_TRY(map(std::min(bits, 8), &launch.weight));
  if (bits == 12) return map(4, &launch.nibbles);
  return {};
}

template <bool kEncoded, class Params>
backend::Result LaunchGemm(const Params& params, const backend::KernelContext& context) {
  const GemmProblem problem = ProblemOf<kEncoded>(params);
  const backend::MatmulParams& matmul = problem.matmul;
  const GemmPlan plan = PlanGemm(problem, *context.properties);
  GemmLaunch launch = {};
  launch.matrix = problem.matrix;
  REPRISE_GPU_TRY(MapWeight(problem, launch));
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
  return VisitHalfType(matmul.dtype, [&](auto element) {
    using T = decltype(element);
    if (plan.tile_rows == 32) return LaunchGemmTiles<T, kEncoded, 32>(launch, plan, context);
    if (plan.tile_rows == 64) return LaunchGemmTiles<T, kEncoded, 64>(launch, plan, context);
    if (plan.tile_rows == 128) return LaunchGemmTiles<T, kEncoded, 128>(launch, plan, context);
    if (plan.tile_rows == 192) return LaunchGemmTiles<T, kEncoded, 192>(launch, plan, context);
    if constexpr (!kEncoded) {
      if (plan.tile_rows == 160) return LaunchGemmTiles<T, false, 160>(launch, plan, context);
      if (plan.tile_rows == 224) return LaunchGemmTiles<T, false, 224>(launch, plan, context);
    }
    return LaunchGemmTiles<T, kEncoded, 256>(launch, plan, context);
  });
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_GEMM_LAUNCH_H_
