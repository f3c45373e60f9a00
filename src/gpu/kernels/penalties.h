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
inline constexpr int kPenaltyTile = kPenaltyThreads * backend::kMarksPerWord;

__device__ __forceinline__ void AddToCount(const backend::CountTable& table, int32_t* counts,
                                           int token, ops::TokenSource source) {
  if (source == ops::TokenSource::kPrompt) {
    atomicOr(&counts[token], backend::kCountInPrompt);
  } else {
    atomicAdd(&counts[token], backend::kCountGenerated);
  }
  const backend::CountMark mark(table, token);
  atomicOr(&counts[mark.word], mark.bit);
}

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
    if (counts == nullptr || token < 0 || token >= p.counts.tokens) continue;
    AddToCount(p.counts, counts, token, p.source);
  }
}

// The grid is a whole number of blocks a row. A thread takes a word of marks at a time, and
// touches the counts and logits of the marked tokens alone.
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
  // A repetition penalty alone asks only whether a token was counted, which its mark says.
  const bool needs_counts =
      p.settings[row].presence_penalty != 0 || p.settings[row].frequency_penalty != 0;
  const auto count_of = [&](int token) {
    return needs_counts ? counts[token] : backend::kCountInPrompt;
  };
  for (auto first = static_cast<int>((blockIdx.x % blocks * kPenaltyThreads + threadIdx.x) *
                                     backend::kMarksPerWord);
       first < logits.vocabulary; first += static_cast<int>(blocks) * kPenaltyTile) {
    auto marks = static_cast<unsigned>(counts[backend::CountMark(p.counts, first).word]);
    marks &= ~0U >> max(first + backend::kMarksPerWord - logits.vocabulary, 0);
    // Loads go in pairs, since none could pass a store. A last odd token is its own partner.
    while (marks != 0) {
      const int low = __ffs(static_cast<int>(marks)) - 1;
      const int high = 31 - __clz(static_cast<int>(marks));
      marks &= ~(1U << low | 1U << high);
      const int32_t seen[] = {count_of(first + low), count_of(first + high)};
      const int64_t start = row * logits.stride + first;
      const float given[] = {LoadAs(logits.dtype, logits.data, start + low),
                             LoadAs(logits.dtype, logits.data, start + high)};
      StoreAs(logits.dtype, logits.data, start + low, penalties.Apply(given[0], seen[0]));
      if (high == low) break;
      StoreAs(logits.dtype, logits.data, start + high, penalties.Apply(given[1], seen[1]));
    }
  }
}

template <class Schedule>
backend::Result LaunchPenalise(const backend::PenaltyParams& p,
                               const backend::KernelContext& context) {
  // No more blocks than fill the device a few times, so that rows without penalties cost little.
  const int64_t blocks_a_row = std::min<int64_t>(
      DivideUp(p.logits.vocabulary, kPenaltyTile),
      DivideUp(int64_t{128} * context.properties->multiprocessors, p.logits.rows));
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
      &RunsOn<Schedule>};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_PENALTIES_H_
