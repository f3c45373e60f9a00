// A stable counting sort of choices by expert. Each block takes a run of choices: one kernel counts
// every run's, and the next places them. A single run needs only the second.
#ifndef REPRISE_GPU_KERNELS_TOKEN_INDEX_H_
#define REPRISE_GPU_KERNELS_TOKEN_INDEX_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"

namespace reprise::gpu {

inline constexpr int kIndexThreads = 256;
inline constexpr int kMostIndexRuns = 128;  // Every block reads every run's counts.
inline constexpr int kStagedTallies = 1024;

struct IndexArgs {
  __device__ int Choices() const { return params.tokens * params.chosen; }
  __device__ int RunBegin() const { return static_cast<int>(blockIdx.x) * run_length; }
  __device__ int RunEnd() const { return min(RunBegin() + run_length, Choices()); }

  // -1 past the run, or if it is out of range.
  __device__ int IdOf(int choice) const {
    if (choice >= RunEnd()) return -1;
    const int token = choice / params.chosen;
    const int id = static_cast<const int32_t*>(
        params.ids.data)[token * params.ids.stride + (choice - token * params.chosen)];
    return id >= 0 && id < params.experts ? id : -1;
  }

  // The block's own number for each expert.
  __device__ int* Tallies(int* staged) const {
    return params.experts <= kStagedTallies ? staged
                                            : spilled + int64_t{blockIdx.x} * params.experts;
  }

  backend::IndexTokensParams params;
  int run_length;
  int* counts;   // [runs, experts]
  int* spilled;  // The same shape.
};

__device__ __forceinline__ void TallyRun(const IndexArgs& args, int* tallies) {
  const int thread = static_cast<int>(threadIdx.x);
  for (int e = thread; e < args.params.experts; e += kIndexThreads) tallies[e] = 0;
  __syncthreads();
#pragma unroll 4
  for (int choice = args.RunBegin() + thread; choice < args.RunEnd(); choice += kIndexThreads) {
    if (const int id = args.IdOf(choice); id >= 0) atomicAdd(&tallies[id], 1);
  }
  __syncthreads();
}

template <class Schedule>
__global__ __launch_bounds__(kIndexThreads) void CountChoices(const IndexArgs args) {
  __shared__ int staged[kStagedTallies];
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  int* const tallies = args.Tallies(staged);
  TallyRun(args, tallies);
  for (int e = static_cast<int>(threadIdx.x); e < args.params.experts; e += kIndexThreads) {
    args.counts[int64_t{blockIdx.x} * args.params.experts + e] = tallies[e];
  }
}

// Sets each expert's tally to the row of the run's first choice of it, and returns how many rows
// all experts have.
__device__ __forceinline__ int FindFirstRows(const IndexArgs& args, int* tallies) {
  __shared__ int carried;
  const int experts = args.params.experts;
  const int runs = static_cast<int>(gridDim.x);
  const int* const counts = runs == 1 ? tallies : args.counts;
  int rows = 0;
  for (int first = 0; first < experts; first += kIndexThreads) {
    const int e = first + static_cast<int>(threadIdx.x);
    int total = 0;
    int earlier = 0;
    if (e < experts) {
#pragma unroll 16
      for (int run = 0; run < runs; ++run) {
        const int count = counts[int64_t{run} * experts + e];
        total += count;
        earlier += run < static_cast<int>(blockIdx.x) ? count : 0;
      }
    }
    const int end = rows + static_cast<int>(BlockPrefixSum(total));
    if (e < experts) {
      tallies[e] = end - total + earlier;
      if (blockIdx.x == 0) args.params.starts[e] = end - total;
    }
    if (threadIdx.x == kIndexThreads - 1) carried = end;
    __syncthreads();
    rows = carried;
  }
  return rows;
}

// Read from shared memory in one access.
struct alignas(16) FourIds {
  __device__ int Matches(int id, int count) const {
    int matches = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) matches += i < count && at[i] == id ? 1 : 0;
    return matches;
  }

  int at[4];
};

template <class Schedule>
__global__ __launch_bounds__(kIndexThreads) void PlaceChoices(const IndexArgs args) {
  __shared__ int staged[kStagedTallies];
  __shared__ FourIds ids[kIndexThreads / 4];
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const backend::IndexTokensParams& p = args.params;
  const int thread = static_cast<int>(threadIdx.x);
  int* const tallies = args.Tallies(staged);
  int id = args.IdOf(args.RunBegin() + thread);
  if (gridDim.x == 1) TallyRun(args, tallies);
  const int rows = FindFirstRows(args, tallies);
  if (blockIdx.x == 0 && thread == 0) p.starts[p.experts] = rows;

  for (int first = args.RunBegin(); first < args.RunEnd(); first += kIndexThreads) {
    const int choice = first + thread;
    const int next_id = args.IdOf(choice + kIndexThreads);
    ids[thread / 4].at[thread % 4] = id;
    __syncthreads();
    int row = -1;
    if (id >= 0) {
      row = tallies[id] + FourIds(ids[thread / 4]).Matches(id, thread % 4);
#pragma unroll 8
      for (int i = 0; i < thread / 4; ++i) row += FourIds(ids[i]).Matches(id, 4);
      p.choice_of_row[row] = choice;
    }
    if (choice < args.RunEnd()) {
      p.row_of_choice[choice] = row;
      if (choice >= rows) p.choice_of_row[choice] = -1;
    }
    __syncthreads();
    if (id >= 0) atomicAdd(&tallies[id], 1);
    id = next_id;
  }
}

inline int IndexRunLength(const backend::IndexTokensParams& params) {
  const int rounds = DivideUp(params.tokens * params.chosen, kIndexThreads);
  return std::max(DivideUp(rounds, kMostIndexRuns), rounds <= 2 ? 2 : 1) * kIndexThreads;
}

inline int IndexRuns(const backend::IndexTokensParams& params) {
  return std::max(DivideUp(params.tokens * params.chosen, IndexRunLength(params)), 1);
}

inline size_t IndexScratch(const backend::IndexTokensParams& params,
                           const DeviceProperties& /*device*/) {
  return 2 * sizeof(int) * IndexRuns(params) * params.experts;
}

template <class Schedule>
backend::Result LaunchIndexTokens(const backend::IndexTokensParams& params,
                                  const backend::KernelContext& context) {
  const int runs = IndexRuns(params);
  auto* const counts = static_cast<int*>(context.scratch);
  const IndexArgs args = {params, IndexRunLength(params), counts,
                          counts + int64_t{runs} * params.experts};
  const LaunchShape shape = {static_cast<unsigned>(runs), kIndexThreads};
  if (runs > 1) {
    REPRISE_GPU_TRY(Schedule::Launch(&CountChoices<Schedule>, shape, context.stream, args));
  }
  return Schedule::Launch(&PlaceChoices<Schedule>, shape, context.stream, args);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_TOKEN_INDEX_H_
