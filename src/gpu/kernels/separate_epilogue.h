// Linear's epilogue as a kernel of its own, after a library's product.
#ifndef REPRISE_GPU_KERNELS_SEPARATE_EPILOGUE_H_
#define REPRISE_GPU_KERNELS_SEPARATE_EPILOGUE_H_

#include <cstdint>

#include "gpu/kernels/epilogue.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu {

inline constexpr int kEpilogueThreads = 128;

// A thread has kRounds outputs of a row, whose loads fly together. The grid is a whole number of
// rows.
template <class Schedule, class T, int kRounds>
__global__ __launch_bounds__(kEpilogueThreads) void FinishSums(
    const backend::EpilogueParams params) {
  constexpr int64_t kRun = int64_t{kEpilogueThreads} * kRounds;
  const backend::EpilogueSpec& spec = params.epilogue;
  Schedule::ReleaseNext();
  const auto runs = static_cast<unsigned>(DivideUp(params.width, kRun));
  const int64_t first = blockIdx.x % runs * kRun + threadIdx.x;
  const int64_t first_row = blockIdx.x / runs;
  const int64_t step = gridDim.x / runs;
  Schedule::WaitForPrevious();
  for (int64_t row = first_row; row < params.rows; row += step) {
    const float* const own = params.sums + row * (spec.gated ? 2 * params.width : params.width);
    Epilogue<T> terms[kRounds];
    float sums[kRounds] = {};
    float value_sums[kRounds] = {};
#pragma unroll
    for (int64_t i = 0; i < kRounds; ++i) {
      const int64_t column = first + i * kEpilogueThreads;
      if (column >= params.width) continue;
      terms[i].LoadBias(spec, column, params.width);
      terms[i].LoadResidual(spec, row, column);
      sums[i] = own[column];
      if (spec.gated) value_sums[i] = own[params.width + column];
    }
#pragma unroll
    for (int64_t i = 0; i < kRounds; ++i) {
      const int64_t column = first + i * kEpilogueThreads;
      if (column >= params.width) continue;
      terms[i].Store(spec, sums[i], value_sums[i], params.y_dtype, params.y.data,
                     row * params.y.stride + column);
    }
  }
}

template <class Schedule, int kRounds>
backend::Result LaunchFinishSums(const backend::EpilogueParams& params,
                                 const backend::KernelContext& context) {
  const auto kernel = VisitFloatType(
      params.dtype, [](auto element) { return &FinishSums<Schedule, decltype(element), kRounds>; });
  const int64_t runs = DivideUp(params.width, int64_t{kEpilogueThreads} * kRounds);
  const int64_t blocks = GridFor(params.rows * runs) / runs * runs;
  return Schedule::Launch(kernel, {static_cast<unsigned>(blocks), kEpilogueThreads}, context.stream,
                          params);
}

template <class Schedule>
void AddSeparateEpilogue(backend::KernelTable& table) {
  table.epilogue = {
      [](const backend::EpilogueParams& params, const backend::KernelContext& context) {
        // An output for each thread is the quickest, while the device has that many threads.
        const bool few =
            params.rows * params.width <= int64_t{1024} * context.properties->multiprocessors;
        return few ? LaunchFinishSums<Schedule, 1>(params, context)
                   : LaunchFinishSums<Schedule, 4>(params, context);
      },
      &RunsOn<Schedule>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SEPARATE_EPILOGUE_H_
