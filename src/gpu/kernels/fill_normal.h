// Seeded normal values.
#ifndef REPRISE_GPU_KERNELS_FILL_NORMAL_H_
#define REPRISE_GPU_KERNELS_FILL_NORMAL_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/kernel_math.h"

namespace reprise::gpu {

inline constexpr int kFillThreads = 256;

// backend::StandardNormal of these bits. The precise functions would take most of the time.
__device__ __forceinline__ float NormalOfBits(uint64_t bits) {
  const float unit = backend::UnitInterval(static_cast<uint32_t>(bits >> 32));
  // Near 1 the fast logarithm has no relative precision, but its series is short.
  const float gap = 1.0F - unit;
  const float series = gap * (2.0F + gap * (1.0F + gap * (2.0F / 3 + gap * 0.5F)));
  const float logarithm = -2.0F * __logf(unit);
  const float square = gap < 1.0F / 32 ? series : logarithm;
  // The fast cosine is precise from -pi to pi.
  const float turn = static_cast<float>(static_cast<uint32_t>(bits)) * 0x1p-32F - 0.5F;
  return -square * rsqrtf(square) * __cosf(6.2831853072F * turn);
}

template <class Schedule, class T>
__global__ __launch_bounds__(kFillThreads) void FillWithNormals(
    const backend::FillNormalParams params) {
  Schedule::ReleaseNext();
  const uint64_t key = backend::RandomBits(params.seed, 0);
  const int64_t step = int64_t{gridDim.x} * kFillThreads;
  Schedule::WaitForPrevious();
#ifdef __NVCC__  // clang cannot count these iterations, and warns.
#pragma unroll 4
#endif
  for (int64_t i = int64_t{blockIdx.x} * kFillThreads + threadIdx.x; i < params.count; i += step) {
    const float normal = NormalOfBits(backend::RandomBits(key, static_cast<uint64_t>(i)));
    static_cast<T*>(params.data)[i] = FromFloat<T>(params.mean + params.deviation * normal);
  }
}

template <class Schedule>
backend::Result LaunchFillNormal(const backend::FillNormalParams& params,
                                 const backend::KernelContext& context) {
  // As many blocks as run at once, so that each thread's set-up is spread over many values.
  const int64_t blocks = std::min<int64_t>(DivideUp<int64_t>(params.count, kFillThreads),
                                           8 * int64_t{context.properties->multiprocessors});
  return VisitFloatType(params.dtype, [&](auto element) {
    return Schedule::Launch(&FillWithNormals<Schedule, decltype(element)>,
                            {static_cast<unsigned>(blocks), kFillThreads}, context.stream, params);
  });
}

template <class Schedule>
void AddFillNormalKernel(backend::KernelTable& table) {
  table.fill_normal = {&LaunchFillNormal<Schedule>, &RunsOn<Schedule>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_FILL_NORMAL_H_
