// The log-softmax of chosen tokens.
#include <algorithm>
#include <climits>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

__global__ __launch_bounds__(kMaxBlockThreads) void LogProbabilities(
    const backend::LogProbabilityParams params) {
  const int first = static_cast<int>(threadIdx.x);
  const int step = static_cast<int>(blockDim.x);
  for (int64_t row = blockIdx.x; row < params.rows; row += gridDim.x) {
    const float* const logits =
        static_cast<const float*>(params.logits.data) + row * params.logits.stride;
    float peak = MinusInfinity();
#pragma unroll 8
    for (int i = first; i < params.vocabulary; i += step) peak = fmaxf(peak, logits[i]);
    peak = BlockReduce(peak, Maximum{});
    float total = 0;
#pragma unroll 8
    for (int i = first; i < params.vocabulary; i += step) total += __expf(logits[i] - peak);
    total = BlockReduce(total);
    if (first != 0) continue;
    const int token = params.tokens[row];
    params.out[row] =
        token < 0 || token >= params.vocabulary ? NotANumber() : logits[token] - peak - logf(total);
  }
}

}  // namespace

backend::Result LaunchLogProbability(const backend::LogProbabilityParams& params,
                                     const backend::KernelContext& context) {
  return Launch(&LogProbabilities, GridFor(params.rows), RowThreads(params.vocabulary),
                context.stream, params);
}

}  // namespace reprise::gpu
