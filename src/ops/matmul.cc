#include "ops/matmul.h"

#include <algorithm>

#include "ops/graph_trial.h"

namespace reprise::ops {

absl::Status LaunchMatmul(const Launcher& launcher, const backend::MatmulParams& params) {
  if (params.outputs <= kMatmulChunk || !MustChunkWideProducts(launcher.stream())) {
    return launcher.Launch(&backend::KernelTable::matmul, params);
  }
  for (int64_t first = 0; first < params.outputs; first += kMatmulChunk) {
    backend::MatmulParams chunk = params;
    chunk.outputs = std::min(kMatmulChunk, params.outputs - first);
    chunk.weight =
        static_cast<const char*>(params.weight) + first * params.inputs * SizeOf(params.dtype);
    // Not a slice of y: the library picks its algorithm by the output's stride.
    REPRISE_ASSIGN_OR_RETURN(const Scratch sums,
                             launcher.AllocateScratch(params.rows * chunk.outputs * sizeof(float)));
    chunk.y_dtype = DType::kF32;
    chunk.y = {sums.data, chunk.outputs};
    REPRISE_RETURN_IF_ERROR(launcher.Launch(&backend::KernelTable::matmul, chunk));
    void* const columns = static_cast<char*>(params.y.data) + first * SizeOf(params.y_dtype);
    REPRISE_RETURN_IF_ERROR(
        launcher.Launch(&backend::KernelTable::convert,
                        backend::ConvertParams{params.rows,
                                               chunk.outputs,
                                               {sums.data, DType::kF32, chunk.outputs, 1},
                                               {columns, params.y_dtype, params.y.stride, 1}}));
  }
  return absl::OkStatus();
}

}  // namespace reprise::ops
