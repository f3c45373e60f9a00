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

inline constexpr int kPenaltyThreads = 256;
inline constexpr int kCountsPerThread = 8;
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
  for (auto first = static_cast<int>(blockIdx.x % blocks * kPenaltyTile + threadIdx.x);
       first < logits.vocabulary; first += static_cast<int>(blocks) * kPenaltyTile) {
    int32_t seen[kCountsPerThread];
#pragma unroll
    for (int i = 0; i < kCountsPerThread; ++i) {
      const int token = first + i * kPenaltyThreads;
      seen[i] = token >= logits.vocabulary ? 0 : counts == nullptr ? 1 : counts[token];
    }
    const int64_t start = row * logits.stride + first;
    // All the loads come first, as each would otherwise wait for the store before it.
    float values[kCountsPerThread];
#pragma unroll
    for (int i = 0; i < kCountsPerThread; ++i) {
      values[i] = seen[i] == 0 || counts == nullptr
                      ? NotANumber()
                      : LoadAs(logits.dtype, logits.data, start + int64_t{i} * kPenaltyThreads);
    }
#pragma unroll
    for (int i = 0; i < kCountsPerThread; ++i) {
      if (seen[i] == 0) continue;
      StoreAs(logits.dtype, logits.data, start + int64_t{i} * kPenaltyThreads,
              penalties.Apply(values[i], seen[i]));
    }
  }
}

template <class Schedule>
backend::Result LaunchPenalise(const backend::PenaltyParams& p,
                               const backend::KernelContext& context) {
  // No more blocks than fill the device a few times, so that rows without penalties cost little.
  const int64_t blocks_a_row =
      std::min<int64_t>(DivideUp(p.logits.vocabulary, kPenaltyTile),
                        DivideUp(int64_t{16} * context.properties->multiprocessors, p.logits.rows));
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
