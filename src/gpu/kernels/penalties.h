// Counting tokens, and penalising the logits of those that were counted.
#ifndef REPRISE_GPU_KERNELS_PENALTIES_H_
#define REPRISE_GPU_KERNELS_PENALTIES_H_

#include <algorithm>
#include <climits>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/selection_math.h"

namespace reprise::gpu {

inline constexpr int kPenaltyThreads = 128;
inline constexpr int kCountsPerThread = 16;
inline constexpr int kPenaltyTile = kPenaltyThreads * kCountsPerThread;

template <class Schedule>
__global__ __launch_bounds__(kPenaltyThreads) void CountTokens(const backend::CountTokensParams p) {
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  for (int64_t i = int64_t{blockIdx.x} * kPenaltyThreads + threadIdx.x; i < p.rows * p.length;
       i += int64_t{gridDim.x} * kPenaltyThreads) {
    const int64_t row = i / p.length;
    const int token =
        static_cast<const int32_t*>(p.tokens.data)[row * p.tokens.stride + i % p.length];
    int32_t* const counts = backend::CountsOfRow(p.counts, row);
    if (counts == nullptr || token < 0 || token >= p.vocabulary) continue;
    if (p.source == ops::TokenSource::kPrompt) {
      atomicOr(&counts[token], backend::kCountInPrompt);
    } else {
      atomicAdd(&counts[token], backend::kCountGenerated);
    }
  }
}

// The grid is a whole number of blocks a row. Only the logits of counted tokens are touched.
template <class Schedule>
__global__ __launch_bounds__(kPenaltyThreads) void Penalise(const backend::PenaltyParams p) {
  Schedule::ReleaseNext();
  const backend::LogitRows& logits = p.logits;
  const unsigned blocks = gridDim.x / static_cast<unsigned>(logits.rows);
  const int64_t row = blockIdx.x / blocks;
  Schedule::WaitForPrevious();
  const backend::Penalties penalties(p.settings[row]);
  const int32_t* const counts = backend::CountsOfRow(p.counts, row);
  if (!penalties.any()) return;
  if (counts == nullptr) {
    for (int64_t token = int64_t{blockIdx.x % blocks} * kPenaltyThreads + threadIdx.x;
         token < logits.vocabulary; token += int64_t{blocks} * kPenaltyThreads) {
      StoreAs(logits.dtype, logits.data, row * logits.stride + token, NotANumber());
    }
    return;
  }
  for (auto first = static_cast<int>(blockIdx.x % blocks * kPenaltyTile + threadIdx.x);
       first < logits.vocabulary; first += static_cast<int>(blocks) * kPenaltyTile) {
    unsigned seen = 0;
#pragma unroll
    for (int i = 0; i < kCountsPerThread; ++i) {
      const int offset = i * kPenaltyThreads;
      const int32_t count =
          offset < logits.vocabulary - first ? counts[int64_t{first} + offset] : 0;
      seen |= count != 0 ? 1U << i : 0;
    }
    for (; seen != 0; seen &= seen - 1) {
      const int token = first + (__ffs(static_cast<int>(seen)) - 1) * kPenaltyThreads;
      const int64_t index = row * logits.stride + token;
      StoreAs(logits.dtype, logits.data, index,
              penalties.Apply(LoadAs(logits.dtype, logits.data, index), counts[token]));
    }
  }
}

template <class Schedule>
backend::Result LaunchPenalise(const backend::PenaltyParams& p,
                               const backend::KernelContext& context) {
  // No more blocks than fill the device a few times, so that rows without penalties cost little.
  const int64_t blocks_a_row =
      std::min<int64_t>(DivideUp(p.logits.vocabulary, kPenaltyTile),
                        DivideUp(int64_t{64} * context.properties->multiprocessors, p.logits.rows));
  return Schedule::Launch(&Penalise<Schedule>,
                          {static_cast<unsigned>(p.logits.rows * blocks_a_row), kPenaltyThreads},
                          context.stream, p);
}

template <class Schedule>
void AddPenaltyKernels(backend::KernelTable& table) {
  table.penalise = {&LaunchPenalise<Schedule>,
                    [](const backend::PenaltyParams& p, const DeviceProperties& device) {
                      return Schedule::RunsOn(device) && p.logits.rows <= INT_MAX;
                    }};
  table.count_tokens = {
      [](const backend::CountTokensParams& p, const backend::KernelContext& context) {
        const unsigned blocks = GridFor(DivideUp<int64_t>(p.rows * p.length, kPenaltyThreads));
        return Schedule::Launch(&CountTokens<Schedule>, {blocks, kPenaltyThreads}, context.stream,
                                p);
      },
      [](const backend::CountTokensParams& /*p*/, const DeviceProperties& device) {
        return Schedule::RunsOn(device);
      }};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_PENALTIES_H_
