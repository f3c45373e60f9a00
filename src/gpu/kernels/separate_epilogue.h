// Linear's epilogue as a kernel of its own, after a library's product.
#ifndef REPRISE_GPU_KERNELS_SEPARATE_EPILOGUE_H_
#define REPRISE_GPU_KERNELS_SEPARATE_EPILOGUE_H_

#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu {

inline constexpr int kEpilogueThreads = 128;
inline constexpr int kEpilogueRounds = 4;  // A thread's outputs, whose loads fly together.
inline constexpr int64_t kEpilogueRun = int64_t{kEpilogueThreads} * kEpilogueRounds;

template <class Schedule, class T>
__global__ __launch_bounds__(kEpilogueThreads) void FinishSums(
    const backend::EpilogueParams params) {
  const backend::EpilogueSpec& spec = params.epilogue;
  const int64_t runs = DivideUp(params.width, kEpilogueRun);
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  for (int64_t run = blockIdx.x; run < params.rows * runs; run += gridDim.x) {
    const int64_t row = run / runs;
    const int64_t first = run % runs * kEpilogueRun + threadIdx.x;
    const float* const own = params.sums + row * (spec.gated ? 2 * params.width : params.width);
    Epilogue<T> terms[kEpilogueRounds];
    float sums[kEpilogueRounds] = {};
    float value_sums[kEpilogueRounds] = {};
#pragma unroll
    for (int64_t i = 0; i < kEpilogueRounds; ++i) {
      const int64_t column = first + i * kEpilogueThreads;
      if (column >= params.width) continue;
      terms[i].LoadBias(spec, column, params.width);
      terms[i].LoadResidual(spec, row, column);
      sums[i] = own[column];
      if (spec.gated) value_sums[i] = own[params.width + column];
    }
#pragma unroll
    for (int64_t i = 0; i < kEpilogueRounds; ++i) {
      const int64_t column = first + i * kEpilogueThreads;
      if (column >= params.width) continue;
      terms[i].Store(spec, sums[i], value_sums[i], params.y_dtype, params.y.data,
                     row * params.y.stride + column);
    }
  }
}

template <class Schedule>
void AddSeparateEpilogue(backend::KernelTable& table) {
  table.epilogue = {
      [](const backend::EpilogueParams& params, const backend::KernelContext& context) {
        const auto kernel = VisitFloatType(
            params.dtype, [](auto element) { return &FinishSums<Schedule, decltype(element)>; });
        return Schedule::Launch(
            kernel, {GridFor(params.rows * DivideUp(params.width, kEpilogueRun)), kEpilogueThreads},
            context.stream, params);
      },
      [](const backend::EpilogueParams& /*params*/, const DeviceProperties& device) {
        return Schedule::RunsOn(device);
      }};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SEPARATE_EPILOGUE_H_
